"""From the equally likely doses of single points to their statistics."""

from functools import cache
from typing import NamedTuple

import numpy as np

from doseconfidence.numerics.compute import borrowing
from doseconfidence.numerics.simd import larger, load, smaller, store
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import Array
from doseconfidence.uncertainty.kernels import OFFSET_COUNT

_BATCH = 16
_AFTER_ALL_GY = np.float32(1e30)


class Statistics(NamedTuple):
    """Each with points along its last axis. Unknown dose counts as 0, and what was not asked for has no rows."""

    nominal_gy: Array
    nominal_coverage: Array
    coverage: Array
    mean_gy: Array
    std_gy: Array
    nominal_missing_gy: Array
    missing_gy: Array
    """The most that unknown dose may add, to the nominal dose and within the radius."""
    quantiles_gy: Array
    """The lower bound, the upper bound, and then the settings' quantiles."""
    probabilities: Array
    extremes_gy: Array
    waived: Array
    """One row: 1 where nothing in reach is admissible under the in/out rule."""

    @classmethod
    def zeros(cls, count: int, settings: PropagationSettings) -> "Statistics":
        rows = 2 + len(settings.quantiles), len(settings.thresholds_gy), 2 * settings.extremes, bool(settings.confined)
        shapes = [(count,)] * 7 + [(int(each), count) for each in rows]
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))

    @property
    def is_reached(self) -> Array:
        """By any known dose."""
        return (self.coverage > 0) | (self.mean_gy > 0)

    def at(self, points: Array) -> "Statistics":
        return Statistics(*(each.take(points, -1) for each in self))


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


class Queue(NamedTuple):
    """One thread's points that wait to be sorted, sixteen at a time."""

    batch: Array
    points: Array
    counts: Array
    waiting: Array
    """How many there are, as its one element."""
    network: Array
    proportions: Array
    thresholds_gy: Array

    @classmethod
    def of(cls, settings: PropagationSettings) -> "Queue":
        # A row that straddled two cache lines would halve the speed of sorting.
        memory = np.zeros((OFFSET_COUNT + 1) * _BATCH, np.float32)
        batch = memory[-memory.ctypes.data % 64 // 4 :][: OFFSET_COUNT * _BATCH].reshape(OFFSET_COUNT, _BATCH)
        points, counts, waiting = (np.zeros(size, np.int64) for size in (_BATCH, _BATCH, 1))
        proportions = np.array([*settings.tails, *settings.quantiles])
        return cls(
            batch, points, counts, waiting, _sorting_network(), proportions, np.array(settings.thresholds_gy, "f4")
        )


@borrowing
def flush(queue: Queue, found: Statistics) -> None:
    """Sort the waiting points' samples at once, one a lane, without a branch; then read off the quantiles."""
    batch, points, counts, waiting, network, proportions, _ = queue
    for n in range(len(network)):
        low, high = network[n, 0], network[n, 1]
        first, second = load(batch, low, _BATCH), load(batch, high, _BATCH)
        store(batch, low, smaller(first, second))
        store(batch, high, larger(first, second))
    for slot in range(waiting[0]):
        for row in range(len(proportions)):
            rank = min(max(proportions[row] * counts[slot] - 0.5, 0.0), counts[slot] - 1.0)
            below, above = batch[int(rank), slot], batch[min(int(rank) + 1, counts[slot] - 1), slot]
            found.quantiles_gy[row, points[slot]] = below + (above - below) * (rank - int(rank))
    waiting[0] = 0


@borrowing
def record_certain(gy: float, point: int, thresholds_gy: Array, found: Statistics) -> None:
    found.mean_gy[point] = gy
    for row in range(len(found.quantiles_gy)):
        found.quantiles_gy[row, point] = gy
    for row in range(len(thresholds_gy)):
        found.probabilities[row, point] = gy >= thresholds_gy[row]


@borrowing
def record(gy: Array, count: int, point: int, queue: Queue, found: Statistics) -> None:
    """Of the first `count` samples. The caller must `flush` a queue that is full, and at the end."""
    first, summed, squares = gy[0], np.float32(0), np.float32(0)
    for n in range(count):
        change = gy[n] - first  # keeps float32 exact on a plateau
        summed += change
        squares += change * change
    mean_change = float(summed) / count
    found.mean_gy[point] = max(first + mean_change, 0.0)
    found.std_gy[point] = np.sqrt(max(float(squares) / count - mean_change**2, 0.0))
    for row in range(len(queue.thresholds_gy)):
        threshold_gy, reached = queue.thresholds_gy[row], np.float32(0)
        for n in range(count):
            reached += np.float32(gy[n] >= threshold_gy)
        found.probabilities[row, point] = reached / np.float32(count)
    slot = np.uint64(queue.waiting[0])
    for n in range(OFFSET_COUNT):
        queue.batch[n, slot] = gy[n] if n < count else _AFTER_ALL_GY
    queue.points[slot], queue.counts[slot] = point, count
    queue.waiting[0] += 1


@borrowing
def is_full(queue: Queue) -> bool:
    return bool(queue.waiting[0] == _BATCH)
