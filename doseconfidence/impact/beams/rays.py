"""Where each voxel lies in each beam's eye view, and how much of that beam reaches it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from doseconfidence.numerics.compute import in_blocks, vectorised
from doseconfidence.space import Array, Grid

SOURCE_DISTANCE_MM = 1000.0
# A 6 MV beam in water: the build-up peaks near 15 mm, and the tissue-maximum ratio is about 0.75 at 100 mm.
_ATTENUATION_PER_MM = 0.0036
_BUILD_UP_PER_MM = 0.3
_SURFACE_PROPORTION = 0.3


@vectorised
def _depths_mm(density: Array, spacing_mm: Array, sine: float, cosine: float) -> Array:
    """Water-equivalent, along parallel rays. Arrays are (j, i, k), so that all slices advance together."""
    is_along_j = abs(cosine) * spacing_mm[0] >= abs(sine) * spacing_mm[1]
    depths = np.empty_like(density)
    values, marched = (density, depths) if is_along_j else (density.transpose(1, 0, 2), depths.transpose(1, 0, 2))
    ahead, aside = (cosine / spacing_mm[1], -sine / spacing_mm[0])
    if not is_along_j:
        ahead, aside = aside, ahead
    rows, columns, slices = values.shape
    drift, step_mm = aside / abs(ahead), np.float32(1 / abs(ahead))
    lead = max(drift, 0) * rows + 1
    behind = np.zeros((columns + int(abs(drift) * rows) + 4, slices), np.float32)
    for step in range(rows):
        row, place = step if ahead > 0 else rows - 1 - step, lead - drift * step
        first, far = int(place), np.float32(place - int(place))
        for column in range(columns):
            for k in range(slices):
                passed = behind[first + column, k] * (1 - far) + behind[first + column + 1, k] * far
                marched[row, column, k] = passed + values[row, column, k] * step_mm / 2
        for column in range(columns):
            for k in range(slices):
                behind[first + column, k] += values[row, column, k] * step_mm * (1 - far)
                behind[first + column + 1, k] += values[row, column, k] * step_mm * far
    return depths


@dataclass(frozen=True, eq=False)
class Rays:
    """Arrays are (voxels, beams). Positions are projected to the isocentre."""

    across_mm: Array
    along_mm: Array
    """Along the patient."""
    gain: Array

    @classmethod
    def through(cls, density: Array, lattice: Grid, voxels: Array, isocentre_mm: Array, angles_deg: Array) -> "Rays":
        """`voxels` are flat indices. A beam at 0 degrees comes from anterior, and one at 90 from the left."""
        k, j, i = np.unravel_index(voxels, lattice.shape)
        x, y, z = (lattice.to_lps(np.stack([i, j, k], 1)) - isocentre_mm).astype(np.float32).T
        columns, at = np.ascontiguousarray(density.transpose(1, 2, 0)), (j * lattice.shape[2] + i) * len(density) + k

        def beam(number: int, _: int) -> tuple[Array, Array, Array]:
            sine, cosine = (float(each(np.radians(angles_deg[number]))) for each in (np.sin, np.cos))
            depth_mm = _depths_mm(columns, lattice.spacing_mm, sine, cosine).ravel()[at]
            scale = SOURCE_DISTANCE_MM / np.maximum(SOURCE_DISTANCE_MM + y * cosine - x * sine, SOURCE_DISTANCE_MM / 4)
            gain = np.exp(-_ATTENUATION_PER_MM * depth_mm) - (1 - _SURFACE_PROPORTION) * np.exp(
                -_BUILD_UP_PER_MM * depth_mm
            )
            return (x * cosine + y * sine) * scale, z * scale, gain * scale**2

        return cls(*(np.stack(each, 1) for each in zip(*in_blocks(beam, len(angles_deg), 1), strict=True)))

    @property
    def beam_count(self) -> int:
        return self.gain.shape[1]

    def __getitem__(self, chosen: Any) -> "Rays":
        return Rays(self.across_mm[chosen], self.along_mm[chosen], self.gain[chosen])
