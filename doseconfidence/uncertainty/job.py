"""The two jobs: propagating one dose, and accumulating several."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from doseconfidence.dvh import Constraint, as_capped, as_fractionated, matching, prescriptions_gy_of
from doseconfidence.dvh.completeness import reservation_about, with_reservation
from doseconfidence.dvh.job import bounds_assumed
from doseconfidence.errors import InputError, concerning
from doseconfidence.findings import Code, Finding
from doseconfidence.runtime.progress import Progress, silent, span
from doseconfidence.settings import AccumulationSettings, PropagationSettings
from doseconfidence.settings.limits import MAX_DOSE_GY
from doseconfidence.space import (
    IDENTITY,
    Array,
    CertaintyMap,
    Dose,
    DoseMetadata,
    Grid,
    LandmarkPairs,
    Structure,
    Transform,
    Volume,
)
from doseconfidence.space.dose import bounded
from doseconfidence.space.dose_metadata import Derivation, Statistic
from doseconfidence.space.transform import SpatialTransform
from doseconfidence.uncertainty.bands import DvhBands
from doseconfidence.uncertainty.courses import (
    Term,
    has_unknown_fraction_sizes,
    require_count,
    require_summable,
    summed_metadata,
)
from doseconfidence.uncertainty.intervals import ConstraintInterval
from doseconfidence.uncertainty.kernels import kernel_for
from doseconfidence.uncertainty.mapped import Mapped
from doseconfidence.uncertainty.maps import Certainties, lies_mostly_in, mismatched, on_grid
from doseconfidence.uncertainty.model import Course, ErrorModel
from doseconfidence.uncertainty.points import PointProperties
from doseconfidence.uncertainty.structures import assess_structures
from doseconfidence.uncertainty.summed import Summed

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
    """The probability that a voxel's corresponding point lies in known dose. All but `nominal` describe that part."""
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
    cautions: list[Finding] = field(default_factory=list)
    """On the doses and the transforms that went into it."""
    spatial_transform: SpatialTransform = SpatialTransform.NONE

    @property
    def doses(self) -> dict[str, Dose]:
        """By the names of their files."""
        doses = {"nominal": self.nominal, "mean": self.mean, "lower": self.lower, "upper": self.upper}
        doses |= {f"quantile_{proportion:.10g}": dose for proportion, dose in self.quantiles.items()}
        return doses | dict(zip(("minimum", "maximum"), self.extremes or (), strict=False))


