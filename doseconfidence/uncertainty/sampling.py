"""The equally likely doses of one point."""

from typing import NamedTuple

import numpy as np

from doseconfidence.numerics.compute import borrowing
from doseconfidence.space import Array
from doseconfidence.uncertainty.ball import (
    PackedDose,
    Scratch,
    Triple,
    grid_clearance,
    is_irradiated,
    read_coverage,
    read_gy,
    scratch_for,
)
from doseconfidence.uncertainty.confinement import Confinement, confine
from doseconfidence.uncertainty.kernels import OFFSET_COUNT

_PROBE_LENGTH = 0.6
# The turn is singular for one direction. On these askew axes, no dose laid out along L, P or S meets it.
_PROBE_AXES = np.linalg.qr(np.array([[0.9, 0.31, -0.43], [-0.27, 0.83, 0.37], [0.47, -0.21, 0.79]]))[0]


class Pattern(NamedTuple):
    """Where a ball of 1 mm is read. All but `kernel_offsets` are in the dose's voxels, with (i, j, k) along rows."""

    kernel_offsets: Array
    axes: Array
    probes: Array
    spares: Array
    reach: Array

    @classmethod
    def of(cls, offsets: Array, spares: Array, voxels_per_mm: Array) -> "Pattern":
        axes = voxels_per_mm @ _PROBE_AXES
        offsets, probes, spares = (
            np.ascontiguousarray(each, np.float32)
            for each in (offsets.T, _PROBE_LENGTH * np.hstack([axes, -axes]), voxels_per_mm @ spares.T)
        )
        return cls(offsets, axes, probes, spares, np.linalg.norm(voxels_per_mm, axis=1))


class Samples(NamedTuple):
    gy: Array
    coverage: Array
    """Filled only for a ball that is not wholly known."""
    offsets: Array
    probed_gy: Array
    scratch: Scratch
    slope: Array
    """For the caller's use."""


def empty_samples() -> Samples:
    gy, coverage = np.zeros(OFFSET_COUNT, np.float32), np.empty(OFFSET_COUNT, np.float32)
    offsets, probed_gy = np.empty((3, OFFSET_COUNT), np.float32), np.empty(6, np.float32)
    return Samples(gy, coverage, offsets, probed_gy, scratch_for(OFFSET_COUNT), np.zeros(3, np.float32))


@borrowing
def survey(dose: PackedDose, reach_per_mm: Array, centre: Triple, radius_mm: float) -> tuple[bool, bool, bool]:
    """Whether the ball is wholly known, wholly off the grid, and anywhere irradiated."""
    reach = radius_mm * reach_per_mm[0], radius_mm * reach_per_mm[1], radius_mm * reach_per_mm[2]
    known, off_grid = grid_clearance(dose, centre, reach)
    return known, off_grid, not off_grid and is_irradiated(dose, centre, reach)


@borrowing
def _turn_to_slope(slope: Array, axes: Array, kernel_offsets: Array, offsets: Array) -> None:
    """Turn the offsets' third axis to the dose's slope, which makes a ramp exact in any direction.

    The best fixed set of 256 that we could fit misses some directions' probabilities by 0.03.
    """
    x, y, z = np.float64(slope[0]), np.float64(slope[1]), np.float64(slope[2])
    scale = 1 / np.sqrt(1e-30 + x * x + y * y + z * z)
    x, y, z = x * scale, y * scale, z * scale
    bend = 1 / max(1 + z, 1e-12)
    for axis in range(3):
        a, b, c = axes[axis, 0], axes[axis, 1], axes[axis, 2]
        tilt = (a * x + b * y) * bend + c
        first, second, third = np.float32(a - x * tilt), np.float32(b - y * tilt), np.float32(a * x + b * y + c * z)
        for n in range(offsets.shape[1]):
            offsets[axis, n] = (
                first * kernel_offsets[0, n] + second * kernel_offsets[1, n] + third * kernel_offsets[2, n]
            )


@borrowing
def sample_ball(
    dose: PackedDose,
    rule: Confinement,
    pattern: Pattern,
    centre: Triple,
    radius_mm: float,
    membership: int,
    known: bool,
    irradiated: bool,
    slope: Array,
    samples: Samples,
) -> tuple[float, bool]:
    """Fill `samples`. Returns their mean coverage, and whether the in/out rule had to be waived.

    A `slope` of 0 is replaced by this dose's, which the other fractions of a sum must then share.
    """
    gy, coverage, offsets, probed_gy, scratch, _ = samples
    if slope[0] == slope[1] == slope[2] == 0:
        slope[2] = 1e-12
        if irradiated:
            read_gy(dose, centre, radius_mm, pattern.probes, scratch, probed_gy)
            slope[0], slope[1] = probed_gy[0] - probed_gy[3], probed_gy[1] - probed_gy[4]
            # Biased, so that rounding cannot steer a flat dose.
            slope[2] += probed_gy[2] - probed_gy[5] + 1e-5 * (probed_gy[2] + probed_gy[5])
    _turn_to_slope(slope, pattern.axes, pattern.kernel_offsets, offsets)
    is_waived = rule.memberships.size > 0 and not confine(
        rule, membership, centre, radius_mm, offsets, pattern.spares, 0
    )
    if irradiated:
        read_gy(dose, centre, radius_mm, offsets, scratch, gy)
    else:
        gy[:] = 0
    if known:
        return 1.0, is_waived
    read_coverage(dose, centre, radius_mm, offsets, coverage)
    proportion = np.float32(0)
    for n in range(OFFSET_COUNT):
        proportion += coverage[n] * np.float32(1 / OFFSET_COUNT)
    return min(float(proportion), 1.0), is_waived
