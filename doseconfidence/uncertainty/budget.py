"""Re-irradiation: how much of each cumulative limit the earlier courses have used, and what remains."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from doseconfidence.dvh import Constraint, CumulativeLimit, Dvh, named, sole_match
from doseconfidence.dvh.metric import EQD2, GY_PER_UNIT, Metric, eqd2_gy, physical_gy
from doseconfidence.errors import InputError, concerning
from doseconfidence.runtime.progress import Progress, silent, span
from doseconfidence.settings import AccumulationSettings, ConsultSettings
from doseconfidence.space import IDENTITY, Array, CertaintyMap, Dose, Grid, Structure
from doseconfidence.space.transform import SpatialTransform, rigid_fit
from doseconfidence.uncertainty.intervals import ConstraintInterval, not_evaluated
from doseconfidence.uncertainty.job import Propagation, accumulate
from doseconfidence.uncertainty.model import Course

_HIGH_DOSE_PROPORTION = 0.5
_PROBES_PER_AXIS = 48
_LEAST_FITTED_POINTS = 30


@dataclass(frozen=True, eq=False)
class Budget:
    """Of one limit. Doses are in Gy EQD2, and those of earlier courses are after recovery."""

    limit: Constraint
    alpha_beta_gy: float
    recovery: float
    new_fractions: int
    prior: ConstraintInterval
    new: float | None = None
    cumulative: ConstraintInterval | None = None
    """With the new plan."""
    rigid: float | None = None
    """The whole sum, had each course been mapped by the rigid transform that is nearest to its own."""
    summed_maxima: float | None = None
    """Of a hot spot: the sum of each course's, as if they all lay in one place."""

    @property
    def judged(self) -> ConstraintInterval:
        return self.cumulative or self.prior

    @property
    def prior_upper(self) -> float | None:
        return self.prior.at_most

    @property
    def remaining_gy(self) -> float | None:
        """An organ stays within its limit if no part of it gets more. Volumes do not add, so their limits have none."""
        if self.prior_upper is None or self.limit.metric.unit != "Gy":
            return None
        return self.limit.limit - self.prior_upper

    @property
    def remaining_physical_gy(self) -> float | None:
        if (gy := self.remaining_gy) is None:
            return None
        return float(physical_gy(max(gy, 0), self.new_fractions, self.alpha_beta_gy))


@dataclass(frozen=True, eq=False)
class Allowance:
    """Where a limit on a hot spot holds."""

    organ: Structure
    budget: Budget
    upper: Dose
    """The earlier courses' voxelwise bound around the organ, on that limit's scale."""

    def used_gy(self, points_mm: Array) -> Array:
        """NaN where it has no bound."""
        gy, coverage = self.upper.known_part.at(points_mm)
        if self.upper.metadata.unknown_at_most_gy is None:
            return np.where(self.upper.at(points_mm)[1] < 1, np.nan, gy)
        return np.where(coverage > 0, gy, self.upper.metadata.unknown_at_most_gy)


def _in_gy(limit: Constraint) -> Constraint:
    """The sums are in EQD2, so on them plain Gy are too."""
    metric, unit = limit.metric, limit.metric.dose_unit
    if limit.demands_dose or unit not in GY_PER_UNIT:
        raise InputError(
            "a cumulative limit must keep a dose in Gy EQD2 low; leave out those on targets or in % of dose"
        )
    if metric.kind in ("V", "CV"):
        amount = round(metric.amount * GY_PER_UNIT[unit], 9)
        return Constraint(limit.structure, Metric(metric.kind, amount, "Gy", metric.unit), limit.relation, limit.limit)
    in_gy = Metric(metric.kind, metric.amount, metric.amount_unit, "Gy")
    return Constraint(limit.structure, in_gy, limit.relation, round(limit.limit * GY_PER_UNIT[unit], 9))


def require_cumulative(limits: Sequence[Constraint]) -> None:
    if not limits:
        raise InputError("a consult needs at least one limit")
    for each in limits:
        with concerning(f"the limit {each}"):
            _in_gy(each)
            _biology(each, 1)


def _biology(limit: Constraint, general_gy: float) -> tuple[float, float]:
    """Its α/β and its recovery."""
    own_gy, recovery = (limit.alpha_beta_gy, limit.recovery) if isinstance(limit, CumulativeLimit) else (None, 0)
    in_metric_gy = limit.metric.alpha_beta_gy if limit.metric.dose_unit == EQD2 else None
    if own_gy and in_metric_gy and own_gy != in_metric_gy:
        raise InputError(f"its metric has an α/β of {in_metric_gy:g} Gy, but its column has {own_gy:g}")
    return own_gy or in_metric_gy or general_gy, recovery


def sum_settings(settings: ConsultSettings, alpha_beta_gy: float) -> AccumulationSettings:
    """The courses are checked for being whole before they are summed, and the new targets say nothing about them."""
    shared = AccumulationSettings(**{each.name: getattr(settings, each.name) for each in fields(AccumulationSettings)})
    return replace(shared, alpha_beta_gy=alpha_beta_gy, structure_alpha_beta_gy=(), whole_course=True)


