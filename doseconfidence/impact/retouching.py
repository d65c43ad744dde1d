"""An edit in voxels applied to a finer original, so that what was not painted keeps its exact shape.

Voxel centres stop short of a contour. Measured on them, any edit would seem to lower an organ's maximum.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from doseconfidence.space import Array, Structure
from doseconfidence.space.overlap import MOST_VOXELS_OF_A_SCAN, grid_around

_MOST_ADDED_POINTS = 256_000


@dataclass(frozen=True, eq=False)
class _Retouched(Structure):
    """Only for sampling. Its own mask is just the box that it lies in."""

    original: Structure = field(kw_only=True)
    added: Structure = field(kw_only=True)
    erased: Structure = field(kw_only=True)

    @property
    def is_contoured(self) -> bool:
        return True

    def contains(self, points_mm: Array) -> Array:
        return (self.original.contains(points_mm) & ~self.erased.contains(points_mm)) | self.added.contains(points_mm)

    def _new(self, points_mm: Array) -> Array:
        return points_mm[self.added.contains(points_mm) & ~self.original.contains(points_mm)]

    def kept(self, points_mm: Array) -> Array:
        return np.concatenate([self.original.kept(points_mm[~self.erased.contains(points_mm)]), self._new(points_mm)])

    @cached_property
    def _samples(self) -> tuple[Array, float]:
        """With the volume that each stands for."""
        random, old_mm, voxels_mm = np.random.default_rng(0), self.original.points_mm(), self.added.points_mm()
        if (room := int(_MOST_ADDED_POINTS * self.original.volume_cc / (self.added.volume_cc or 1e-9))) < len(old_mm):
            old_mm = random.permutation(old_mm)[: max(room, 1)]
        sample_cc = self.original.volume_cc / len(old_mm)
        centres_mm = np.resize(random.permutation(voxels_mm), (round(self.added.volume_cc / sample_cc), 3))
        offsets_mm = random.uniform(-0.5, 0.5, centres_mm.shape) @ self.added.grid.index_to_lps[:3, :3].T
        return np.concatenate([old_mm[~self.erased.contains(old_mm)], self._new(centres_mm + offsets_mm)]), sample_cc

    def points_mm(self) -> Array:
        return self._samples[0]

    @property
    def volume_cc(self) -> float:
        return len(self._samples[0]) * self._samples[1]


def retouched(original: Structure, in_voxels: Structure, edited: Structure) -> Structure:
    """`original`, changed as `in_voxels` was into `edited`. A sliver outside those voxels goes with the nearest one."""
    grid = grid_around(edited, original.grid.corners_mm, MOST_VOXELS_OF_A_SCAN)
    before, after = in_voxels.mask_on(grid), edited.mask_on(grid)
    erased = before & ~after
    if erased.any():
        to_erased_mm, to_kept_mm = (
            ndimage.distance_transform_edt(~each, grid.spacing_mm[::-1]) for each in (erased, after)
        )
        erased = to_erased_mm <= to_kept_mm + 1e-6
    added, gone = Structure("", after & ~before, grid), Structure("", erased, grid)
    shape = _Retouched(edited.name, np.ones(grid.shape, bool), grid, original=original, added=added, erased=gone)
    if original.is_contoured:
        return shape
    fine = grid_around(original, edited.grid.corners_mm, MOST_VOXELS_OF_A_SCAN)
    return replace(edited, mask=shape.mask_on(fine), grid=fine)
