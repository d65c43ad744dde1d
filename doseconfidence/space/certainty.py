"""How large the target registration error (TRE) may be at each point."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Protocol, cast

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.settings.limits import MAX_RADIUS_MM
from doseconfidence.space.grid import Array
from doseconfidence.space.volume import Volume

ESTIMATED_CONTAINMENT = 0.9
"""Of a registration's own radius."""


class RadiusField(Protocol):
    def at(self, points_mm: Array) -> Array:
        """float32 radii in mm; NaN where unknown."""


@dataclass(frozen=True, eq=False)
class CertaintyMap:
    radius_mm: float | RadiusField
    """One radius for all points, or a volume over the reference anatomy, beyond which the radius is unknown.

    So it is wherever a volume holds `MAX_RADIUS_MM`.
    """
    containment: float = 1.0
    """The proportion of TREs that the radius claims to hold. A safety margin claims all."""

    def __post_init__(self) -> None:
        values = self.radius_mm.values if isinstance(self.radius_mm, Volume) else np.array(self.constant_mm or 0)
        for extreme_mm in (float(values.min()), float(values.max())):
            if not 0 <= extreme_mm <= MAX_RADIUS_MM:
                raise InputError(f"a radius must lie between 0 and {MAX_RADIUS_MM:g} mm, not {extreme_mm:g}")
        if not (math.isfinite(self.containment) and 0.5 <= self.containment <= 1):
            raise InputError(f"a radius must claim to hold 0.5 to 1 of the TREs, not {self.containment:g}")

    @property
    def constant_mm(self) -> float | None:
        return float(self.radius_mm) if isinstance(self.radius_mm, Real) else None

    @property
    def volume(self) -> Volume:
        if not isinstance(self.radius_mm, Volume):
            raise TypeError("this map has no voxels; put it on a grid first")
        return self.radius_mm

    @property
    def is_partly_unknown(self) -> bool:
        return self._unknown is not None

    def shown_mm(self, scan: Volume | None) -> float:
        """The top of a colour scale for its volume, which neither the air of its scan nor a few outliers stretch."""
        some = (slice(None, None, 2),) * 3
        radii_mm = self.volume.values[some]
        counts = radii_mm < MAX_RADIUS_MM
        if scan and scan.grid.shape == self.volume.grid.shape:
            counts &= scan.values[some] >= scan.values[some].mean(dtype=float)
        if not counts.any():
            return 1
        # Never the median itself, or the larger radius of a small organ would not stand out from an even one.
        median_mm, high_mm, most_mm = np.quantile(radii_mm[counts], (0.5, 0.98, 1))
        return float(min(most_mm, max(high_mm, 2 * median_mm)) or most_mm or 1)

    def at(self, points_mm: Array) -> Array:
        if self.constant_mm is not None:
            return np.full(len(points_mm), self.constant_mm, np.float32)
        radii_mm = cast(RadiusField, self.radius_mm).at(points_mm)
        if self._unknown:
            radii_mm[self._unknown.at(points_mm) > 0] = np.nan
        return radii_mm

    @cached_property
    def _unknown(self) -> Volume | None:
        has_any = isinstance(self.radius_mm, Volume) and self.radius_mm.values.max() == MAX_RADIUS_MM
        return Volume(self.volume.values == MAX_RADIUS_MM, self.volume.grid) if has_any else None
