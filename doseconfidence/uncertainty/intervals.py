"""A constraint under uncertainty."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from doseconfidence.dvh import Constraint, Judgement, Measurement, Status, judge
from doseconfidence.findings.outcomes import percent_text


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
    uncovered_proportion: float = 0.0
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
        return f"within the radius, {percent_text(self.uncovered_proportion)} of the structure may lie in unknown dose"


def _widest(intervals: Sequence[Interval]) -> Interval:
    lower, upper, p_violated = (
        None if None in values else extreme(values)
        for extreme, values in zip((min, max, max), zip(*map(astuple, intervals), strict=True), strict=True)
    )
    return Interval(lower, upper, p_violated)


def constraint_interval(
    constraint: Constraint, nominal: Measurement, couplings: Sequence[list[Measurement]], tails: tuple[float, float]
) -> ConstraintInterval:
    """From its metric in each realisation, under each way to couple fractions. The widest outcome counts."""
    judgement, intervals, covered_parts = judge(constraint, nominal), [], []
    for drawn in couplings:
        values = [each.covered_value for each in drawn if each.covered_value is not None]
        if not values:
            return ConstraintInterval(constraint, judgement, uncovered_proportion=1.0)
        lower, upper = map(float, np.quantile(values, tails))
        covered_parts.append(Interval(lower, upper, float(np.mean([not constraint.allows(each) for each in values]))))
        statuses = [judge(constraint, each).status for each in drawn]
        p_violated = None if Status.NOT_EVALUATED in statuses else statuses.count(Status.VIOLATED) / len(statuses)
        intervals.append(
            Interval(None, None, p_violated) if nominal.value is None else Interval(lower, upper, p_violated)
        )
    if not intervals:
        return ConstraintInterval(constraint, judgement)
    uncovered_proportion = max(float(np.mean([each.uncovered_proportion for each in drawn])) for drawn in couplings)
    return ConstraintInterval(constraint, judgement, _widest(intervals), _widest(covered_parts), uncovered_proportion)
