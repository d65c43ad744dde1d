"""Dose, which is unknown rather than zero wherever it was not calculated."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from doseconfidence.errors import InputError
from doseconfidence.settings.limits import MAX_DOSE_GY
from doseconfidence.space.dose_metadata import DoseMetadata
from doseconfidence.space.grid import Array, Grid
from doseconfidence.space.interpolation import nearest, trilinear
from doseconfidence.space.transform import IDENTITY, Transform
from doseconfidence.space.volume import Volume

# Cubic and windowed-sinc resampling leave undershoots beside a steep edge; those count as zero.
MAX_UNDERSHOOT_PROPORTION = 0.02
_PEAKS = 4096


@dataclass(frozen=True, eq=False)
class Dose:
    gy: Array
    grid: Grid
    coverage: Array | None = None
    """For each voxel, the proportion (0 to 1) whose dose is known, which `gy` describes. None: all of every voxel."""
    metadata: DoseMetadata = DoseMetadata()

    def __post_init__(self) -> None:
        gy = np.ascontiguousarray(Volume(self.gy, self.grid).values, np.float32)
        lowest, highest = float(gy.min()), float(gy.max())
        if lowest < -MAX_UNDERSHOOT_PROPORTION * highest:
            raise InputError(f"not a dose: it has negative values, down to {lowest:g}, as a CT or a difference has")
        if highest > MAX_DOSE_GY:
            raise InputError(f"not a dose in Gy: it reaches {highest:g}, as a CT, an MR or a dose in cGy does")
        object.__setattr__(self, "gy", np.maximum(gy, 0) if lowest < 0 else gy)
        if self.coverage is not None:
            coverage = np.ascontiguousarray(Volume(self.coverage, self.grid).values, np.float32)
            if coverage.min() < 0 or coverage.max() > 1:
                raise InputError("the dose's coverage must lie between 0 and 1")
            object.__setattr__(self, "coverage", None if coverage.min() == 1 else coverage)

    @cached_property
    def extended_gy(self) -> Array:
        """`gy` continued into the unknown voxels that touch known ones, so that interpolation never meets their 0."""
        if self.coverage is None:
            return self.gy
        gy, known = self.gy.copy(), self.coverage > 0
        faces = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
        for _ in range(3):  # a cell's far corner is three faces away
            rim = np.argwhere(ndimage.binary_dilation(known) & ~known)
            neighbours = tuple(np.clip(rim[:, None] + faces, 0, np.array(gy.shape) - 1).T)
            weights = known[neighbours]
            gy[tuple(rim.T)] = (gy[neighbours] * weights).sum(0, dtype=np.float64) / weights.sum(0)
            known[tuple(rim.T)] = True
        return gy

    @cached_property
    def peaks_mm(self) -> Array:
        """The centres of its hottest voxels."""
        count = min(_PEAKS, self.gy.size)
        hottest = np.sort(np.argpartition(self.gy, -count, axis=None)[-count:])
        return self.grid.to_lps(np.transpose(np.unravel_index(hottest, self.gy.shape)[::-1]))

    def at(self, points_mm: Array) -> tuple[Array, Array]:
        """Trilinear dose (NaN where unknown) and its coverage."""
        return self.at_indices(self.grid.to_index(points_mm))

    def at_indices(self, indices: Array) -> tuple[Array, Array]:
        gy = trilinear(self.extended_gy[..., None], indices)[:, 0]
        if self.coverage is None:
            return gy, (~np.isnan(gy)).astype(np.float32)
        coverage = np.nan_to_num(nearest(self.coverage, indices), copy=False)
        gy[coverage == 0] = np.nan
        return gy, coverage

    def resampled(self, grid: Grid, transform: Transform = IDENTITY) -> "Dose":
        """This dose on `grid`, whose points `transform` maps into it."""
        if transform is IDENTITY and grid.coincides_with(self.grid):
            return self
        both = grid.evaluate(lambda points_mm: np.stack(self.at(transform.map_points(points_mm)), 1), (2,))
        return Dose(np.nan_to_num(both[..., 0]), grid, both[..., 1], self.metadata)
