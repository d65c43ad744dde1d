"""The job that checks any transform. It needs no torch."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from doseconfidence.errors import InputError
from doseconfidence.registration.folding import jacobian_determinants
from doseconfidence.registration.guidance import Counterparts
from doseconfidence.registration.quality import quality_of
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


def check(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    counterparts: Counterparts = Counterparts(),
    reverse: Transform | None = None,
    guided: Guided = Guided(),
    progress: Progress = silent,
) -> Check:
    """`reverse` leads from the moving scan to the fixed one. `guided` adds to what `transform` was fitted to."""
    transform.metadata.require_frames(fixed.grid, moving.grid, ("fixed image", "moving image"))
    transform.metadata.require_not_leading_to(fixed, "fixed image")
    if reverse:
        reverse.metadata.require_frames(moving.grid, fixed.grid, ("moving image", "fixed image"))
        reverse.metadata.require_not_leading_to(moving, "moving image")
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
    probes_mm = grid.with_spacing(max(grid.size * grid.spacing_mm) / 40).points_mm()
    if not moving.grid.contains(transform.map_points(probes_mm)).any():
        raise InputError("the transform leads no part of the fixed scan into the moving one")
    determinants = (
        jacobian_determinants(DisplacementField(np.nan_to_num(offsets_mm, copy=False), grid)).values * ~unknown
    )
    quality = quality_of(transform, determinants[~unknown], fixed, moving.grid, counterparts, guided, reverse, progress)
    known = (~unknown).astype(np.float32) if unknown.any() else None
    return Check(quality, Volume(determinants, grid), known, moving.resampled(grid, transform))
