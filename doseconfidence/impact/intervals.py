"""How far a metric after the edit may lie from its stated value, and how likely it is past its limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import special

from doseconfidence.dvh import Constraint, Dvh, Interval, Metric
from doseconfidence.impact.fitted import MEAN_ERROR, OTHER_METRICS_ERROR
from doseconfidence.impact.replanning.replanner import Estimate
from doseconfidence.settings.limits import REALISATIONS
from doseconfidence.space import Array, Dose, Structure

CONFIDENCE = 0.9
TAILS = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
_DEGREES_OF_FREEDOM = 3
"""Of the Student distribution that errors follow: large ones are much commoner than in a normal one."""
_MOST_POINTS = 20_000

Reach = tuple[float, float]
"""How far an interval goes below and above a value."""


@dataclass(frozen=True, eq=False)
class Probe:
    """An even sample of a structure, for differences between doses. Its values themselves are only near a DVH's."""

    points_mm: Array
    dvh: Dvh
    prescription_gy: float | None

    @classmethod
    def of(cls, structure: Structure, dose: Dose, prescription_gy: float | None) -> "Probe":
        points_mm = structure.points_mm()
        if len(points_mm) > _MOST_POINTS:
            points_mm = points_mm[np.sort(np.random.default_rng(0).permutation(len(points_mm))[:_MOST_POINTS])]
        gy, coverage, _ = dose.bounded_at(points_mm)
        sample_cc = structure.volume_cc / max(len(points_mm), 1)
        return cls(points_mm, Dvh(gy, coverage, sample_cc, dose.metadata.physical_fractions), prescription_gy)

    def shift(self, metric: Metric, by_gy: Array) -> float:
        """How much the metric grows if each point's dose does."""
        moved = replace(self.dvh, gy=np.maximum(self.dvh.gy + by_gy, 0, dtype=np.float32))
        before, after = (metric.measure(each, self.prescription_gy).covered_value for each in (self.dvh, moved))
        return 0.0 if before is None or after is None else after - before

    def reach(self, metric: Metric, down_gy: Array, up_gy: Array) -> Reach:
        shifts = self.shift(metric, -down_gy), self.shift(metric, up_gy)
        return -min(*shifts, 0), max(*shifts, 0)

    def error_terms_gy(self, estimate: Estimate) -> Array:
        """(points, 3), in the order of `VoxelError`."""
        around_gy, own_gy = np.nan_to_num(estimate.activity.at(self.points_mm)), estimate.change_at(self.points_mm)
        return np.column_stack([np.full(len(own_gy), estimate.top_gy), around_gy, np.abs(own_gy)])


def estimate_reach(probe: Probe, metric: Metric, estimate: Estimate) -> Reach:
    """`probe` is of the estimated dose."""
    weights = MEAN_ERROR if metric.kind == "Mean" else OTHER_METRICS_ERROR
    error_gy = probe.error_terms_gy(estimate) @ weights * estimate.misfit_ratio
    return probe.reach(metric, error_gy, error_gy)


class DoseUncertainty(Protocol):
    """What Dose Uncertainty found for the dose that is being judged. See `StoredUncertainty`."""

    def intervals(
        self,
        constraints: Sequence[Constraint],
        structure: Structure,
        prescription_gy: float | None,
        tails: tuple[float, float],
        edited: Structure | None = None,
        change_gy: Array | float = 0,
        shifts: Mapping[Constraint, Array] = {},
    ) -> list[Interval]: ...


def drawn_errors(reach: Reach) -> Array:
    """Of an estimate: one for each realisation of a dose's uncertainty, in an order that is unrelated to those."""
    proportions = (np.random.default_rng(0).permutation(REALISATIONS) + 0.5) / REALISATIONS
    errors = special.stdtrit(_DEGREES_OF_FREEDOM, proportions) / special.stdtrit(_DEGREES_OF_FREEDOM, TAILS[1])
    return errors * np.where(errors < 0, *reach)


def estimate_interval(constraint: Constraint, value: float, reach: Reach) -> Interval:
    down, up = reach
    toward = up if constraint.limit > value else down
    distance = abs(constraint.limit - value) / max(toward, 1e-12) * special.stdtrit(_DEGREES_OF_FREEDOM, TAILS[1])
    p_other_side = float(special.stdtr(_DEGREES_OF_FREEDOM, -distance)) if toward else 0.0
    return Interval(max(value - down, 0), value + up, p_other_side if constraint.allows(value) else 1 - p_other_side)
