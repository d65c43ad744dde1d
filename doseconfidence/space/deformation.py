"""A registration's result as a function of coordinates."""

from dataclasses import dataclass

import numpy as np

from doseconfidence.space.grid import Array, Grid
from doseconfidence.space.transform import Affine, BSpline, Transform


@dataclass(frozen=True, eq=False)
class Deformation(Transform):
    """x -> affine(x + u(x)), where u is the exponential of a stationary velocity field. Both are cubic B-splines."""

    affine: Affine
    velocity: BSpline
    displacement: BSpline
    """u, on the same knots. Kept so that a stored deformation answers the same in every release, without torch."""
    domain: Grid
    """The fixed image's grid. Beyond it the mapping is unknown."""
    moving_frame: str = ""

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

    def continued(self, points_mm: Array) -> Array:
        return self.affine.map_points(self.displacement.continued(points_mm))
