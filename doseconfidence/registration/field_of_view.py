"""Where a scanner stopped seeing. Files pad the rest with one value, and that edge must not be matched to skin."""

import itertools
from dataclasses import dataclass

import numpy as np

from doseconfidence.space import Array, Grid, Volume
from doseconfidence.space.structure import bounding_box

_ANGLES = 180
_CUT_FACE_PROPORTION = 0.5
"""A body tapers to its ends; a cut leaves at least this proportion of its widest section."""
_CUT_WALL_PROPORTION = 0.25
"""How much of a cylinder's wall the image must reach."""
_RIM_VOXELS = 2


def without_padded_slices(volume: Volume) -> Volume:
    seen = volume.values > volume.values.min()
    box = list(bounding_box(seen))
    for axis, ends in enumerate(box):
        areas = np.count_nonzero(seen, tuple(other for other in range(3) if other != axis))
        is_wide = areas >= _CUT_FACE_PROPORTION * areas.max()
        # A slice that follows padding may have been interpolated with it.
        start = ends.start + 1 if ends.start and is_wide[ends.start : ends.start + 2].any() else 0
        stop = ends.stop - 1 if ends.stop < len(areas) and is_wide[ends.stop - 2 : ends.stop].any() else len(areas)
        box[axis] = slice(start, stop) if stop - start >= 4 else slice(0, len(areas))
    values = volume.values[tuple(box)]
    return Volume(values, volume.grid.window([ends.start for ends in box[::-1]], values.shape))


@dataclass(frozen=True, eq=False)
class Cylinder:
    """A reconstruction circle in each axial slice of `grid`. A cone beam's narrows toward the ends."""

    grid: Grid
    centre_mm: Array
    """Along i and j, from the first voxel."""
    radii_mm: Array

    @classmethod
    def around(cls, volume: Volume) -> "Cylinder | None":
        """None unless the image ends at one."""
        seen, pixel_mm = volume.values > volume.values.min(), volume.grid.spacing_mm[:2]
        circle = _hugging_circle(np.argwhere(seen.any(0))[:, ::-1] * pixel_mm, pixel_mm.max())
        if circle is None:
            return None
        centre_mm, radius_mm = circle
        distances_mm = np.linalg.norm(_pixels_mm(volume.grid) - centre_mm, axis=2)
        wall = np.abs(distances_mm - (radius_mm - 1.5 * pixel_mm.max())) < pixel_mm.max() / 2
        if not wall.any() or seen[:, wall].mean() < _CUT_WALL_PROPORTION:
            return None
        reached_mm = np.array([distances_mm[plane].max(initial=0) for plane in seen])
        return cls(volume.grid, centre_mm, (reached_mm - _RIM_VOXELS * pixel_mm.max()).clip(min=0))

    def depth_mm(self, points_mm: Array) -> Array:
        """Negative outside."""
        indices = self.grid.to_index(points_mm)
        across_mm = indices[:, :2] * self.grid.spacing_mm[:2] - self.centre_mm
        return np.interp(indices[:, 2], np.arange(len(self.radii_mm)), self.radii_mm) - np.hypot(*across_mm.T)

    def repeat_outward(self, values: Array) -> None:
        """Replace the padding by the rim's values, so that blurring meets no edge."""
        across_mm = _pixels_mm(self.grid) - self.centre_mm
        distances_mm = np.linalg.norm(across_mm, axis=2)
        for plane, radius_mm in zip(values, self.radii_mm, strict=True):
            outside = distances_mm > radius_mm
            rim_mm = self.centre_mm + across_mm[outside] * (radius_mm / distances_mm[outside, None])
            i, j = np.rint(rim_mm / self.grid.spacing_mm[:2]).astype(int).clip(0, self.grid.size[:2] - 1).T
            plane[outside] = plane[j, i]


def _pixels_mm(grid: Grid) -> Array:
    return np.moveaxis(np.indices(grid.shape[1:])[::-1], 0, 2) * grid.spacing_mm[:2]


def _hugging_circle(points_mm: Array, tolerance_mm: float) -> tuple[Array, float] | None:
    """Among circles that hold all points, the one that most of their outline lies on."""
    if not len(points_mm):
        return None
    offsets_mm = points_mm - points_mm.mean(0)
    sectors = (np.arctan2(*offsets_mm.T) * _ANGLES / (2 * np.pi) // 1).astype(int)
    farthest_first = np.argsort(-(offsets_mm**2).sum(1), kind="stable")
    outline_mm = points_mm[farthest_first[np.unique(sectors[farthest_first], return_index=True)[1]]]
    triples = np.array(list(itertools.combinations(outline_mm[::6], 3))).reshape(-1, 3, 2)
    chords, rises = 2 * (triples[:, 1:] - triples[:, :1]), np.diff((triples**2).sum(2)).cumsum(1)
    solvable = np.abs(np.linalg.det(chords)) > tolerance_mm**2
    centres_mm = np.linalg.solve(chords[solvable], rises[solvable, :, None])[..., 0]
    distances_mm = np.linalg.norm(outline_mm - centres_mm[:, None], axis=2)
    radii_mm = distances_mm.max(1)
    hugging = (distances_mm > radii_mm[:, None] - 1.5 * tolerance_mm).sum(1)
    hugging[radii_mm > np.ptp(outline_mm, axis=0).max()] = 0  # a straight edge is no circle
    return (centres_mm[hugging.argmax()], float(radii_mm[hugging.argmax()])) if hugging.any() else None
