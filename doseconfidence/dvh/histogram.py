"""The doses that a structure receives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from doseconfidence.dvh.sampling import move_to_extremes, read_at, sample_points
from doseconfidence.errors import InputError
from doseconfidence.space import Array, Dose, Structure
from doseconfidence.space.grid import require_same_frame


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
class Curve:
    """A cumulative DVH."""

    structure: Structure
    levels_gy: Array
    percent: Array
    """Of the whole structure, known to receive at least each level. Tissue whose dose is unknown is not counted."""
    uncovered_share: float


@dataclass(frozen=True, eq=False)
class Dvh:
    """Unbinned: one dose for each of many equal volumes."""

    gy: Array
    """Meaningless where the coverage is 0."""
    coverage: Array
    sample_cc: float
    fractions: int | None = None
    """Over which the dose may be converted to EQD2."""

    @classmethod
    def of(cls, dose: Dose, structure: Structure) -> "Dvh":
        remedy = "map the dose with propagate and a transform"
        require_same_frame(dose.grid, structure.grid, f"the dose and {structure.name}", remedy)
        points_mm, sample_cc = sample_points(structure, dose.grid)
        gy, coverage = read_at(points_mm, dose.at)
        if structure.is_contoured:
            move_to_extremes(structure, points_mm, gy, coverage, dose.at)
        return cls(gy, coverage, sample_cc, dose.delivery.physical_fractions)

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

    def curve(self, structure: Structure, levels_gy: Array) -> Curve:
        return Curve(structure, levels_gy, self.percent_receiving(levels_gy)[0], self.uncovered_share)
