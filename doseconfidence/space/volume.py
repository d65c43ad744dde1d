"""Scalar images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.space.grid import Array, Grid, require_finite
from doseconfidence.space.interpolation import trilinear
from doseconfidence.space.transform import IDENTITY, Transform


@dataclass(frozen=True, eq=False)
class Volume:
    values: Array
    grid: Grid

    def __post_init__(self) -> None:
        if self.values.shape != self.grid.shape:
            raise InputError(f"expected one value a voxel on a {self.grid.shape} grid, found {self.values.shape}")
        require_finite(self.values)

    @cached_property
    def _channels(self) -> Array:
        return np.ascontiguousarray(self.values, np.float32)[..., None]

    def at(self, points_mm: Array) -> Array:
        """Trilinear values; NaN beyond the grid."""
        return trilinear(self._channels, self.grid.to_index(points_mm))[:, 0]

    def resampled(self, grid: Grid, transform: Transform = IDENTITY, outside: float | None = None) -> "Volume":
        """This image on `grid`, whose points `transform` maps into it. `outside` defaults to its lowest value."""
        fill = np.float32(self.values.min() if outside is None else outside)

        def filled(points_mm: Array) -> Array:
            values = self.at(transform.map_points(points_mm))
            return np.where(np.isnan(values), fill, values)

        return Volume(grid.evaluate(filled), grid)
