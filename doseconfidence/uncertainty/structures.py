"""What the uncertainty means for structures: their DVH bands, and each constraint's interval."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from doseconfidence.dvh import Constraint, Dvh, Measurement, levels_up_to, require_overlap, sole_match
from doseconfidence.dvh.sampling import Samples, contour_samples, mask_samples
from doseconfidence.numerics.compute import in_blocks
from doseconfidence.runtime.progress import Progress, span
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import Array, Dose, Structure
from doseconfidence.space.interpolation import SNAP_VOXELS
from doseconfidence.uncertainty.bands import Band, DvhBands, percents_receiving
from doseconfidence.uncertainty.intervals import ConstraintInterval, constraint_interval, not_evaluated
from doseconfidence.uncertainty.mapped import Mapped
from doseconfidence.uncertainty.points import PointProperties, ReferencePoints
from doseconfidence.uncertainty.realisations import UNKNOWN_GY, known_gy
from doseconfidence.uncertainty.statistics import Statistics
from doseconfidence.uncertainty.summed import Summed

_POINTS_PER_CURVE = 8_000
"""Enough for a band. A constraint's metric may hang on a small hot spot, and gets all points."""


@dataclass(eq=False)
class _Tracked:
    """One structure, from its samples to its results."""

    structure: Structure
    samples: Samples
    statistics: Statistics
    constraints: list[Constraint]
    prescription_gy: float | None
    fractions: int | None
    levels_gy: Array

    def __post_init__(self) -> None:
        count = len(self.samples.points_mm)
        sizes, repeats = np.transpose(self.samples.strata or [(count, 1)])
        self._weights = np.repeat(repeats, sizes).astype(float)
        self.drawn: slice | Array = slice(None)
        self._drawn_weights = self._weights
        if count > _POINTS_PER_CURVE and not self.constraints:
            strides = np.arange(_POINTS_PER_CURVE) + np.random.default_rng(0).uniform(size=_POINTS_PER_CURVE)
            self.drawn = np.searchsorted(self._weights.cumsum(), strides * self._weights.sum() / _POINTS_PER_CURVE)
            self._drawn_weights = np.ones(_POINTS_PER_CURVE)
        self._curves: dict[int, list[Array]] = defaultdict(list)
        self._measured: dict[int, list[list[Measurement]]] = defaultdict(list)

    def _dvh(self, gy: Array, coverage: Array, missing_gy: Array | None = None) -> Dvh:
        samples, missing_gy = self.samples, self.statistics.missing_gy if missing_gy is None else missing_gy
        return Dvh(gy, coverage, samples.sample_cc, self.fractions, samples.strata, self.structure.fault, missing_gy)

    @cached_property
    def _nominal(self) -> Dvh:
        found = self.statistics
        return self._dvh(found.nominal_gy, found.nominal_coverage, found.nominal_missing_gy)

    def _measure(self, dvh: Dvh) -> list[Measurement]:
        return [each.metric.measure(dvh, self.prescription_gy) for each in self.constraints]

    def take(self, coupling: int, realised_gy: Array) -> None:
        def taken(start: int, stop: int) -> tuple[Array, list[list[Measurement]]]:
            gy = rows = realised_gy[start:stop]
            curves = most = percents_receiving(rows, self._drawn_weights, self.levels_gy)
            if (is_unknown := rows < 0).any():
                gy = known_gy(rows)
                most_gy = gy + np.where(is_unknown, self.statistics.missing_gy[self.drawn], 0)
                least_gy, most_gy = np.where(rows == UNKNOWN_GY, rows, gy), most_gy.clip(max=self.levels_gy[-1])
                curves, most = (
                    percents_receiving(each, self._drawn_weights, self.levels_gy) for each in (least_gy, most_gy)
                )
            pairs = zip(gy, is_unknown, strict=True) if self.constraints else ()
            dvhs = (self._dvh(own_gy, (~unknown).astype(np.float32)) for own_gy, unknown in pairs)
            return np.stack([curves, most], 1), list(map(self._measure, dvhs))

        # With few points there is too little sorting for threads to gain anything.
        for curves, measured in in_blocks(taken, len(realised_gy), 2 if realised_gy.shape[1] > 20_000 else 32):
            self._curves[coupling].append(curves)
            self._measured[coupling] += measured

    def _band(self, lower_gy: Array, upper_gy: Array) -> Band:
        lower, upper = (self._dvh(gy, self.statistics.coverage) for gy in (lower_gy, upper_gy))
        return lower.percent_receiving(self.levels_gy)[0], upper.percent_receiving(self.levels_gy)[1]

    def _subset_error(self) -> Array | float:
        """How far the curves of the drawn points lie from those of all, going by their mean doses."""
        if isinstance(self.drawn, slice):
            return 0
        gy = np.where(self.statistics.is_reached, self.statistics.mean_gy, np.float32(UNKNOWN_GY))[None]
        drawn = percents_receiving(gy[:, self.drawn], self._drawn_weights, self.levels_gy)
        return drawn[0] - percents_receiving(gy, self._weights, self.levels_gy)[0]

    def bands(self, tails: tuple[float, float]) -> DvhBands:
        found, nominal = self.statistics, self._nominal.curve(self.structure, self.levels_gy)
        expected = lower = upper = nominal.percent
        if couplings := [np.concatenate(each) - self._subset_error() for each in self._curves.values()]:
            expected = couplings[0][:, 0].mean(0)
            lower = np.min([np.quantile(each[:, 0], tails[0], axis=0) for each in couplings], 0)
            upper = np.max([np.quantile(each[:, 1], tails[1], axis=0) for each in couplings], 0)
            expected, lower, upper = np.minimum.accumulate(np.clip([expected, lower, upper], 0, 100).round(9), axis=1)
        return DvhBands(
            nominal,
            expected,
            (lower, upper),
            self._band(*found.quantiles_gy[:2]),
            self._band(*found.extremes_gy) if len(found.extremes_gy) else None,
            self._dvh(found.mean_gy, found.coverage).uncovered_proportion,
            float((found.waived @ self._weights).sum() / max(self._weights.sum(), 1)),
        )

    def intervals(self, settings: PropagationSettings) -> dict[Constraint, ConstraintInterval]:
        nominal = self._measure(self._nominal)
        return {
            each: constraint_interval(
                each, nominal[n], [[row[n] for row in rows] for rows in self._measured.values()], settings
            )
            for n, each in enumerate(self.constraints)
        }


