"""The two jobs: propagating one dose, and accumulating several."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from doseconfidence.dvh import Constraint, as_capped, as_fractionated, prescriptions_gy_of
from doseconfidence.errors import InputError, concerning
from doseconfidence.progress import Progress, silent, span
from doseconfidence.settings import MAX_DOSE_GY, AccumulationSettings, PropagationSettings
from doseconfidence.space import (
    IDENTITY,
    Array,
    CertaintyMap,
    Delivery,
    Dose,
    Grid,
    LandmarkPairs,
    Structure,
    Transform,
    Volume,
)
from doseconfidence.uncertainty.bands import DvhBands
from doseconfidence.uncertainty.courses import Term, require_count, require_summable, summed_delivery
from doseconfidence.uncertainty.intervals import ConstraintInterval
from doseconfidence.uncertainty.mapped import Mapped
from doseconfidence.uncertainty.maps import Certainties, on_grid
from doseconfidence.uncertainty.model import Course, ErrorModel
from doseconfidence.uncertainty.structures import assess_structures
from doseconfidence.uncertainty.summed import Summed
from doseconfidence.uncertainty.tissue import Tissue

_PROBES_PER_AXIS = 40
_MOST_KEPT_COURSES = 2


@dataclass(frozen=True, eq=False)
class Propagation:
    """Volumes lie on the reference grid, and hold 0 where their coverage is 0."""

    settings: PropagationSettings
    nominal: Dose
    mean: Dose
    std: Volume
    lower: Dose
    upper: Dose
    quantiles: dict[float, Dose]
    extremes: tuple[Dose, Dose] | None
    """The least and the greatest dose within the radius."""
    probabilities: dict[float, Volume]
    """Of reaching at least each threshold in Gy."""
    coverage: Volume
    """The probability that a voxel's true partner lies in known dose. All but `nominal` describe that part."""
    waived: Volume | None
    """Under the in/out rule: 1 at irradiated voxels with nothing admissible in reach, which then go without it."""
    prescriptions_gy: dict[Structure, float | None]
    dvhs: list[DvhBands]
    constraints: list[ConstraintInterval]
    certainty: CertaintyMap | None = None
    """As it was used. Each dose of a sum has its own."""
    radius_map: CertaintyMap | None = None
    """The same on the reference grid, unless it is one value."""
    terms: list[Term] = field(default_factory=list)
    """Of a sum."""

    @property
    def doses(self) -> dict[str, Dose]:
        """By the names of their files."""
        doses = {"nominal": self.nominal, "mean": self.mean, "lower": self.lower, "upper": self.upper}
        doses |= {f"quantile_{share:.10g}": dose for share, dose in self.quantiles.items()}
        return doses | dict(zip(("minimum", "maximum"), self.extremes or (), strict=False))


def _result(
    source: Mapped | Summed,
    reference: Grid,
    delivery: Delivery,
    structures: Sequence[Structure],
    constraints: Sequence[Constraint],
    progress: Progress,
) -> Propagation:
    if constraints and not structures:
        raise InputError("constraints need structures")
    settings, voxel_share = source.settings, 0.6 if structures else 1
    tissue = Tissue.of(structures, settings)
    found = source.statistics(
        lambda start, stop: tissue.at(reference.points_mm(start, stop)),
        reference.voxel_count,
        span(progress, 0, voxel_share),
    )
    if not found.nominal_coverage.any():
        if isinstance(source, Summed):
            raise InputError("no part of the reference is reached by all of the doses")
        through = "" if source.model.transform is IDENTITY else " through the transform"
        raise InputError(f"the dose does not overlap the reference{through}")
    if not found.coverage.any():
        raise InputError("the radius volume does not overlap the part of the reference that the dose reaches")
    if max(gy.max(initial=0) for gy in (found.nominal_gy, found.quantiles_gy, found.extremes_gy)) > MAX_DOSE_GY:
        raise InputError(f"the sum exceeds {MAX_DOSE_GY:g} Gy; check the weights and the numbers of fractions")

    def volume(values: Array) -> Volume:
        return Volume(values.reshape(reference.shape), reference)

    def dose(gy: Array, coverage: Array = found.coverage, **stated: Any) -> Dose:
        shape = reference.shape
        return Dose(gy.reshape(shape), reference, coverage.reshape(shape), replace(delivery, **stated))

    nominal = dose(found.nominal_gy, found.nominal_coverage)
    lower, upper, *quantiles = (
        dose(gy, bound=f"voxelwise {100 * share:.3g}% bound")
        for share, gy in zip((*settings.tails, *settings.quantiles), found.quantiles_gy, strict=True)
    )
    extremes = [
        dose(gy, bound=f"voxelwise {name}") for name, gy in zip(("minimum", "maximum"), found.extremes_gy, strict=False)
    ]
    prescriptions_gy = prescriptions_gy_of(structures, settings.prescription_gy, delivery.prescription_gy)
    stage = span(progress, voxel_share, 1)
    assessed = assess_structures(source, nominal, found, tissue, prescriptions_gy, constraints, stage)
    progress(1, "Done")
    return Propagation(
        settings,
        nominal,
        dose(found.mean_gy, derived="mean dose"),
        volume(found.std_gy),
        lower,
        upper,
        dict(zip(settings.quantiles, quantiles, strict=True)),
        (extremes[0], extremes[1]) if extremes else None,
        dict(zip(settings.thresholds_gy, map(volume, found.probabilities), strict=True)),
        volume(found.coverage),
        volume(found.waived) if settings.confined else None,
        prescriptions_gy,
        *assessed,
    )


