"""The samples of a sum at some points, added up one course at a time.

Each is kept as its difference from the nominal sum, in 16-bit steps: half the memory, and exact on a plateau.
"""

from typing import NamedTuple

import numpy as np

from doseconfidence.numerics.compute import borrowing
from doseconfidence.space import Array
from doseconfidence.uncertainty.ball import PackedDose
from doseconfidence.uncertainty.confinement import Confinement
from doseconfidence.uncertainty.kernels import OFFSET_COUNT
from doseconfidence.uncertainty.model import Balls
from doseconfidence.uncertainty.sampling import Pattern, Samples, sample_ball, survey
from doseconfidence.uncertainty.statistics import Queue, Statistics, flush, is_full, record, record_certain

# This leaves room for the rounding of the most courses that a sum may have.
_STEPS_TO_TOP = 32_000
_UNKNOWN = np.int16(-32_768)


class SampleSums(NamedTuple):
    steps: Array
    """(points, couplings, samples). A second coupling takes each course's samples in an order of its own."""
    step_gy: float
    slopes: Array

    @classmethod
    def of(cls, count: int, couplings: int, top_gy: float) -> "SampleSums":
        steps = np.zeros((count, couplings, OFFSET_COUNT), np.int16)
        return cls(steps, max(top_gy, 1e-6) / _STEPS_TO_TOP, np.zeros((count, 3), np.float32))


@borrowing
def survey_course(dose: PackedDose, pattern: Pattern, balls: Balls, coverage: Array, needs_samples: Array) -> None:
    """Lower `coverage` where no sample is needed to know it, and mark the points whose sum this course makes vary."""
    for n in range(len(balls.centres)):
        radius_mm = balls.radii_mm[n]
        if radius_mm <= 0:
            coverage[n] = min(coverage[n], balls.nominal_coverage[n] * (radius_mm == 0))
            continue
        centre = balls.centres[n, 0], balls.centres[n, 1], balls.centres[n, 2]
        known, off_grid, irradiated = survey(dose, pattern.reach, centre, radius_mm)
        if off_grid:
            coverage[n] = 0
        elif irradiated or not known:
            needs_samples[n] = True


@borrowing
def record_nominal(points: Array, thresholds_gy: Array, found: Statistics) -> None:
    for point in points:
        record_certain(found.nominal_gy[point], point, thresholds_gy, found)


@borrowing
def add_course(
    dose: PackedDose,
    rule: Confinement,
    pattern: Pattern,
    balls: Balls,
    factors: tuple[Array, Array],
    order: Array,
    samples: Samples,
    added: Array,
    sums: SampleSums,
    found: Statistics,
    start: int,
) -> None:
    """`balls` are those of `sums` from `start` on, and `added` is room for one point's steps.

    `found.coverage` becomes that of the samples which are known.
    """
    gy, coverage, steps = samples.gy, samples.coverage, sums.steps
    for n in range(len(balls.centres)):
        point, radius_mm = start + n, balls.radii_mm[n]
        if radius_mm <= 0:
            continue
        centre = balls.centres[n, 0], balls.centres[n, 1], balls.centres[n, 2]
        known, _, irradiated = survey(dose, pattern.reach, centre, radius_mm)
        if found.coverage[point] == 0 or (known and not irradiated):
            continue
        slope = sums.slopes[point]
        proportion, is_waived = sample_ball(
            dose, rule, pattern, centre, radius_mm, balls.memberships[n], known, irradiated, slope, samples
        )
        if is_waived and irradiated:
            found.waived[0, point] = 1
        nominal_gy = balls.nominal_gy[n]
        linear, quadratic = np.float32(factors[0][n] / sums.step_gy), np.float32(factors[1][n] / sums.step_gy)
        for each in range(OFFSET_COUNT):
            added[0, each] = np.int32(np.rint((gy[each] - nominal_gy) * (linear + quadratic * (gy[each] + nominal_gy))))
        if not known:
            count = 0
            for each in range(OFFSET_COUNT):
                count += coverage[each] > 0
                added[0, each] = added[0, each] if coverage[each] > 0 else _UNKNOWN
            found.coverage[point] = min(found.coverage[point], proportion * OFFSET_COUNT / max(count, 1))
        if steps.shape[1] > 1:
            for each in range(OFFSET_COUNT):
                added[1, each] = added[0, order[each]]
        for coupling in range(steps.shape[1]):
            for each in range(OFFSET_COUNT):
                before, more = steps[point, coupling, each], added[coupling, each]
                steps[point, coupling, each] = _UNKNOWN if min(before, more) == _UNKNOWN else np.int16(before + more)


@borrowing
def _widest_coupling(steps: Array, point: int) -> tuple[int, float]:
    """Going by the known samples; and their proportion in the first, where the unknown ones of all courses coincide."""
    widest, largest, proportion = 0, -1.0, 0.0
    for coupling in range(steps.shape[1]):
        count, summed, squares = np.float32(0), np.float32(0), np.float32(0)
        for each in range(OFFSET_COUNT):
            is_known = np.float32(steps[point, coupling, each] != _UNKNOWN)
            value = np.float32(steps[point, coupling, each]) * is_known
            count, summed, squares = count + is_known, summed + value, squares + value * value
        proportion = proportion if coupling else float(count) / OFFSET_COUNT
        if count:
            variance = float(squares) / float(count) - (float(summed) / float(count)) ** 2
            if variance > largest * 1.001:
                widest, largest = coupling, variance
    return widest, proportion


@borrowing
def summarise(sums: SampleSums, start: int, stop: int, gy: Array, queue: Queue, found: Statistics) -> None:
    """`found.nominal_gy` must still hold the sum of whatever is known."""
    for point in range(start, stop):
        nominal_gy = found.nominal_gy[point]
        if found.coverage[point] == 0:
            continue
        (coupling, proportion), count = _widest_coupling(sums.steps, point), 0
        for each in range(OFFSET_COUNT):
            steps = sums.steps[point, coupling, each]
            gy[count] = max(nominal_gy + np.float32(steps) * np.float32(sums.step_gy), np.float32(0))
            count += steps != _UNKNOWN
        found.coverage[point] *= proportion
        if proportion and count:
            record(gy, count, point, queue, found)
            if is_full(queue):
                flush(queue, found)
    flush(queue, found)
