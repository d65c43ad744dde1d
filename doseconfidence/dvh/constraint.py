"""Limits on metrics."""

import math
import operator
from dataclasses import dataclass, replace
from enum import StrEnum

from doseconfidence.dvh.metric import GY_PER_UNIT, Measurement, Metric
from doseconfidence.errors import InputError
from doseconfidence.findings import Code, Finding
from doseconfidence.settings.limits import ALPHA_BETAS_GY, MAX_DOSE_GY

LIKELY_FROM = 0.55
"""A half, and twice the error with which the realisations give that probability."""
_RELATIONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}


class Status(StrEnum):
    MET = "met"
    VIOLATED = "violated"
    NOT_EVALUATED = "not evaluated"


@dataclass(frozen=True)
class Constraint:
    structure: str
    metric: Metric
    relation: str
    limit: float
    """In the metric's unit."""

    def __post_init__(self) -> None:
        if not self.structure.strip():
            raise InputError("the constraint names no structure")
        if self.relation not in _RELATIONS:
            raise InputError(f"the relation must be one of {' '.join(_RELATIONS)}, not '{self.relation}'")
        if not (math.isfinite(self.limit) and self.limit >= 0):
            raise InputError(f"a limit must be a number of 0 or more, not {self.limit:g}")
        if self.limit * GY_PER_UNIT.get(self.metric.unit, 0) > MAX_DOSE_GY:
            raise InputError(
                f"{self.limit:g} {self.metric.unit} is no dose limit; if it is in cGy, write that after it"
            )

    @classmethod
    def of(cls, structure: str, metric: str | Metric, relation: str, limit: float) -> "Constraint":
        return cls(structure, Metric.parse(metric), relation, float(limit))

    def __str__(self) -> str:
        return f"{self.structure} {self.metric} {self.relation} {self.limit:g}"

    @property
    def is_ceiling(self) -> bool:
        return self.relation.startswith("<")

    @property
    def demands_dose(self) -> bool:
        """As only a target's constraints do."""
        return not self.is_ceiling and self.metric.rises_with_dose

    def allows(self, value: float) -> bool:
        return _RELATIONS[self.relation](value, self.limit)

    def margin(self, value: float) -> float:
        """Negative where the limit is crossed."""
        return self.limit - value if self.is_ceiling else value - self.limit


@dataclass(frozen=True)
class CumulativeLimit(Constraint):
    """On the sum of several courses, in EQD2."""

    alpha_beta_gy: float | None = None
    recovery: float = 0.0
    """The proportion of the earlier courses' EQD2 that no longer counts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha_beta_gy is not None and not ALPHA_BETAS_GY[0] <= self.alpha_beta_gy <= ALPHA_BETAS_GY[1]:
            raise InputError("α/β must be {:g} to {:g} Gy, not {:g}".format(*ALPHA_BETAS_GY, self.alpha_beta_gy))
        if not 0 <= self.recovery < 1:
            raise InputError(f"a recovery must be from 0 to under 100%, not {100 * self.recovery:g}%")


@dataclass(frozen=True)
class Judgement:
    measurement: Measurement
    status: Status


def judge(constraint: Constraint, measurement: Measurement, reservation: Finding | None = None) -> Judgement:
    """Met or violated only if that holds whatever the unknown dose is, and whatever the `reservation` leaves open."""
    outcomes = {constraint.allows(measurement.lowest), constraint.allows(measurement.highest)}
    if len(outcomes) > 1:
        return Judgement(measurement, Status.NOT_EVALUATED)
    is_met = outcomes.pop()
    if reservation and constraint.metric.kind != "Volume":
        could_be_cured = reservation.code is Code.PART_OF_COURSE and constraint.demands_dose
        if is_met or could_be_cured or reservation.code is Code.MIXED_FRACTION_SIZES:
            return Judgement(replace(measurement, reason=str(reservation)), Status.NOT_EVALUATED)
    return Judgement(measurement, Status.MET if is_met else Status.VIOLATED)


@dataclass(frozen=True)
class Interval:
    """Of a constraint's metric under uncertainty."""

    lower: float | None = None
    upper: float | None = None
    p_violated: float | None = None

    def applied_to(self, nominal: Judgement) -> Judgement:
        """A limit is not met if a violation is likelier, or if the error could carry tissue into unknown dose."""
        if nominal.status is not Status.MET or (self.p_violated is not None and self.p_violated < LIKELY_FROM):
            return nominal
        if self.p_violated is None:
            reason, status = "within the radius, part of the structure may lie in unknown dose", Status.NOT_EVALUATED
        else:
            reason, status = "the nominal value meets the limit, but a violation is likelier", Status.VIOLATED
        return Judgement(replace(nominal.measurement, reason=reason), status)
