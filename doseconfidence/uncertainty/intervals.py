"""A constraint under uncertainty."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from doseconfidence.dvh import Constraint, Interval, Judgement, Measurement, Metric, Status, judge
from doseconfidence.findings import Finding
from doseconfidence.settings import PropagationSettings
from doseconfidence.uncertainty.kernels import HEAVY_TAILED


@dataclass(frozen=True)
class ConstraintInterval:
    constraint: Constraint
    nominal: Judgement
    interval: Interval = Interval()
    """It spans any unknown dose that has a bound. It is empty where other unknown dose could change it."""
    covered_part: Interval = Interval()
    """The same, had the structure consisted only of the tissue whose dose is known."""
    uncovered_proportion: float = 0.0
    """Over all realisations."""
    at_most: float | None = None
    """The interval's upper end whatever the unknown dose is, and not under the nominal value. None if it has none."""

    @property
    def status(self) -> Status:
        return self.interval.applied_to(self.nominal).status

    @property
    def note(self) -> str:
        return self.interval.applied_to(self.nominal).measurement.reason

    def under(self, reservation: Finding | None) -> "ConstraintInterval":
        """A limit that this leaves open has no probability."""
        if (judgement := judge(self.constraint, self.nominal.measurement, reservation)) == self.nominal:
            return self
        interval, covered_part = (replace(each, p_violated=None) for each in (self.interval, self.covered_part))
        return replace(self, nominal=judgement, interval=interval, covered_part=covered_part)

    def after_failed_check(self) -> "ConstraintInterval":
        """Where the mapping is known to be wrong, its radius is a guess, so any violation leaves a limit open."""
        if self.status is not Status.MET or not self.interval.p_violated:
            return self
        reason = "the transform failed its check here, and an error of that size could breach the limit"
        nominal = Judgement(replace(self.nominal.measurement, reason=reason), Status.NOT_EVALUATED)
        return replace(self, nominal=nominal, interval=replace(self.interval, p_violated=None))


def not_evaluated(constraint: Constraint, reason: str) -> ConstraintInterval:
    return ConstraintInterval(constraint, judge(constraint, Measurement(None, reason)))


def _widest(intervals: Sequence[Interval]) -> Interval:
    lower, upper, p_violated = (
        None if None in values else extreme(values)
        for extreme, values in zip((min, max, max), zip(*map(astuple, intervals), strict=True), strict=True)
    )
    return Interval(lower, upper, p_violated)


def _of_covered_part(constraint: Constraint, drawn: Sequence[Measurement], tails: tuple[float, float]) -> Interval:
    if not (values := [each.covered_value for each in drawn if each.covered_value is not None]):
        return Interval()
    lower, upper = map(float, np.quantile(values, tails))
    return Interval(lower, upper, float(np.mean([not constraint.allows(each) for each in values])))


def interval_over(
    constraint: Constraint, nominal: Measurement, drawn: Sequence[Measurement], tails: tuple[float, float]
) -> Interval:
    """From its metric in each realisation. One that bounded unknown dose leaves open counts as a violation."""
    statuses = [judge(constraint, each).status for each in drawn]
    is_bounded = all(each.central is not None for each in (nominal, *drawn))
    is_decided = Status.NOT_EVALUATED not in ([judge(constraint, nominal).status] if is_bounded else statuses)
    p_violated = 1 - statuses.count(Status.MET) / len(statuses) if is_decided else None
    if is_bounded:
        lowest, highest = np.transpose([(each.lowest, each.highest) for each in drawn])
        return Interval(float(np.quantile(lowest, tails[0])), float(np.quantile(highest, tails[1])), p_violated)
    ends = Interval() if nominal.value is None else _of_covered_part(constraint, drawn, tails)
    return replace(ends, p_violated=p_violated)


def spanning_unbiased(interval: Interval, metric: Metric, nominal: float | None, central: float) -> Interval:
    """Errors blur a dose, and so shift a metric one way: from `nominal` to the `central` one of the realisations.

    The nominal value went through such errors too, so the truth may lie as far to its other side.
    """
    if nominal is None or interval.lower is None or interval.upper is None:
        return interval
    most = {"%": 100, "cc": max(nominal, interval.upper)}[metric.unit] if metric.kind in ("V", "CV") else np.inf
    unbiased = float(np.clip(2 * nominal - central, 0, most))
    return replace(interval, lower=min(interval.lower, unbiased), upper=max(interval.upper, unbiased))


def central_of(drawn: Sequence[Measurement]) -> float:
    return float(np.median([each.lowest for each in drawn]))


def constraint_interval(
    constraint: Constraint, nominal: Measurement, couplings: Sequence[list[Measurement]], settings: PropagationSettings
) -> ConstraintInterval:
    """Under each way to couple fractions. The widest outcome counts."""
    if not couplings:
        return ConstraintInterval(constraint, judge(constraint, nominal))
    tails = settings.tails
    interval = _widest([interval_over(constraint, nominal, drawn, tails) for drawn in couplings])
    if settings.kernel == HEAVY_TAILED:
        interval = spanning_unbiased(interval, constraint.metric, nominal.central, central_of(couplings[0]))
    ends = [np.quantile([each.highest for each in drawn], tails[1], method="lower") for drawn in couplings]
    at_most = float(max(nominal.highest, interval.upper or 0, *ends))
    return ConstraintInterval(
        constraint,
        judge(constraint, nominal),
        interval,
        _widest([_of_covered_part(constraint, drawn, tails) for drawn in couplings]),
        max(float(np.mean([each.uncovered_proportion for each in drawn])) for drawn in couplings),
        at_most if at_most < np.inf else None,
    )
