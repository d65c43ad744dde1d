"""How far a metric after the edit may lie from its stated value, and how likely it is past its limit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from doseconfidence.dvh import Constraint, Dvh, Metric
from doseconfidence.impact.fitted import MEAN_ERROR, OTHER_METRICS_ERROR
from doseconfidence.impact.replanning.replanner import Estimate
from doseconfidence.space import Array, Dose, Structure

CONFIDENCE = 0.9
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
        gy, coverage = dose.at(points_mm)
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


@dataclass(frozen=True, eq=False)
class DoseBounds:
    """What Dose Uncertainty found for the dose that is being judged."""

    lower: Dose
    upper: Dose
    intervals: Mapping[tuple[str, str], tuple[float, float, float]] = field(default_factory=dict)
    """The nominal, lower and upper value, by structure name and metric."""

    def _envelope(self, probe: Probe, metric: Metric, dose: Dose) -> Reach:
        lower_gy, gy, upper_gy = (each.at(probe.points_mm)[0] for each in (self.lower, dose, self.upper))
        return probe.reach(metric, np.nan_to_num(gy - lower_gy).clip(min=0), np.nan_to_num(upper_gy - gy).clip(min=0))

    def reach(self, constraint: Constraint, value: float, before: Probe, after: Probe, dose: Dose) -> Reach:
        """Its interval if it has one for this `value` before the edit, else the wider one of its voxelwise bounds."""
        old, new = (np.array(self._envelope(each, constraint.metric, dose)) for each in (before, after))
        nominal, lower, upper = self.intervals.get((constraint.structure, str(constraint.metric)), (np.nan,) * 3)
        if abs(nominal - value) <= 0.02 * abs(value) and old.sum():
            new = np.array([nominal - lower, upper - nominal]).clip(min=0) * new.sum() / old.sum()
        if quantile := self.upper.metadata.quantile:
            new *= special.ndtri((1 + CONFIDENCE) / 2) / special.ndtri(quantile)
        return float(new[0]), float(new[1])


@dataclass(frozen=True)
class Spread:
    lower: float
    upper: float
    """These two hold `CONFIDENCE` between them."""
    p_violated: float

    @classmethod
    def of(cls, constraint: Constraint, value: float, reaches: list[Reach]) -> "Spread":
        """From independent sources of error."""
        down, up = map(float, np.linalg.norm(reaches, axis=0))
        toward, is_met = up if constraint.limit > value else down, constraint.allows(value)
        distance = (
            abs(constraint.limit - value)
            / max(toward, 1e-12)
            * special.stdtrit(_DEGREES_OF_FREEDOM, (1 + CONFIDENCE) / 2)
        )
        p_other_side = float(special.stdtr(_DEGREES_OF_FREEDOM, -distance)) if toward else 0.0
        return cls(max(value - down, 0), value + up, p_other_side if is_met else 1 - p_other_side)
