"""A radius from how far the transform leaves paired structures' boundaries apart."""

from collections.abc import Sequence

import numpy as np
import scipy  # `scipy.spatial` is slow to load, and so loads on first use
from scipy import ndimage

from doseconfidence.dvh import matching, named
from doseconfidence.errors import InputError
from doseconfidence.settings.limits import MAX_RADIUS_MM
from doseconfidence.space import Grid, Structure, Transform, Volume
from doseconfidence.space.overlap import faces

GROWTH_MM = 15.0
"""At this distance from the nearest boundary, the radius has grown 39% of the way to its maximum; at twice it, 86%."""
_BLEND_MM = 4.0
_MOST_VOXELS = 3_000_000
_FINEST_MM = 1.0


def _working_grid(reference: Grid) -> Grid:
    """Its box, in about cubic voxels."""
    return reference.with_spacing(
        max(_FINEST_MM, np.cbrt(1000 * reference.voxel_cc * reference.voxel_count / _MOST_VOXELS))
    )


def mismatch_radius(
    reference: Grid,
    transform: Transform,
    structures: Sequence[Structure],
    moving_structures: Sequence[Structure],
    least_mm: float,
    most_mm: float,
) -> Volume:
    """Structures are paired by name. A mismatch beyond `most_mm` is not cut down to it."""
    paired = [each for each in structures if each.volume_cc and matching(each.name, moving_structures)]
    if not paired:
        raise InputError("boundary mismatch needs structures and moving structures that share a name")
    grid = _working_grid(reference)
    points_mm, mapped_mm = grid.points_mm(), grid.evaluate(transform.map_points, (3,)).reshape(-1, 3).astype(float)
    known, on_boundaries_mm = ~np.isnan(mapped_mm[:, 0]).reshape(grid.shape), np.zeros(grid.shape, np.float32)
    for structure in paired:
        counterpart = named(structure.name, moving_structures, "boundary mismatch", "moving structures")
        masks = structure.contains(points_mm), counterpart.contains(mapped_mm)
        sides_of = [faces(mask.reshape(grid.shape), known) for mask in masks]
        surfaces_mm = [grid.to_lps((below + above)[:, ::-1] / 2) for below, above in sides_of]
        for sides, own_mm, other_mm in zip(sides_of, surfaces_mm, surfaces_mm[::-1], strict=True):
            apart_mm = (
                scipy.spatial.KDTree(other_mm).query(own_mm)[0] if len(other_mm) else np.full(len(own_mm), most_mm)
            )
            for side in sides:
                np.maximum.at(on_boundaries_mm, tuple(side.T), apart_mm.clip(max(least_mm, 1e-3), MAX_RADIUS_MM))
    if not on_boundaries_mm.any():
        raise InputError("no boundary of the paired structures lies within the reference")
    spacing_mm = grid.spacing_mm[::-1]
    away_mm, nearest = ndimage.distance_transform_edt(on_boundaries_mm == 0, spacing_mm, return_indices=True)
    squared_mm2, local_mm = np.square(away_mm, dtype=np.float32), on_boundaries_mm[tuple(nearest)]
    # The nearest boundary's value jumps midway between two of them.
    blurred_mm = ndimage.gaussian_filter(local_mm, _BLEND_MM / spacing_mm, mode="nearest", truncate=3)
    local_mm = blurred_mm + (local_mm - blurred_mm) * np.exp(-squared_mm2 / (_BLEND_MM**2 / 2))
    radii_mm = local_mm + (most_mm - local_mm).clip(min=0) * -np.expm1(-squared_mm2 / (2 * GROWTH_MM**2))
    return Volume(radii_mm.clip(least_mm, MAX_RADIUS_MM), grid)