def _rigidly(course: Course, reference: Grid) -> Course:
    """Fitted where the course's dose is high, as a planner would match the scans there."""
    if course.transform.kind is not SpatialTransform.NON_RIGID:
        return Course(course.dose, CertaintyMap(0), course.transform, weight=course.weight)
    step = reference.size / _PROBES_PER_AXIS
    points_mm = reference.window((step - 1) / 2, (_PROBES_PER_AXIS,) * 3, step).points_mm()
    mapped_mm = course.transform.map_points(points_mm)
    is_high = course.dose.at(mapped_mm)[0] >= _HIGH_DOSE_PROPORTION * course.dose.top_gy
    fitted = is_high if is_high.sum() >= _LEAST_FITTED_POINTS else ~np.isnan(mapped_mm[:, 0])
    return Course(course.dose, CertaintyMap(0), rigid_fit(points_mm[fitted], mapped_mm[fitted]), weight=course.weight)


def _summed_maxima(
    metric: Metric, organ: Structure, courses: Sequence[Course], alpha_beta_gy: float, grid: Grid
) -> float | None:
    """Each in the organ as it was drawn for that course, or else as it is mapped."""
    total_gy = 0.0
    for course in courses:
        own, dose = sole_match(organ.name, course.moving_structures), course.dose
        if isinstance(own, str) or not own.volume_cc:
            own, dose = organ, dose if course.transform is IDENTITY else dose.resampled(grid, course.transform)
        if not np.isfinite(gy := metric.measure(Dvh.of(dose, own)).highest):
            return None
        weight = 1 if course.weight is None else course.weight
        total_gy += weight * eqd2_gy(gy, course.dose.metadata.fractions or 1, alpha_beta_gy)
    return total_gy


@dataclass(frozen=True, eq=False)
class _Sums:
    """For one organ, with one α/β and one recovery."""

    organ: Structure
    limits: list[Constraint]
    structures: Sequence[Structure]
    grid: Grid
    settings: AccumulationSettings

    def of(self, courses: Sequence[Course], progress: Progress = silent) -> Propagation:
        limits = [replace(each, structure=self.organ.name) for each in self.limits]
        return accumulate(courses, self.grid, self.structures, limits, self.settings, progress, measured=[self.organ])

    def nominal(self, courses: Sequence[Course]) -> list[float | None]:
        exact = replace(
            self, settings=replace(self.settings, confined=(), structure_radii_mm=(), boundary_mismatch=False)
        )
        return [each.nominal.measurement.central for each in exact.of(courses).constraints]


def budgets(
    courses: Sequence[Course],
    new_dose: Dose | None,
    reference: Grid,
    structures: Sequence[Structure],
    limits: Sequence[Constraint],
    settings: ConsultSettings,
    progress: Progress,
) -> tuple[list[Budget], list[Allowance]]:
    """A budget for each limit, in their order. `new_dose` lies on the reference."""
    general_gy = {named(name, structures, "an α/β"): gy for name, gy in settings.structure_alpha_beta_gy}
    groups: dict[tuple[Structure, float, float], dict[int, Constraint]] = defaultdict(dict)
    found: dict[int, Budget] = {}
    for number, limit in enumerate(limits):
        organ = sole_match(limit.structure, structures)
        own_gy = settings.alpha_beta_gy if isinstance(organ, str) else general_gy.get(organ, settings.alpha_beta_gy)
        plain, biology = _in_gy(limit), _biology(limit, own_gy)
        if isinstance(organ, str) or not organ.volume_cc:
            reason = organ if isinstance(organ, str) else organ.fault or "the structure is empty"
            found[number] = Budget(plain, *biology, settings.new_fractions, not_evaluated(plain, reason))
        else:
            groups[organ, *biology][number] = plain
    new = [Course(new_dose, CertaintyMap(0))] if new_dose else []
    rigid, allowances = [_rigidly(each, reference) for each in courses], []
    for done, ((organ, alpha_beta_gy, recovery), own) in enumerate(groups.items()):
        stage, grid = (
            span(progress, done / len(groups), (done + 1) / len(groups)),
            reference.box_around(organ.grid.corners_mm)[1],
        )
        sums = _Sums(organ, list(own.values()), structures, grid, sum_settings(settings, alpha_beta_gy))
        recovered, rigidly = (
            [replace(each, weight=(1 - recovery) * (each.weight or 1)) for each in listed]
            for listed in (courses, rigid)
        )
        prior = sums.of(recovered, span(stage, 0, 0.5))
        cumulative = sums.of([*recovered, *new], span(stage, 0.5, 1)).constraints if new else None
        new_gy, rigid_gy = sums.nominal(new) if new else None, sums.nominal([*rigidly, *new])
        for row, (number, limit) in enumerate(own.items()):
            budget = Budget(
                limit, alpha_beta_gy, recovery, settings.new_fractions, prior.constraints[row], rigid=rigid_gy[row]
            )
            found[number] = budget = (
                replace(budget, new=new_gy[row], cumulative=cumulative[row]) if new_gy and cumulative else budget
            )
            if limit.metric.is_of_hot_spot:
                maxima = _summed_maxima(limit.metric, organ, [*recovered, *new], alpha_beta_gy, grid)
                found[number] = budget = replace(budget, summed_maxima=maxima)
                allowances.append(Allowance(organ, budget, prior.upper))
    return [found[number] for number in range(len(limits))], allowances