def propagate(
    dose: Dose,
    reference: Grid,
    certainty: Certainties,
    transform: Transform = IDENTITY,
    structures: Sequence[Structure] = (),
    constraints: Sequence[Constraint] = (),
    settings: PropagationSettings = PropagationSettings(),
    progress: Progress = silent,
    *,
    moving_structures: Sequence[Structure] = (),
    landmarks: LandmarkPairs | None = None,
) -> Propagation:
    """Map `dose` onto `reference`, whose points `transform` sends into the dose, and where `structures` lie."""
    progress(0, "Preparing")
    dose, structures = as_fractionated(dose, settings), as_capped(structures, settings)
    course = Course(dose, certainty, transform, moving_structures, landmarks)
    model = ErrorModel.of(course, reference, structures, settings)
    result = _result(Mapped(model, settings), reference, dose.delivery, structures, constraints, progress)
    radius_map = on_grid(model.certainty, reference) if model.certainty.constant_mm is None else None
    return replace(result, certainty=model.certainty, radius_map=radius_map)


def _term(number: int, course: Course, model: ErrorModel, reference: Grid, settings: AccumulationSettings) -> Term:
    step = reference.size / _PROBES_PER_AXIS
    probes_mm = reference.window((step - 1) / 2, (_PROBES_PER_AXIS,) * 3, step).points_mm()

    def coverage_at(points_mm: Array) -> Array:
        return model.nominal_at(points_mm)[1]

    with concerning(f"dose {number + 1}"):
        if not (coverage_at(probes_mm).any() or reference.evaluate(coverage_at).any()):
            raise InputError("it does not overlap the reference")
        return Term.of(course, model.certainty, settings.scale)


def accumulate(
    courses: Sequence[Course],
    reference: Grid,
    structures: Sequence[Structure] = (),
    constraints: Sequence[Constraint] = (),
    settings: AccumulationSettings = AccumulationSettings(),
    progress: Progress = silent,
) -> Propagation:
    """Sum `courses` on `reference`. Of over two, each is fetched several times and none is kept."""
    require_count(len(courses))
    structures, terms = as_capped(structures, settings), []

    @lru_cache(_MOST_KEPT_COURSES if len(courses) <= _MOST_KEPT_COURSES else 0)
    def prepared(number: int) -> tuple[Course, ErrorModel]:
        with concerning(f"dose {number + 1}"):
            return (course := courses[number]), ErrorModel.of(course, reference, structures, settings)

    for number in range(len(courses)):
        progress(0.1 * number / len(courses), "Checking the doses")
        terms.append(_term(number, *prepared(number), reference, settings))
    require_summable(terms)
    source, delivery = Summed(lambda n: prepared(n)[1], terms, settings), summed_delivery(terms, settings.scale)
    return replace(_result(source, reference, delivery, structures, constraints, span(progress, 0.1, 1)), terms=terms)
