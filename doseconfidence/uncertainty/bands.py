"""A structure's DVHs under uncertainty."""

from dataclasses import dataclass

import numpy as np

from doseconfidence.dvh import Curve
from doseconfidence.numerics.compute import vectorised
from doseconfidence.space import Array, Structure

Band = tuple[Array, Array]
"""A lower and an upper curve. Unknown dose counts as none in the first, and as its bound in the second."""


@dataclass(frozen=True, eq=False)
class DvhBands:
    """Cumulative curves, in percent of the structure."""

    nominal: Curve
    expected_percent: Array
    """Like the nominal curve, it leaves out tissue that no known dose reaches."""
    calibrated: Band
    """At each level, the central interval over whole error fields."""
    envelope: Band
    """The DVHs of the voxel bounds, as if all voxels erred the same way at once."""
    extremes: Band | None
    """The DVHs of the least and the greatest dose within the radius."""
    uncovered_proportion: float
    waived_proportion: float
    """Where nothing in reach is admissible under the in/out rule."""

    @property
    def structure(self) -> Structure:
        return self.nominal.structure

    @property
    def levels_gy(self) -> Array:
        return self.nominal.levels_gy

    @property
    def nominal_percent(self) -> Array:
        return self.nominal.percent

    @property
    def bands(self) -> dict[str, Band]:
        """By their kind, from the narrowest."""
        return {"calibrated": self.calibrated, "envelope": self.envelope} | (
            {"extremes": self.extremes} if self.extremes else {}
        )


@vectorised
def _add_to_bins(gy: Array, weights: Array, levels_gy: Array, bins: Array) -> None:
    per_gy, last = np.float32(1) / levels_gy[1], len(levels_gy) - 1
    for row in range(len(gy)):
        for n in range(gy.shape[1]):
            value = gy[row, n]
            if value >= 0:
                level = min(int(value * per_gy + np.float32(0.5)), last)
                bins[row, level - (value < levels_gy[level])] += weights[n]


def percents_receiving(gy: Array, weights: Array, levels_gy: Array) -> Array:
    """For each row of `gy`, in which a negative dose is unknown. The levels are evenly spaced from 0."""
    bins = np.zeros((len(gy), len(levels_gy)))
    _add_to_bins(gy, weights, levels_gy.astype(np.float32), bins)
    return bins[:, ::-1].cumsum(1)[:, ::-1] * (100 / weights.sum())