def _result(
    source: Mapped | Summed,
    reference: Grid,
    metadata: DoseMetadata,
    cautions: Sequence[Finding],
    structures: Sequence[Structure],
    constraints: Sequence[Constraint],
    failed: Sequence[Structure],
    progress: Progress,
    measured: Sequence[Structure] | None = None,
) -> Propagation:
    """`failed` are the structures in which a transform failed its check."""
    if constraints and not structures:
        raise InputError("constraints need structures")
    settings, voxel_proportion = source.settings, 0.6 if structures else 1
    properties = PointProperties.of(structures, settings)
    found = source.statistics(
        lambda start, stop: properties.at(reference.points_mm(start, stop)),
        reference.voxel_count,
        span(progress, 0, voxel_proportion),
    )
    if not (measured or found.nominal_coverage.any() or found.nominal_gy.any()):
        is_mapped = isinstance(source, Mapped) and source.model.transform is not IDENTITY
        raise InputError(f"the dose does not overlap the reference{' through the transform' if is_mapped else ''}")
    if not (measured or found.coverage.any() or found.mean_gy.any()):
        raise InputError("the radius volume does not overlap the part of the reference that the dose reaches")
    for highest_gy in (found.quantiles_gy[1], *found.extremes_gy[1:]):
        np.add(highest_gy, found.missing_gy, out=highest_gy, where=(found.coverage == 0) & (found.missing_gy < np.inf))
    top_gy = max(gy.max(initial=0) for gy in (found.nominal_gy, found.quantiles_gy, found.extremes_gy))
    if top_gy > MAX_DOSE_GY and not metadata.has_source_peaks:
        raise InputError(f"the sum exceeds {MAX_DOSE_GY:g} Gy; check the weights and the numbers of fractions")
    within_radius = bounded(metadata, found.coverage, found.missing_gy)

    def volume(values: Array) -> Volume:
        return Volume(values.reshape(reference.shape), reference)

    def dose(gy: Array, **stated: Any) -> Dose:
        shape = reference.shape
        return Dose(gy.reshape(shape), reference, found.coverage.reshape(shape), replace(within_radius, **stated))

    gy, coverage = (each.reshape(reference.shape) for each in (found.nominal_gy, found.nominal_coverage))
    nominal = Dose(gy, reference, coverage, bounded(metadata, found.nominal_coverage, found.nominal_missing_gy))
    lower, upper, *quantiles = (
        dose(gy, statistic=Statistic.QUANTILE, quantile=round(proportion, 9))
        for proportion, gy in zip((*settings.tails, *settings.quantiles), found.quantiles_gy, strict=True)
    )
    extremes = [
        dose(gy, statistic=each, quantile=None)
        for each, gy in zip((Statistic.MINIMUM, Statistic.MAXIMUM), found.extremes_gy, strict=False)
    ]
    prescriptions_gy = prescriptions_gy_of(
        structures if measured is None else measured, settings.prescription_gy, metadata
    )
    stage = span(progress, voxel_proportion, 1)
    dvhs, intervals = assess_structures(
        source, nominal, found, properties, prescriptions_gy, constraints, stage, may_miss=bool(measured)
    )
    reservation = reservation_about(nominal, structures, settings) if constraints else None
    assumed = bounds_assumed((each.constraint.structure, each.nominal.measurement) for each in intervals)
    judged = [
        each.after_failed_check() if lies_mostly_in(failed, matching(each.constraint.structure, structures)) else each
        for each in (own.under(reservation) for own in intervals)
    ]
    progress(1, "Done")
    return Propagation(
        settings,
        nominal,
        dose(found.mean_gy, statistic=metadata.statistic if metadata.is_bound else Statistic.MEAN),
        volume(found.std_gy),
        lower,
        upper,
        dict(zip(settings.quantiles, quantiles, strict=True)),
        (extremes[0], extremes[1]) if extremes else None,
        dict(zip(settings.thresholds_gy, map(volume, found.probabilities), strict=True)),
        volume(found.coverage),
        volume(found.waived) if settings.confined else None,
        prescriptions_gy,
        dvhs,
        judged,
        cautions=with_reservation(cautions, reservation) + assumed,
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
    settings = replace(settings, kernel=model.kernel.name)
    metadata = replace(
        dose.metadata,
        derivation=dose.metadata.derivation or Derivation.MAPPED,
        original_top_gy=dose.metadata.original_top_gy or dose.top_gy,
    )
    cautions = dose.metadata.cautions + transform.metadata.cautions
    source, failed = Mapped(model, settings), list(mismatched(transform, structures))
    result = _result(source, reference, metadata, cautions, structures, constraints, failed, progress)
    radius_map = on_grid(model.certainty, reference) if model.certainty.constant_mm is None else None
    return replace(result, certainty=model.certainty, radius_map=radius_map, spatial_transform=transform.kind)


def _term(
    number: int, course: Course, model: ErrorModel, reference: Grid, settings: AccumulationSettings, may_miss: bool
) -> Term:
    step = reference.size / _PROBES_PER_AXIS
    probes_mm = reference.window((step - 1) / 2, (_PROBES_PER_AXIS,) * 3, step).points_mm()

    def coverage_at(points_mm: Array) -> Array:
        return model.nominal_at(points_mm)[1]

    with concerning(f"dose {number + 1}"):
        if not (may_miss or coverage_at(probes_mm).any() or reference.evaluate(coverage_at).any()):
            raise InputError("it does not overlap the reference")
        return Term.of(course, model.certainty, settings.scale)


def accumulate(
    courses: Sequence[Course],
    reference: Grid,
    structures: Sequence[Structure] = (),
    constraints: Sequence[Constraint] = (),
    settings: AccumulationSettings = AccumulationSettings(),
    progress: Progress = silent,
    *,
    measured: Sequence[Structure] | None = None,
) -> Propagation:
    """Sum `courses` on `reference`. Of over two, each is fetched several times and none is kept.

    With `measured`, only those of the structures get DVHs. If there are any, `reference` may be a box around them,
    which the doses need not reach.
    """
    require_count(len(courses))
    capped, terms = dict(zip(structures, as_capped(structures, settings), strict=True)), []
    structures = list(capped.values())
    failed: list[Structure] = []
    kind = SpatialTransform.NONE

    @lru_cache(_MOST_KEPT_COURSES if len(courses) <= _MOST_KEPT_COURSES else 0)
    def prepared(number: int) -> tuple[Course, ErrorModel]:
        with concerning(f"dose {number + 1}"):
            return (course := courses[number]), ErrorModel.of(course, reference, structures, settings)

    for number in range(len(courses)):
        progress(0.1 * number / len(courses), "Checking the doses")
        course, model = prepared(number)
        terms.append(_term(number, course, model, reference, settings, bool(measured)))
        failed += mismatched(course.transform, structures)
        kind = max(kind, course.transform.kind)
        del course, model
    require_summable(terms)
    # Each dose keeps its own kernel. This names the sum's.
    named = replace(settings, kernel=kernel_for(settings.kernel, min(each.containment for each in terms)).name)
    source, metadata = Summed(lambda n: prepared(n)[1], terms, named), summed_metadata(terms, settings)
    if constraints and metadata.mixes_fraction_sizes:
        raise InputError(str(Code.MIXED_FRACTION_SIZES()))
    cautions = [replace(each, about=f"dose {n}") for n, term in enumerate(terms, 1) for each in term.cautions]
    cautions = replace(metadata, derivation=None, predicted_by=None).cautions + cautions
    if constraints and settings.scale == "auto" and has_unknown_fraction_sizes(terms):
        cautions.append(Code.FRACTION_SIZES_UNKNOWN())
    chosen = None if measured is None else [capped[each] for each in measured]
    result = _result(
        source, reference, metadata, cautions, structures, constraints, failed, span(progress, 0.1, 1), chosen
    )
    return replace(result, terms=terms, spatial_transform=kind)
