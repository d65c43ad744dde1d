"""The registration job."""

from dataclasses import dataclass, replace

from doseconfidence.progress import Progress, silent, span
from doseconfidence.registration.findings import Quality
from doseconfidence.registration.folding import jacobian_determinants
from doseconfidence.registration.guidance import Counterparts, Start
from doseconfidence.registration.likeness import unlikeness
from doseconfidence.registration.quality import carried, quality_of
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import CertaintyMap, Deformation, DisplacementField, Structure, Volume
from doseconfidence.space.grid import require_same_frame


@dataclass(frozen=True, eq=False)
class Registration:
    settings: RegistrationSettings
    deformation: Deformation
    field: DisplacementField
    """The deformation on the fixed grid, affine part included."""
    certainty: CertaintyMap
    """An estimate of its error, on the fixed grid."""
    warped: Volume
    """The moving image on the fixed grid, with its lowest value where it has none."""
    warped_structures: list[Structure]
    quality: Quality

    @property
    def folded_voxels(self) -> int:
        return self.quality.folded_voxels

    @property
    def jacobian_range(self) -> tuple[float, float]:
        return self.quality.jacobian_range


def register(
    fixed: Volume,
    moving: Volume,
    settings: RegistrationSettings = RegistrationSettings(),
    progress: Progress = silent,
    *,
    counterparts: Counterparts = Counterparts(),
    start: Start = Start(),
) -> Registration:
    """Find where each point of `fixed` lies in `moving`."""
    counterparts.require_on(fixed.grid, moving.grid)
    counterparts.guiding(settings)
    for scan, mask, side in ((fixed, start.fixed_mask, "fixed"), (moving, start.moving_mask, "moving")):
        require_same_frame(scan.grid, (mask or scan).grid, f"the {side} image and its mask")
    from doseconfidence.registration.fit import fit
    from doseconfidence.registration.radius import radius_from

    deformation, evidence = fit(fixed, moving, settings, span(progress, 0, 0.9), counterparts, start)
    deformation = replace(deformation, domain=fixed.grid, moving_frame=moving.grid.frame)
    progress(0.9, "Warping")
    field = replace(deformation.as_field(fixed.grid), moving_frame=moving.grid.frame)
    determinants, checking = jacobian_determinants(field).values, span(progress, 0.95, 1)
    quality = quality_of(deformation, determinants, fixed, moving.grid, counterparts, settings, progress=checking)
    del determinants
    structures = [carried(each, field, fixed.grid) for each in counterparts.moving_structures]
    certainty = radius_from(
        evidence, fixed.grid, unlikeness(fixed, moving, field, evidence.grid.points_mm()[evidence.is_shared.ravel()])
    )
    warped = moving.resampled(fixed.grid, field)
    progress(1, "Done")
    return Registration(settings, deformation, field, certainty, warped, structures, quality)
