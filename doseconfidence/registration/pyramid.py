"""The resolutions at which a pair is matched."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch

from doseconfidence.registration.kernels.portable import edge_padded
from doseconfidence.registration.kernels.separable import Separable, taps_matrix
from doseconfidence.registration.scan import Scan
from doseconfidence.space import Array, Grid
from doseconfidence.space.interpolation import cubic_weights

VOXELS_PER_KNOT = 2
_COARSEST_VOXELS = 6_000
_FINEST_SPACING_PER_VOXEL = 0.75
_MARGIN_VOXELS = 3
_REACH_MM, _LEAST_MARGIN, _MOST_MARGIN = 40, 10, 16


@lru_cache(maxsize=16)
def _spline(shape: tuple[int, ...], knots_shape: tuple[int, ...], stride: int) -> Separable:
    def matrix(voxels: int, knots: int) -> Array:
        def taps(row: int) -> tuple[int, Array]:
            weights = np.empty(4)
            return cubic_weights(1 + (row + 0.5) * stride / VOXELS_PER_KNOT, knots, weights), weights

        return taps_matrix(voxels // stride, knots, taps)

    first, *others = map(matrix, shape, knots_shape)
    return Separable([first * VOXELS_PER_KNOT, *others])


def at_knots(of_blocks: torch.Tensor) -> torch.Tensor:
    """From (k, j, i, channels) on a level's blocks of eight voxels to its knots, which lie on their corners."""
    values = edge_padded(of_blocks, 2)
    for _ in range(3):
        values = ((values[1:] + values[:-1]) / 2).movedim(0, 2)
    return values.contiguous()


@dataclass(frozen=True, eq=False)
class Level:
    grid: Grid
    """Isotropic, with an even number of voxels along each axis."""

    @property
    def spacing_mm(self) -> float:
        return float(self.grid.spacing_mm[0])

    @cached_property
    def knots(self) -> Grid:
        """A B-spline lattice whose second knots lie on the grid's faces."""
        shape = tuple(size // VOXELS_PER_KNOT + 3 for size in self.grid.shape)
        return self.grid.window(-0.5 - VOXELS_PER_KNOT, shape, VOXELS_PER_KNOT)

    @cached_property
    def blocks(self) -> Grid:
        """Of eight voxels each."""
        return self.grid.window(0.5, tuple(size // 2 for size in self.grid.shape), 2)

    @cached_property
    def with_margin(self) -> Grid:
        """Where a moving scan is needed."""
        return self.padded(min(max(int(_REACH_MM / self.spacing_mm) + 2, _LEAST_MARGIN), _MOST_MARGIN))

    def padded(self, voxels: int) -> Grid:
        return self.grid.window(-voxels, tuple(size + 2 * voxels for size in self.grid.shape))

    def spline_at_voxels(self, stride: int = 1) -> Separable:
        """From coefficients in knot units to vectors in voxel units, at the centre of each `stride` voxels."""
        return _spline(self.grid.shape, self.knots.shape, stride)

    def subdivided(self, coarser_coefficients: torch.Tensor) -> torch.Tensor:
        """The next coarser level's spline, exactly, on this level's knots and in their units."""

        def taps(row: int) -> tuple[int, list[float]]:
            return row // 2, [1 / 8, 3 / 4, 1 / 8] if row % 2 else [1 / 2, 1 / 2]

        sizes = zip(self.knots.shape, coarser_coefficients.shape, strict=False)
        return 2 * Separable([taps_matrix(fine, coarse, taps) for fine, coarse in sizes])(coarser_coefficients)


def levels_for(fixed: Scan, working_voxels: int) -> list[Level]:
    """Coarsest first. All share a corner and cover the fixed scan's anatomy."""
    left, _, right = np.linalg.svd(fixed.grid.direction)
    axes = left @ right  # orthonormal, even for a tilted gantry
    anatomy_mm, view_mm = fixed.anatomy.grid.corners_mm @ axes, fixed.grid.corners_mm @ axes
    voxel_mm = float(np.cbrt(fixed.grid.voxel_cc * 1000))
    spacing_mm = max(np.cbrt(np.ptp(anatomy_mm, axis=0).prod() / working_voxels), _FINEST_SPACING_PER_VOXEL * voxel_mm)
    # Rounded, so that the last digits of a header cannot change the number of voxels.
    spacing_mm = float(f"{spacing_mm:.3g}")
    low_mm = np.maximum(anatomy_mm.min(0) - _MARGIN_VOXELS * spacing_mm, view_mm.min(0))
    high_mm = np.minimum(anatomy_mm.max(0) + _MARGIN_VOXELS * spacing_mm, view_mm.max(0))
    levels: list[Level] = []
    while not levels or (levels[0].grid.voxel_count > 8 * _COARSEST_VOXELS and min(levels[0].grid.shape) >= 12):
        cells = np.ceil((high_mm - low_mm) / (VOXELS_PER_KNOT * spacing_mm) - 1e-3).clip(min=2).astype(int)
        shape = tuple(cells[::-1] * VOXELS_PER_KNOT)
        levels.insert(0, Level(Grid.of(shape, spacing_mm, axes @ (low_mm + spacing_mm / 2), axes)))
        spacing_mm *= 2
    return levels
