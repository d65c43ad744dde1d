"""The distribution of the propagated dose at single points."""

from collections.abc import Callable
from functools import cache

import numpy as np

from doseconfidence.compute import in_blocks, vectorised
from doseconfidence.lanes import larger, load, smaller, store
from doseconfidence.progress import Progress, silent
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import Array
from doseconfidence.uncertainty.ball import (
    PackedDose,
    grid_clearance,
    is_irradiated,
    read_coverage,
    read_gy,
    scratch_for,
)
from doseconfidence.uncertainty.kernels import OFFSET_COUNT
from doseconfidence.uncertainty.model import ErrorModel

# The rows of a table of statistics. One probability for each threshold follows them. Unknown values are 0.
NOMINAL, NOMINAL_COVERAGE, COVERAGE, MEAN, STD, LOWER, UPPER, PROBABILITIES = range(8)

_BATCH = 16
_PROBE_LENGTH = 0.6
# The turn is singular for one direction. On these askew axes, no dose laid out along L, P or S meets it.
_PROBE_AXES = np.linalg.qr(np.array([[0.9, 0.31, -0.43], [-0.27, 0.83, 0.37], [0.47, -0.21, 0.79]]))[0]
_AFTER_ALL_GY = np.float32(1e30)


@cache
def _sorting_network() -> Array:
    """Batcher's odd-even merge sort, as pairs of offsets into a (samples, batch) array."""
    pairs = []
    for merged in 1 << np.arange(OFFSET_COUNT.bit_length() - 1):
        for gap in merged >> np.arange(int(merged).bit_length()):
            low = np.arange(gap % merged, OFFSET_COUNT - gap)
            low = low[((low - gap % merged) // gap % 2 == 0) & (low // (2 * merged) == (low + gap) // (2 * merged))]
            pairs.append(np.column_stack([low, low + gap]))
    return (np.concatenate(pairs) * _BATCH).astype(np.uint16)


@vectorised
def _bounds(batch: Array, points: Array, counts: Array, network: Array, tails: Array, table: Array) -> None:
    """Sort sixteen points' samples at once, one a lane, without a branch; then read off the quantiles."""
    for n in range(len(network)):
        low, high = network[n, 0], network[n, 1]
        first, second = load(batch, low, _BATCH), load(batch, high, _BATCH)
        store(batch, low, smaller(first, second))
        store(batch, high, larger(first, second))
    for slot in range(len(points)):
        for tail in range(2):
            rank = min(max(tails[tail] * counts[slot] - 0.5, 0.0), counts[slot] - 1.0)
            below, above = batch[int(rank), slot], batch[min(int(rank) + 1, counts[slot] - 1), slot]
            table[LOWER + tail, points[slot]] = below + (above - below) * (rank - int(rank))


@vectorised
def _moments_and_probabilities(gy: Array, thresholds_gy: Array, table: Array, point: int) -> None:
    first, summed, squares = gy[0], np.float32(0), np.float32(0)
    for n in range(len(gy)):
        change = gy[n] - first  # keeps float32 exact on a plateau
        summed += change
        squares += change * change
    mean_change = float(summed) / len(gy)
    table[MEAN, point] = max(first + mean_change, 0.0)
    table[STD, point] = np.sqrt(max(float(squares) / len(gy) - mean_change**2, 0.0))
    for row in range(len(thresholds_gy)):
        threshold_gy, reached = thresholds_gy[row], np.float32(0)
        for n in range(len(gy)):
            reached += np.float32(gy[n] >= threshold_gy)
        table[PROBABILITIES + row, point] = reached / np.float32(len(gy))


@vectorised
def _turn_to_slope(probed_gy: Array, axes: Array, kernel_offsets: Array, offsets: Array) -> None:
    """Turn the offsets' third axis to the dose's slope, which makes a ramp exact in any direction.

    The best fixed set of 256 that we could fit misses some directions' probabilities by 0.03.
    """
    x, y, z = probed_gy[0] - probed_gy[3], probed_gy[1] - probed_gy[4], probed_gy[2] - probed_gy[5]
    z += 1e-5 * (probed_gy[2] + probed_gy[5]) + 1e-12  # so that rounding cannot steer a flat dose
    scale = 1 / np.sqrt(1e-30 + np.float64(x) ** 2 + np.float64(y) ** 2 + z**2)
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


@vectorised
def _fill(
    dose: PackedDose,
    centres: Array,
    radii_mm: Array,
    axes: Array,
    kernel_offsets: Array,
    reach_per_mm: Array,
    network: Array,
    tails: Array,
    thresholds_gy: Array,
    table: Array,
) -> None:
    gy, coverage = np.zeros(OFFSET_COUNT, np.float32), np.empty(OFFSET_COUNT, np.float32)
    scratch, batch = scratch_for(OFFSET_COUNT), _aligned_batch()
    probes, probed_gy = np.empty((3, 6), np.float32), np.empty(6, np.float32)
    offsets, unturned = np.empty_like(kernel_offsets), np.empty_like(kernel_offsets)
    for axis in range(3):
        for n in range(6):
            probes[axis, n] = axes[axis, n % 3] * (_PROBE_LENGTH if n < 3 else -_PROBE_LENGTH)
    _turn_to_slope(gy, axes, kernel_offsets, unturned)
    points, counts, waiting = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int64), 0
    for point in range(len(centres)):
        radius_mm = radii_mm[point]
        if radius_mm == 0:
            table[COVERAGE, point], gy[0] = table[NOMINAL_COVERAGE, point], table[NOMINAL, point]
            table[LOWER, point] = table[UPPER, point] = gy[0]
            _moments_and_probabilities(gy[:1], thresholds_gy, table, point)
        if radius_mm <= 0:
            continue
        centre = centres[point, 0], centres[point, 1], centres[point, 2]
        reach = radius_mm * reach_per_mm[0], radius_mm * reach_per_mm[1], radius_mm * reach_per_mm[2]
        known, off_grid = grid_clearance(dose, centre, reach)
        if off_grid:
            continue
        irradiated, share = is_irradiated(dose, centre, reach), np.float32(1)
        if irradiated:
            read_gy(dose, centre, radius_mm, probes, scratch, probed_gy)
            _turn_to_slope(probed_gy, axes, kernel_offsets, offsets)
        if not known:
            read_coverage(dose, centre, radius_mm, offsets if irradiated else unturned, coverage)
            share = np.float32(0)
            for n in range(OFFSET_COUNT):
                share += coverage[n] * np.float32(1 / OFFSET_COUNT)
        table[COVERAGE, point] = min(share, np.float32(1))
        if share == 0 or not irradiated:
            continue
        read_gy(dose, centre, radius_mm, offsets, scratch, gy)
        count = OFFSET_COUNT
        if share < 1:
            count = 0
            for n in range(OFFSET_COUNT):
                gy[count] = gy[n]
                count += coverage[n] > 0
            gy[count:] = _AFTER_ALL_GY
        _moments_and_probabilities(gy[:count], thresholds_gy, table, point)
        for n in range(OFFSET_COUNT):
            batch[n, np.uint64(waiting)] = gy[n]
        points[waiting], counts[waiting] = point, count
        waiting += 1
        if waiting == _BATCH:
            _bounds(batch, points, counts, network, tails, table)
            waiting = 0
    _bounds(batch, points[:waiting], counts, network, tails, table)


@vectorised
def _aligned_batch() -> Array:
    """A row that straddled two cache lines would halve the speed of sorting."""
    memory = np.zeros((OFFSET_COUNT + 1) * _BATCH, np.float32)
    first = (64 - np.int64(memory.ctypes.data) % 64) % 64 // 4
    return memory[first : first + OFFSET_COUNT * _BATCH].reshape(OFFSET_COUNT, _BATCH)


def point_statistics(
    model: ErrorModel,
    settings: PropagationSettings,
    points_mm: Callable[[int, int], Array],
    count: int,
    progress: Progress = silent,
) -> Array:
    """The table of statistics, one column a point. `points_mm(start, stop)` gives a run of the points."""
    thresholds_gy, tails = np.array(settings.thresholds_gy, np.float32), np.array(settings.tails)
    axes, offsets = model.voxels_per_mm @ _PROBE_AXES, np.ascontiguousarray(model.kernel.offsets.T)
    constants = axes, offsets, model.reach_per_mm, _sorting_network(), tails, thresholds_gy
    table = np.empty((PROBABILITIES + len(thresholds_gy), count), np.float32)

    def fill(start: int, stop: int) -> None:
        balls = model.balls_at(points_mm(start, stop))
        block = np.zeros((len(table), stop - start), np.float32)
        block[NOMINAL], block[NOMINAL_COVERAGE] = np.fmax(balls.nominal_gy, 0), balls.nominal_coverage
        _fill(model.packed, balls.centres, balls.radii_mm, *constants, block)
        table[:, start:stop] = block

    in_blocks(fill, count, 1 << 15, progress, "Propagating dose")
    return table
