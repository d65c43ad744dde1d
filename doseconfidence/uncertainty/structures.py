"""What the uncertainty means for a structure: its DVH envelope, and each constraint's interval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from doseconfidence.compute import in_blocks
from doseconfidence.dvh import Constraint, Curve, Dvh, Judgement, Measurement, Status, judge
from doseconfidence.dvh.sampling import contour_samples, mask_samples
from doseconfidence.progress import Progress
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import Array, Dose, Structure
from doseconfidence.space.interpolation import SNAP_VOXELS
from doseconfidence.uncertainty import statistics as rows
from doseconfidence.uncertainty.model import ErrorModel
from doseconfidence.uncertainty.realisations import REALISATIONS, UNKNOWN_GY, realised_doses


@dataclass(frozen=True, eq=False)
class DvhEnvelope:
    """Cumulative DVHs of the nominal dose and of the voxel bounds, which span more than the metrics' intervals do."""

    structure: Structure
    levels_gy: Array
    nominal_percent: Array
    """Like the lower curve, it leaves out tissue whose dose is unknown; the upper curve counts that at every level."""
    lower_percent: Array
    upper_percent: Array
    uncovered_share: float

    @property
    def nominal(self) -> Curve:
        uncovered_share = 1 - float(self.nominal_percent[0]) / 100 if self.structure.volume_cc else 0
        return Curve(self.structure, self.levels_gy, self.nominal_percent, round(uncovered_share, 12))


@dataclass(frozen=True)
class Interval:
    lower: float | None = None
    upper: float | None = None
    p_violated: float | None = None


@dataclass(frozen=True)
class ConstraintInterval:
    constraint: Constraint
    nominal: Judgement
    interval: Interval = Interval()
    """Empty without a nominal value, and without a probability if unknown dose could decide any realisation."""
    covered_part: Interval = Interval()
    """The same, had the structure consisted only of the tissue whose dose is known."""
    uncovered_share: float = 0.0
    """Over all realisations."""

    @property
    def status(self) -> Status:
        """Of the nominal dose, but never `met` where the error could carry the structure into unknown dose."""
        undecided = self.nominal.status is Status.MET and self.interval.p_violated is None
        return Status.NOT_EVALUATED if undecided else self.nominal.status

    @property
    def note(self) -> str:
        if self.nominal.measurement.reason or self.interval.p_violated is not None:
            return self.nominal.measurement.reason
        return f"within the radius, {100 * self.uncovered_share:.2g}% of the structure may lie in unknown dose"


class SampledStructure:
    """Sampled as a DVH on the reference grid would be, but with the dose read straight from its source."""

    def __init__(
        self, structure: Structure, model: ErrorModel, settings: PropagationSettings, nominal: Dose, on_grid: Array
    ) -> None:
        self._structure, self._model, self._settings = structure, model, settings
        reference = nominal.grid
        if structure.is_contoured:
            self._samples = contour_samples(structure, model.nominal_at, nominal.peaks_mm)[0]
        else:
            self._samples = mask_samples(structure, reference)
        self._points_mm = self._samples.points_mm
        indices = reference.to_index(self._points_mm)
        voxels = np.rint(indices).astype(int)
        if (np.abs(indices - voxels) < SNAP_VOXELS).all() and reference.contains(self._points_mm).all():
            table = on_grid[: rows.PROBABILITIES, np.ravel_multi_index(tuple(voxels.T[::-1]), reference.shape)]
        else:
            table = rows.point_statistics(model, settings, lambda a, b: self._points_mm[a:b], len(self._points_mm))
        self._nominal = self._dvh(table[rows.NOMINAL], table[rows.NOMINAL_COVERAGE])
        self._lower = self._dvh(table[rows.LOWER], table[rows.COVERAGE])
        self._upper = self._dvh(table[rows.UPPER], table[rows.COVERAGE])

    def _dvh(self, gy: Array, coverage: Array) -> Dvh:
        fractions = self._model.dose.delivery.physical_fractions
        return Dvh(gy, coverage, self._samples.sample_cc, fractions, self._samples.strata, self._structure.fault)

    def envelope(self, levels_gy: Array) -> DvhEnvelope:
        nominal, lower = (dvh.percent_receiving(levels_gy)[0] for dvh in (self._nominal, self._lower))
        upper = self._upper.percent_receiving(levels_gy)[1]
        return DvhEnvelope(self._structure, levels_gy, nominal, lower, upper, self._lower.uncovered_share)

    def intervals(
        self, constraints: Sequence[Constraint], prescription_gy: float | None, progress: Progress
    ) -> list[ConstraintInterval]:
        def measured(gy: Array) -> list[Measurement]:
            dvh = self._dvh(gy, (gy != UNKNOWN_GY).astype(np.float32))
            return [constraint.metric.measure(dvh, prescription_gy) for constraint in constraints]

        def measured_batch(batch: Array) -> list[list[Measurement]]:
            if batch.shape[1] < 20_000:  # too little sorting for threads to gain anything
                return list(map(measured, batch))
            return in_blocks(lambda row, _: measured(batch[row]), len(batch), block_size=1)

        drawn: list[list[Measurement]] = []
        if constraints and len(self._points_mm):
            for batch in realised_doses(self._model, self._settings, self._points_mm):
                drawn += measured_batch(batch)
                progress(len(drawn) / REALISATIONS, "Drawing error fields")
        return [
            self._summary(
                constraint, constraint.metric.measure(self._nominal, prescription_gy), [row[n] for row in drawn]
            )
            for n, constraint in enumerate(constraints)
        ]

    def _summary(self, constraint: Constraint, nominal: Measurement, drawn: list[Measurement]) -> ConstraintInterval:
        judgement = judge(constraint, nominal)
        values = [each.covered_value for each in drawn if each.covered_value is not None]
        if not values:
            return ConstraintInterval(constraint, judgement, uncovered_share=float(bool(drawn)))
        lower, upper = map(float, np.quantile(values, self._settings.tails))
        covered_part = Interval(lower, upper, float(np.mean([not constraint.allows(value) for value in values])))
        statuses = [judge(constraint, each).status for each in drawn]
        p_violated = None if Status.NOT_EVALUATED in statuses else statuses.count(Status.VIOLATED) / len(statuses)
        interval = Interval(None, None, p_violated) if nominal.value is None else Interval(lower, upper, p_violated)
        uncovered_share = float(np.mean([each.uncovered_share for each in drawn]))
        return ConstraintInterval(constraint, judgement, interval, covered_part, uncovered_share)
