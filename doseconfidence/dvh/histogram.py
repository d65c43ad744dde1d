"""The doses that a structure receives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from doseconfidence.compute import in_blocks
from doseconfidence.errors import InputError
from doseconfidence.space import Array, Dose, Grid, Structure


def sample_points(structure: Structure, dose_grid: Grid) -> tuple[Array, float]:
    """Where to sample, and the cc that a sample stands for: voxel centres, subdivided where coarser than the dose."""
    dose_voxels_per_step = np.linalg.norm((dose_grid.lps_to_index @ structure.grid.index_to_lps)[:3, :3], axis=0)
    fine = structure.subdivided(np.ceil(dose_voxels_per_step - 0.01).clip(min=1).astype(int))
    return fine.points_mm(), fine.grid.voxel_cc


def curve_levels_gy(*doses: Dose) -> Array:
    """Round doses at which to draw DVHs: 200 to 500 of them, from 0 to past the hottest voxel."""
    top_gy = max(1e-3, *(float(dose.gy.max()) for dose in doses))
    decade_gy = 10.0 ** np.floor(np.log10(top_gy / 200))
    step_gy = next(step * decade_gy for step in (5, 2, 1) if top_gy / (step * decade_gy) >= 199)
    return np.round(np.arange(top_gy // step_gy + 3) * step_gy, 9)


def require_overlap(uncovered_shares: Sequence[float]) -> None:
    """`uncovered_shares` are those of the structures that are not empty."""
    if uncovered_shares and min(uncovered_shares) == 1:
        raise InputError("the structures do not overlap the dose")


@dataclass(frozen=True, eq=False)
class Dvh:
    """Unbinned: one dose for each of many equal volumes."""

    gy: Array
    """Meaningless where the coverage is 0."""
    coverage: Array
    sample_cc: float

    @classmethod
    def of(cls, dose: Dose, structure: Structure) -> "Dvh":
        points_mm, sample_cc = sample_points(structure, dose.grid)
        gy, coverage = np.empty((2, len(points_mm)), np.float32)

        def sample(start: int, stop: int) -> None:
            gy[start:stop], coverage[start:stop] = dose.at(points_mm[start:stop])

        in_blocks(sample, len(points_mm))
        return cls(gy, coverage, sample_cc)

    @property
    def volume_cc(self) -> float:
        return len(self.gy) * self.sample_cc

    @cached_property
    def uncovered_share(self) -> float:
        return 1 - float(self.coverage.mean(dtype=np.float64)) if len(self.gy) else 0.0

    @cached_property
    def covered_gy(self) -> Array:
        """In ascending order."""
        return np.sort(self.gy[self.coverage > 0] if self.uncovered_share else self.gy)

    @cached_property
    def bounding_gy(self) -> tuple[Array, Array]:
        """All samples in ascending order, had the unknown part received nothing, and had it received any dose."""
        known = np.sort(self.gy[self.coverage == 1])
        unknown = len(self.gy) - len(known)
        return np.pad(known, (unknown, 0)), np.pad(known, (0, unknown), constant_values=np.inf)

    def percent_receiving(self, levels_gy: Array) -> tuple[Array, Array]:
        """The least and the most of the structure that may receive each level. They differ by the uncovered part."""
        below = np.searchsorted(self.covered_gy, levels_gy.astype(np.float32))
        percent_per_sample = 100 / max(len(self.gy), 1)
        return (len(self.covered_gy) - below) * percent_per_sample, (len(self.gy) - below) * percent_per_sample
