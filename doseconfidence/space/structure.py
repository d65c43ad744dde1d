"""Organs and targets."""

from dataclasses import dataclass, replace

import numpy as np

from doseconfidence.space.grid import Array, Grid
from doseconfidence.space.interpolation import nearest
from doseconfidence.space.transform import IDENTITY, Transform
from doseconfidence.space.volume import Volume


def bounding_box(mask: Array) -> tuple[slice, ...]:
    """The smallest box that holds the true voxels; the first voxel if there are none."""
    rows = np.asarray(mask.any(axis=2))
    if not rows.any():
        return (slice(0, 1),) * 3
    ks, js = np.flatnonzero(rows.any(axis=1)), np.flatnonzero(rows.any(axis=0))
    columns = np.flatnonzero(mask[ks[0] : ks[-1] + 1, js[0] : js[-1] + 1].any(axis=(0, 1)))
    return tuple(slice(int(found[0]), int(found[-1]) + 1) for found in (ks, js, columns))


@dataclass(frozen=True, eq=False)
class Structure:
    """A named mask. It is cropped to its bounding box on construction, so a hundred of them stay small."""

    name: str
    mask: Array
    grid: Grid
    colour: tuple[float, ...] | None = None
    """Red, green and blue from 0 to 1."""

    def __post_init__(self) -> None:
        mask = Volume(self.mask, self.grid).values.astype(bool, copy=False)
        box = bounding_box(mask)
        object.__setattr__(self, "mask", mask[box].copy())
        object.__setattr__(self, "grid", self.grid.window([axis.start for axis in box[::-1]], self.mask.shape))

    @property
    def volume_cc(self) -> float:
        return int(np.count_nonzero(self.mask)) * self.grid.voxel_cc

    def points_mm(self) -> Array:
        """The centres of its voxels."""
        return self.grid.to_lps(np.argwhere(self.mask)[:, ::-1])

    def contains(self, points_mm: Array) -> Array:
        return nearest(self.mask, self.grid.to_index(points_mm)) > 0

    def mask_on(self, grid: Grid, transform: Transform = IDENTITY) -> Array:
        """Its mask on `grid`, whose points `transform` maps into it."""
        return grid.evaluate(lambda points_mm: self.contains(transform.map_points(points_mm))) > 0

    def subdivided(self, parts: Array) -> "Structure":
        """The same region, with each voxel cut into `parts` along (i, j, k)."""
        mask = self.mask
        for axis, count in enumerate(parts[::-1]):
            mask = mask.repeat(count, axis)
        return replace(self, mask=mask, grid=self.grid.subdivided(parts))

    def same_region_as(self, other: "Structure") -> bool:
        return bool(self.contains(other.points_mm()).all() and other.contains(self.points_mm()).all())
