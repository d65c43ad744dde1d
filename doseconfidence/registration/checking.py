"""The job that checks any transform. It needs no torch."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from doseconfidence.errors import InputError
from doseconfidence.registration.folding import jacobian_determinants
from doseconfidence.registration.guidance import Counterparts
from doseconfidence.registration.quality import known_checks, known_errors_mm, quality_of
from doseconfidence.registration.tolerances import Quality
from doseconfidence.runtime.progress import Progress, silent
from doseconfidence.settings import Guided
from doseconfidence.space import Array, DisplacementField, Transform, Volume


@dataclass(frozen=True, eq=False)
class Check:
    quality: Quality
    jacobian: Volume
    """The determinant, on the fixed grid."""
    known: Array | None
    """Where the mapping is known, if not everywhere. `jacobian` holds 0 elsewhere."""
    warped: Volume
    dvf: DisplacementField
    """Coarse, for pictures. It holds 0 where the mapping is unknown."""


def check(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    counterparts: Counterparts = Counterparts(),
    reverse: Transform | None = None,
    guided: Guided = Guided(),
    progress: Progress = silent,
    truth: Transform | None = None,
) -> Check:
    """`reverse` leads from the moving scan to the fixed one. `guided` adds to what `transform` was fitted to."""
    transform.metadata.require_frames(fixed.grid, moving.grid, ("fixed image", "moving image"))
    transform.metadata.require_not_leading_to(fixed, "fixed image")
    if reverse:
        reverse.metadata.require_frames(moving.grid, fixed.grid, ("moving image", "fixed image"))
        reverse.metadata.require_not_leading_to(moving, "moving image")
    if truth:
        truth.metadata.require_frames(fixed.grid, moving.grid, ("fixed image", "moving image"))
        truth.metadata.require_not_leading_to(fixed, "fixed image")
    guided |= transform.metadata.guided
    counterparts.require_on(fixed.grid, moving.grid)
    progress(0, "Sampling the transform")
    grid = fixed.grid
    offsets_mm = grid.evaluate(lambda points_mm: transform.map_points(points_mm) - points_mm, (3,))
    unknown = np.isnan(offsets_mm[..., 0])
    # Differences would meet the edge of the unknown.
    unknown = ndimage.binary_dilation(unknown) if unknown.any() else unknown
    if unknown.all():
        raise InputError("the transform does not cover the fixed scan")
    coarse = grid.with_spacing(max(grid.size * grid.spacing_mm) / 40)
    if not moving.grid.contains(mapped_mm := transform.map_points(coarse.points_mm())).any():
        raise InputError("the transform leads no part of the fixed scan into the moving one")
    determinants = (
        jacobian_determinants(DisplacementField(np.nan_to_num(offsets_mm, copy=False), grid)).values * ~unknown
    )
    quality = quality_of(transform, determinants[~unknown], fixed, moving.grid, counterparts, guided, reverse, progress)
    if truth:
        if not len(errors_mm := known_errors_mm(transform, truth, fixed, moving.grid)):
            raise InputError("the known transform covers none of the anatomy that the checked one does")
        quality = replace(quality, against_known=known_checks(errors_mm))
    dvf = DisplacementField(np.nan_to_num(mapped_mm - coarse.points_mm()).reshape(*coarse.shape, 3), coarse)
    known = (~unknown).astype(np.float32) if unknown.any() else None
    return Check(quality, Volume(determinants, grid), known, moving.resampled(grid, transform), dvf)
