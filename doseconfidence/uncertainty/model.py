"""The true partner of a reference point x is Y = transform(x) + r(x) Z; the propagated dose is D(Y)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from doseconfidence.space import Array, CertaintyMap, Dose, Transform
from doseconfidence.uncertainty.ball import PackedDose
from doseconfidence.uncertainty.kernels import Kernel


@dataclass(frozen=True, eq=False)
class Balls:
    """Where the true partners of some reference points may be."""

    centres: Array
    """(n, 3) indices into the dose."""
    radii_mm: Array
    """Negative where the centre or the radius is unknown."""
    nominal_gy: Array
    """NaN where unknown."""
    nominal_coverage: Array


@dataclass(frozen=True, eq=False)
class ErrorModel:
    dose: Dose
    packed: PackedDose
    transform: Transform
    certainty: CertaintyMap
    kernel: Kernel

    @cached_property
    def voxels_per_mm(self) -> Array:
        """3x3, from an LPS vector to one along the dose's (i, j, k)."""
        return np.ascontiguousarray(self.dose.grid.lps_to_index[:3, :3], np.float32)

    @cached_property
    def reach_per_mm(self) -> Array:
        """How many voxels a ball of 1 mm reaches along each axis."""
        return np.linalg.norm(self.dose.grid.lps_to_index[:3, :3], axis=1)

    def nominal_at(self, points_mm: Array) -> tuple[Array, Array]:
        return self.dose.at(self.transform.map_points(points_mm))

    def balls_at(self, points_mm: Array) -> Balls:
        centres = self.dose.grid.to_index(self.transform.map_points(points_mm))
        # A map that holds only some of the partners describes a smaller ball than the kernel's.
        radii_mm = self.certainty.at(points_mm) / np.float32(self.kernel.length_holding(self.certainty.containment))
        radii_mm[np.isnan(radii_mm) | np.isnan(centres[:, 0])] = -1
        return Balls(centres, radii_mm, *self.dose.at_indices(centres))