def _statistics_at(
    groups: Sequence[ReferencePoints],
    source: Mapped | Summed,
    nominal: Dose,
    on_grid: Statistics | None,
    progress: Progress,
) -> list[Statistics]:
    """Taken from the grid for a group that lies on its voxel centres. The others share one pass."""
    grid, found = nominal.grid, {}
    for number, places in enumerate(groups):
        indices = grid.to_index(places.points_mm)
        voxels = np.rint(indices).astype(int)
        if on_grid and (np.abs(indices - voxels) < SNAP_VOXELS).all() and grid.contains(places.points_mm).all():
            found[number] = on_grid.at(np.ravel_multi_index(tuple(voxels.T[::-1]), grid.shape))
    if others := [number for number in range(len(groups)) if number not in found]:
        joined, stops = ReferencePoints.joined([groups[n] for n in others]), np.cumsum([len(groups[n]) for n in others])
        fresh = source.statistics(lambda start, stop: joined[start:stop], len(joined), progress)
        found |= {n: fresh.at(np.arange(stop - len(groups[n]), stop)) for n, stop in zip(others, stops, strict=True)}
    return [found[number] for number in range(len(groups))]


def assess_structures(
    source: Mapped | Summed,
    nominal: Dose,
    on_grid: Statistics,
    properties: PointProperties,
    prescriptions_gy: dict[Structure, float | None],
    constraints: Sequence[Constraint],
    progress: Progress,
    may_miss: bool,
) -> tuple[list[DvhBands], list[ConstraintInterval]]:
    """Each is sampled as a DVH on the reference grid would be, but with the dose read straight from its source."""
    structures, tails = list(prescriptions_gy), source.settings.tails
    dose_at = source.model.nominal_at if isinstance(source, Mapped) else nominal.known_part.at
    samples = []
    for each in structures:
        progress(0, "Sampling structures")
        samples.append(
            contour_samples(each, dose_at, nominal.peaks_mm)[0]
            if each.is_contoured
            else mask_samples(each, nominal.grid)
        )
    groups = [properties.at(own.points_mm, each) for each, own in zip(structures, samples, strict=True)]
    statistics = _statistics_at(
        groups, source, nominal, None if properties.alpha_beta_gy else on_grid, span(progress, 0, 0.2)
    )
    reached = [gy for each in statistics for gy in (each.nominal_gy, each.quantiles_gy, each.extremes_gy)]
    planned = source.model.dose if isinstance(source, Mapped) else nominal
    most_gy = (
        0 if planned.metadata.has_source_peaks else max(float(gy.max(initial=0)) for gy in (np.zeros(1), *reached))
    )
    levels_gy = levels_up_to(max(planned.top_gy, most_gy))
    matches = {constraint: sole_match(constraint.structure, structures) for constraint in constraints}
    tracked = [
        _Tracked(
            each,
            samples[n],
            statistics[n],
            [constraint for constraint, match in matches.items() if match is each],
            prescriptions_gy[each],
            nominal.metadata.physical_fractions,
            levels_gy,
        )
        for n, each in enumerate(structures)
    ]
    filled = [n for n, places in enumerate(groups) if len(places)]
    if not may_miss:
        require_overlap([bool(statistics[n].is_reached.any()) for n in filled])
    for number, coupling, gy in source.realised([groups[n][tracked[n].drawn] for n in filled], span(progress, 0.2, 1)):
        tracked[filled[number]].take(coupling, gy)
    intervals = {
        constraint: not_evaluated(constraint, match) for constraint, match in matches.items() if isinstance(match, str)
    }
    for own in tracked:
        intervals |= own.intervals(source.settings)
    return [own.bands(tails) for own in tracked], [intervals[constraint] for constraint in constraints]
