"""The result of a deformable image registration (DIR), as a function of coordinates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from doseconfidence.numerics.compute import in_blocks
from doseconfidence.space.grid import Array, Grid, as_points
from doseconfidence.space.interpolation import cubic_spline_slopes, cubic_weights
from doseconfidence.space.transform import Affine, BSpline, DisplacementField, Inverse, Transform


def _spline_matrix(indices: Array, knots: int) -> sparse.csr_array:
    weights = np.empty((len(indices), 4))
    firsts = np.array([cubic_weights(index, knots, row) for index, row in zip(indices, weights, strict=True)])
    columns = (firsts[:, None] + np.arange(4)).ravel()
    return sparse.csr_array((weights.ravel(), columns, 4 * np.arange(len(indices) + 1)), (len(indices), knots))


@dataclass(frozen=True, eq=False)
class Deformation(Transform):
    """x -> affine(x + u(x)), where u is the exponential of a stationary velocity field. Both are cubic B-splines."""

    affine: Affine
    velocity: BSpline
    displacement: BSpline
    """u, on the same knots. Kept so that a stored deformation answers the same in every release, without torch."""
    domain: Grid
    """The fixed image's grid. Beyond it the mapping is unknown."""

    @classmethod
    def on_knots(cls, affine: Affine, velocity: Array, displacement: Array, knots: Grid, domain: Grid) -> "Deformation":
        """From (k, j, i, 3) coefficients in knot units. The outer ones are repeated until they cover the domain."""
        corners = knots.to_index(domain.corners_mm)
        before = np.ceil(1.5 - corners.min(0)).clip(min=0).astype(int)
        after = np.ceil(corners.max(0) + 2.5 - knots.size).clip(min=0).astype(int)

        def spline(coefficients: Array) -> BSpline:
            in_mm = (coefficients @ knots.index_to_lps[:3, :3].T).astype(np.float32)
            padded = np.pad(in_mm, [*zip(before[::-1], after[::-1], strict=True), (0, 0)], mode="edge")
            return BSpline(padded, knots.window(-before, padded.shape[:3]))

        return cls(affine, spline(velocity), spline(displacement), domain)

    def map_points(self, points_mm: Array) -> Array:
        mapped_mm = self.affine.map_points(self.displacement.map_points(points_mm))
        mapped_mm[~self.domain.contains(points_mm)] = np.nan
        return mapped_mm

    def as_field(self, grid: Grid) -> DisplacementField:
        """On a grid along the knots' axes the spline is separable, which is many times faster."""
        knots = self.displacement.knots
        order = np.abs(knots.lps_to_index @ grid.index_to_lps)[:3, :3].argmax(0)
        steps = (knots.lps_to_index @ grid.index_to_lps)[order]
        is_aligned = len(set(order)) == 3 and np.abs(steps[:, :3] * (1 - np.eye(3)) * grid.size).max() < 1e-4
        if not (is_aligned and self.domain.contains(grid.to_lps(np.outer((0, 1), grid.size - 1))).all()):
            return super().as_field(grid)
        along_i, along_j, along_k = (
            _spline_matrix(steps[axis, 3] + steps[axis, axis] * np.arange(grid.size[axis]), knots.size[order[axis]])
            for axis in range(3)
        )
        # A spline reproduces linear functions, so the affine part can join its coefficients.
        knots_mm = knots.points_mm()
        whole_mm = self.affine.map_points(knots_mm + self.displacement.coefficients_mm.reshape(-1, 3)) - knots_mm
        whole_mm = whole_mm.reshape(*knots.shape, 3).transpose(2 - order[2], 2 - order[0], 2 - order[1], 3)
        (depth, columns, rows, _), field_mm = whole_mm.shape, np.empty((*grid.shape, 3), np.float32)
        slices_mm = along_k @ whole_mm.reshape(depth, -1)

        def fill(start: int, stop: int) -> None:
            for k in range(start, stop):
                rows_mm = (along_i @ slices_mm[k].reshape(columns, -1)).reshape(-1, rows, 3).transpose(1, 0, 2)
                field_mm[k] = (along_j @ rows_mm.reshape(rows, -1)).reshape(*grid.shape[1:], 3)

        in_blocks(fill, len(field_mm), 8)
        return DisplacementField(field_mm, grid, metadata=self.metadata)

    def velocity_mm(self, points_mm: ArrayLike) -> Array:
        """Before the affine part. Here and below, the answer is NaN beyond the domain."""
        points_mm = as_points(points_mm)
        return np.where(
            self.domain.contains(points_mm)[:, None], self.velocity.continued(points_mm) - points_mm, np.nan
        )

    def displacement_mm(self, points_mm: ArrayLike) -> Array:
        """With the affine part."""
        return self.map_points(as_points(points_mm)) - as_points(points_mm)

    def jacobian(self, points_mm: ArrayLike) -> Array:
        """(n, 3, 3) derivatives of `map_points`: exact ones, not differences."""
        knots, coefficients_mm = self.displacement.knots, self.displacement.coefficients_mm
        indices = np.nan_to_num(knots.to_index(points_mm)).clip(1, knots.size - 2)
        slopes = np.concatenate(
            in_blocks(lambda start, stop: cubic_spline_slopes(coefficients_mm, indices[start:stop]), len(indices), 8192)
            or [np.empty((0, 3, 3))]
        )
        whole = self.affine.matrix[:3, :3] @ (np.eye(3) + slopes @ knots.lps_to_index[:3, :3])
        return np.where(self.domain.contains(points_mm)[:, None, None], whole, np.nan)

    @property
    def inverse(self) -> Transform:
        """From the moving image to the fixed one."""
        return Inverse(self)

    def continued(self, points_mm: Array) -> Array:
        return self.affine.map_points(self.displacement.continued(points_mm))
