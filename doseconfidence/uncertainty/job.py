"""The propagation job."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from doseconfidence.dvh import (
    Constraint,
    Measurement,
    as_capped,
    as_fractionated,
    curve_levels_gy,
    judge,
    prescriptions_gy_of,
    require_overlap,
    sole_match,
)
from doseconfidence.errors import InputError
from doseconfidence.progress import Progress, silent, span
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import (
    IDENTITY,
    CertaintyMap,
    Deformation,
    DisplacementField,
    Dose,
    Grid,
    Structure,
    Transform,
    Volume,
)
from doseconfidence.space.grid import require_same_frame
from doseconfidence.uncertainty import statistics as rows
from doseconfidence.uncertainty.ball import PackedDose
from doseconfidence.uncertainty.kernels import KERNELS
from doseconfidence.uncertainty.model import ErrorModel
from doseconfidence.uncertainty.structures import ConstraintInterval, DvhEnvelope, SampledStructure


@dataclass(frozen=True, eq=False)
class Propagation:
    """Volumes lie on the reference grid, and hold 0 where their coverage is 0."""

    settings: PropagationSettings
    certainty: CertaintyMap
    nominal: Dose
    mean: Dose
    std: Volume
    lower: Dose
    upper: Dose
    probabilities: dict[float, Volume]
    """Of reaching at least each threshold in Gy."""
    coverage: Volume
    """The probability that a voxel's true partner lies in known dose. All but `nominal` describe that part."""
    prescriptions_gy: dict[Structure, float | None]
    envelopes: list[DvhEnvelope]
    constraints: list[ConstraintInterval]


def _require_frames(
    dose: Dose, reference: Grid, certainty: CertaintyMap, transform: Transform, structures: Sequence[Structure]
) -> None:
    if transform is IDENTITY:
        require_same_frame(dose.grid, reference, "the dose and the reference", "give the transform between them")
    if isinstance(transform, DisplacementField | Deformation):
        fixed = transform.domain if isinstance(transform, Deformation) else transform.grid
        moving, remedy = replace(fixed, frame=transform.moving_frame), "it must lead from the reference to the dose"
        require_same_frame(fixed, reference, "the transform's fixed image and the reference", remedy)
        require_same_frame(moving, dose.grid, "the transform's moving image and the dose", remedy)
    if isinstance(certainty.radius_mm, Volume):
        require_same_frame(certainty.radius_mm.grid, reference, "the radius volume and the reference")
    for each in structures:
        require_same_frame(each.grid, reference, f"{each.name} and the reference")
        if transform is IDENTITY:
            require_same_frame(each.grid, dose.grid, f"{each.name} and the dose", "give the transform between them")


def propagate(
    dose: Dose,
    reference: Grid,
    certainty: CertaintyMap,
    transform: Transform = IDENTITY,
    structures: Sequence[Structure] = (),
    constraints: Sequence[Constraint] = (),
    settings: PropagationSettings = PropagationSettings(),
    progress: Progress = silent,
) -> Propagation:
    """Map `dose` onto `reference`, whose points `transform` sends into the dose, and where `structures` lie."""
    if constraints and not structures:
        raise InputError("constraints need structures")
    dose, structures = as_fractionated(dose, settings), as_capped(structures, settings)
    _require_frames(dose, reference, certainty, transform, structures)
    model = ErrorModel(dose, PackedDose.of(dose), transform, certainty, KERNELS[settings.kernel])
    voxel_share = 0.7 if structures else 1
    table = rows.point_statistics(
        model, settings, reference.points_mm, reference.voxel_count, span(progress, 0, voxel_share)
    )
    volumes = table.reshape(-1, *reference.shape)
    if not table[rows.NOMINAL_COVERAGE].any():
        raise InputError(
            "the dose does not overlap the reference" + ("" if transform is IDENTITY else " through the transform")
        )
    if not table[rows.COVERAGE].any():
        raise InputError("the radius volume does not overlap the part of the reference that the dose reaches")

    nominal = Dose(volumes[rows.NOMINAL], reference, volumes[rows.NOMINAL_COVERAGE], dose.delivery)
    envelopes: list[DvhEnvelope] = []
    intervals: dict[Constraint, ConstraintInterval] = {}
    prescriptions_gy = prescriptions_gy_of(structures, settings.prescription_gy, dose.delivery.prescription_gy)
    levels_gy = curve_levels_gy(dose)
    matches = {constraint: sole_match(constraint.structure, structures) for constraint in constraints}
    for number, structure in enumerate(structures):
        stage = span(span(progress, voxel_share, 1), number / len(structures), (number + 1) / len(structures))
        stage(0, "Sampling structures")
        sampled = SampledStructure(structure, model, replace(settings, thresholds_gy=()), nominal, table)
        envelopes.append(sampled.envelope(levels_gy))
        own = [constraint for constraint, match in matches.items() if match is structure]
        intervals |= dict(zip(own, sampled.intervals(own, prescriptions_gy[structure], stage), strict=True))
    require_overlap([envelope.uncovered_share for envelope in envelopes if envelope.structure.volume_cc])
    for constraint, match in matches.items():
        if isinstance(match, str):
            intervals[constraint] = ConstraintInterval(constraint, judge(constraint, Measurement(None, match)))
    progress(1, "Done")

    coverage = volumes[rows.COVERAGE]
    lower, upper = (replace(dose.delivery, derived=f"voxelwise {100 * tail:.3g}% bound") for tail in settings.tails)
    return Propagation(
        settings,
        certainty,
        nominal=nominal,
        mean=Dose(volumes[rows.MEAN], reference, coverage, dose.delivery),
        std=Volume(volumes[rows.STD], reference),
        lower=Dose(volumes[rows.LOWER], reference, coverage, lower),
        upper=Dose(volumes[rows.UPPER], reference, coverage, upper),
        probabilities={
            threshold_gy: Volume(values, reference)
            for threshold_gy, values in zip(settings.thresholds_gy, volumes[rows.PROBABILITIES :], strict=True)
        },
        coverage=Volume(coverage, reference),
        prescriptions_gy=prescriptions_gy,
        envelopes=envelopes,
        constraints=[intervals[constraint] for constraint in constraints],
    )
