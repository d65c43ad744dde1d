"""Deformable image registration (DIR) of one pair."""

from dataclasses import dataclass, replace

from doseconfidence.registration.folding import jacobian_determinants
from doseconfidence.registration.guidance import Counterparts, Start
from doseconfidence.registration.quality import carried, quality_of
from doseconfidence.registration.tolerances import Quality
from doseconfidence.runtime.progress import Progress, silent, span
from doseconfidence.settings import Guided, RegistrationSettings
from doseconfidence.space import (
    CertaintyMap,
    Deformation,
    DisplacementField,
    ImageIdentity,
    Structure,
    TransformMetadata,
    Volume,
)
from doseconfidence.space.grid import require_same_frame


@dataclass(frozen=True, eq=False)
class Registration:
    settings: RegistrationSettings
    deformation: Deformation
    dvf: DisplacementField
    """The deformation on the fixed grid, affine part included."""
    certainty: CertaintyMap
    """An estimate of its TRE, on the fixed grid."""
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

    deformation, dvf, evidence = fit(fixed, moving, settings, span(progress, 0, 0.9), counterparts, start)
    progress(0.9, "Warping")
    determinants, checking = jacobian_determinants(dvf).values, span(progress, 0.95, 1)
    quality = quality_of(deformation, determinants, fixed, moving.grid, counterparts, settings, progress=checking)
    del determinants
    structures = [carried(each, dvf, fixed.grid) for each in counterparts.moving_structures]
    mismatches_mm = {
        counterparts.pair(name, "a check")[0] if name else None: mm for name, mm in quality.mismatches_mm.items()
    }
    certainty = radius_from(evidence, fixed.grid, moving.grid, mismatches_mm)
    warped = moving.resampled(fixed.grid, dvf)
    metadata = quality.noted_in(
        TransformMetadata(ImageIdentity.of(fixed), ImageIdentity.of(moving), Guided() | settings)
    )
    deformation, dvf = replace(deformation, metadata=metadata), replace(dvf, metadata=metadata)
    progress(1, "Done")
    return Registration(settings, deformation, dvf, certainty, warped, structures, quality)
