"""Where voxels are."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from doseconfidence.errors import InputError
from doseconfidence.numerics.compute import in_blocks
from doseconfidence.space.interpolation import SNAP_VOXELS, Array, apply_matrix, are_inside, voxel_indices

__all__ = ["FLIP_VECTORS", "Array", "Grid", "as_points", "require_finite", "require_same_frame"]

FLIP_VECTORS = np.array([-1, -1, 1], np.float32)
"""From RAS to LPS, and back."""


def as_points(points: ArrayLike) -> Array:
    return np.ascontiguousarray(points, np.float64).reshape(-1, 3)


def require_finite(values: Array) -> None:
    if values.dtype.kind == "f" and not (np.isfinite(values.min()) and np.isfinite(values.max())):
        raise InputError(f"{np.count_nonzero(~np.isfinite(values))} of its values are not finite (NaN or infinity)")


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of voxel centres, possibly oblique. It reaches half a voxel past the outer ones."""

    shape: tuple[int, ...]
    """Voxels along (k, j, i), as in the arrays on this grid."""
    index_to_lps: Array
    """4x4, from (i, j, k) to millimetres."""
    frame: str = ""
    """Stands for the DICOM frame of reference of those millimetres; empty if none is known."""

    def __post_init__(self) -> None:
        matrix = np.array(self.index_to_lps, np.float64, order="C")
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(f"a volume needs voxels along three axes, but its shape is {self.shape}")
        if not np.isfinite(matrix).all() or abs(np.linalg.det(matrix[:3, :3])) < 1e-12:
            raise InputError("the volume's geometry is invalid: its voxels have no size or no finite position")
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "index_to_lps", matrix)

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        spacing_mm: ArrayLike = 1.0,
        origin_mm: ArrayLike = 0.0,
        direction: ArrayLike | None = None,
    ) -> "Grid":
        """Spacing, origin and direction mean what they do in ITK."""
        matrix = np.eye(4)
        matrix[:3, :3] = (np.eye(3) if direction is None else np.reshape(direction, (3, 3))) * np.asarray(spacing_mm)
        matrix[:3, 3] = origin_mm
        return cls(shape, matrix)

    @cached_property
    def lps_to_index(self) -> Array:
        return np.linalg.inv(self.index_to_lps)

    @property
    def size(self) -> Array:
        """Voxels along (i, j, k)."""
        return np.array(self.shape[::-1])

    @property
    def voxel_count(self) -> int:
        return math.prod(self.shape)

    @property
    def spacing_mm(self) -> Array:
        return np.linalg.norm(self.index_to_lps[:3, :3], axis=0)

    @property
    def direction(self) -> Array:
        return self.index_to_lps[:3, :3] / self.spacing_mm

    @property
    def origin_mm(self) -> Array:
        return self.index_to_lps[:3, 3]

    @property
    def centre_mm(self) -> Array:
        return self.to_lps((self.size - 1) / 2)[0]

    @property
    def corners_mm(self) -> Array:
        return self.to_lps(list(itertools.product(*[(-0.5, size - 0.5) for size in self.size])))

    @property
    def voxel_cc(self) -> float:
        return abs(float(np.linalg.det(self.index_to_lps[:3, :3]))) / 1000

    def to_lps(self, indices: ArrayLike) -> Array:
        return apply_matrix(self.index_to_lps, as_points(indices))

    def to_index(self, points_mm: ArrayLike) -> Array:
        return apply_matrix(self.lps_to_index, as_points(points_mm))

    def contains(self, points_mm: ArrayLike) -> Array:
        return are_inside(self.shape, self.to_index(points_mm))

    def points_mm(self, start: int = 0, stop: int | None = None) -> Array:
        """Voxel centres in storage order."""
        return self.to_lps(voxel_indices(start, self.voxel_count if stop is None else stop, *self.shape[1:]))

    def evaluate(self, function: Callable[[Array], Array], channels: tuple[int, ...] = ()) -> Array:
        """A function of (n, 3) points at every voxel centre, as float32."""
        values = np.empty((self.voxel_count, *channels), np.float32)

        def fill(start: int, stop: int) -> None:
            values[start:stop] = function(self.points_mm(start, stop))

        in_blocks(fill, self.voxel_count)
        return values.reshape(*self.shape, *channels)

    def window(self, first_index: ArrayLike, shape: tuple[int, ...], step: ArrayLike = 1.0) -> "Grid":
        """The grid with the same axes that starts at `first_index` (i, j, k) and advances `step` voxels at a time."""
        return Grid(shape, self.index_to_lps @ Grid.of(shape, step, first_index).index_to_lps, self.frame)

    def box_around(self, points_mm: Array) -> tuple[tuple[slice, ...], "Grid"]:
        """Its voxels around the points, at least one: as slices of an array, and as a window."""
        indices = self.to_index(points_mm)
        first = np.floor(indices.min(0)).clip(0, self.size - 1).astype(int)
        stop = np.ceil(indices.max(0) + 1).clip(first + 1, self.size).astype(int)
        return tuple(map(slice, first[::-1], stop[::-1])), self.window(first, tuple((stop - first)[::-1]))

    def subdivided(self, parts: ArrayLike) -> "Grid":
        """The same box, with each voxel cut into `parts` along (i, j, k)."""
        step = 1 / np.asarray(parts)
        return self.window((step - 1) / 2, tuple((self.size * np.asarray(parts))[::-1]), step)

    def with_spacing(self, spacing_mm: ArrayLike) -> "Grid":
        """The same box, in whole voxels of at most about this size."""
        size = np.ceil(self.size * self.spacing_mm / spacing_mm - 1e-3).clip(min=1)
        step = self.size / size
        return self.window((step - 1) / 2, tuple(size[::-1]), step)

    def moved(self, matrix: Array) -> "Grid":
        """It leaves its frame of reference."""
        return Grid(self.shape, matrix @ self.index_to_lps)

    def coincides_with(self, other: "Grid") -> bool:
        offsets = self.to_index(other.corners_mm) - self.to_index(self.corners_mm)
        return self.shape == other.shape and bool(np.abs(offsets).max() < SNAP_VOXELS)


def require_same_frame(first: Grid, second: Grid, both: str, remedy: str = "") -> None:
    if first.frame and second.frame and first.frame != second.frame:
        raise InputError(f"{both} lie in different DICOM frames of reference{remedy and '; '}{remedy}")
