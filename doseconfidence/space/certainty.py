"""How far from its mapped position a point's true partner may be."""

import math
from dataclasses import dataclass

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.settings import MAX_RADIUS_MM
from doseconfidence.space.grid import Array
from doseconfidence.space.volume import Volume


@dataclass(frozen=True, eq=False)
class CertaintyMap:
    radius_mm: float | Volume
    """One radius for all points, or a volume over the reference anatomy, beyond which the radius is unknown."""
    containment: float = 1.0
    """The share of true partners that the radius claims to hold. A safety margin claims all."""

    def __post_init__(self) -> None:
        values = self.radius_mm.values if isinstance(self.radius_mm, Volume) else np.array(self.radius_mm)
        for extreme_mm in (float(values.min()), float(values.max())):
            if not 0 <= extreme_mm <= MAX_RADIUS_MM:
                raise InputError(f"a radius must lie between 0 and {MAX_RADIUS_MM:g} mm, not {extreme_mm:g}")
        if not (math.isfinite(self.containment) and 0.5 <= self.containment <= 1):
            raise InputError(f"a radius must claim to hold 0.5 to 1 of true partners, not {self.containment:g}")

    def at(self, points_mm: Array) -> Array:
        if isinstance(self.radius_mm, Volume):
            return self.radius_mm.at(points_mm)
        return np.full(len(points_mm), self.radius_mm, np.float32)
