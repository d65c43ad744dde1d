"""A DVF with holes."""

from dataclasses import dataclass

import numpy as np

from doseconfidence.space.grid import Array
from doseconfidence.space.interpolation import trilinear
from doseconfidence.space.transform import DisplacementField, Transform


@dataclass(frozen=True, eq=False)
class PartialDvf(Transform):
    field: DisplacementField
    """Filled in where it is undefined, for searches."""
    undefined: Array
    """(k, j, i, 1) float32: 1 at the undefined voxels. The mapping is unknown wherever one of them has any weight."""

    def map_points(self, points_mm: Array) -> Array:
        return np.where(
            trilinear(self.undefined, self.field.grid.to_index(points_mm)) > 0, np.nan, self.field.map_points(points_mm)
        )

    def continued(self, points_mm: Array) -> Array:
        return self.field.continued(points_mm)
