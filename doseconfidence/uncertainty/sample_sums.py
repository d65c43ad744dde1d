"""The samples of a sum at some points, added up one course at a time.

Each is kept as its difference from the sum at the centres of the balls, in 16-bit steps:
half the memory, and exact on a plateau.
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
_LEAST_SPAN_GY, _SPAN_PER_GY = 1000.0, 30.0
"""Steps that spanned an implant's peaks would be too coarse for all other points."""


class SampleSums(NamedTuple):
    steps: Array
    """(points, couplings, samples). A second coupling takes each course's samples in an order of its own."""
    step_gy: Array
    slopes: Array

    @classmethod
    def of(cls, central_gy: Array, couplings: int, top_gy: float) -> "SampleSums":
        steps = np.zeros((len(central_gy), couplings, OFFSET_COUNT), np.int16)
        span_gy = np.minimum(np.maximum(_SPAN_PER_GY * central_gy, _LEAST_SPAN_GY), max(top_gy, 1e-6))
        return cls(steps, (span_gy / _STEPS_TO_TOP).astype(np.float32), np.zeros((len(central_gy), 3), np.float32))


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
        if balls.nominal_coverage[n] == 0:
            coverage[n] = 0
        if not off_grid and (irradiated or not known):
            needs_samples[n] = True


@borrowing
def record_central(points: Array, thresholds_gy: Array, found: Statistics) -> None:
    for point in points:
        record_certain(found.mean_gy[point], point, thresholds_gy, found)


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

    Around a centre in known dose, unknown samples take the nearest known dose. Around any other they add nothing.
    """
    gy, coverage, steps = samples.gy, samples.coverage, sums.steps
    for n in range(len(balls.centres)):
        point, radius_mm = start + n, balls.radii_mm[n]
        if radius_mm <= 0:
            continue
        centre = balls.centres[n, 0], balls.centres[n, 1], balls.centres[n, 2]
        known, off_grid, irradiated = survey(dose, pattern.reach, centre, radius_mm)
        if off_grid or (known and not irradiated):
            continue
        slope = sums.slopes[point]
        proportion, is_waived = sample_ball(
            dose, rule, pattern, centre, radius_mm, balls.memberships[n], known, irradiated, slope, samples
        )
        if is_waived and irradiated:
            found.waived[0, point] = 1
        found.coverage[point] = min(found.coverage[point], proportion)
        if not known and balls.nominal_coverage[n] == 0:
            for each in range(OFFSET_COUNT):
                gy[each] *= coverage[each] > 0
        nominal_gy, step_gy, most = balls.nominal_gy[n], sums.step_gy[point], np.float32(_STEPS_TO_TOP)
        linear, quadratic = np.float32(factors[0][n] / step_gy), np.float32(factors[1][n] / step_gy)
        for each in range(OFFSET_COUNT):
            change = (gy[each] - nominal_gy) * (linear + quadratic * (gy[each] + nominal_gy))
            added[0, each] = np.int32(np.rint(min(change, most)))
        if steps.shape[1] > 1:
            for each in range(OFFSET_COUNT):
                added[1, each] = added[0, order[each]]
        for coupling in range(steps.shape[1]):
            for each in range(OFFSET_COUNT):
                total = np.int32(steps[point, coupling, each]) + np.int32(added[coupling, each])
                steps[point, coupling, each] = np.int16(min(total, np.int32(32_767)))


@borrowing
def _widest_coupling(steps: Array, point: int) -> int:
    widest, largest = 0, -1.0
    for coupling in range(steps.shape[1]):
        summed, squares = np.float32(0), np.float32(0)
        for each in range(OFFSET_COUNT):
            value = np.float32(steps[point, coupling, each])
            summed, squares = summed + value, squares + value * value
        variance = float(squares) / OFFSET_COUNT - (float(summed) / OFFSET_COUNT) ** 2
        if variance > largest * 1.001:
            widest, largest = coupling, variance
    return widest


@borrowing
def summarise(sums: SampleSums, start: int, stop: int, gy: Array, queue: Queue, found: Statistics) -> None:
    """`found.mean_gy` must hold the sums at the centres."""
    for point in range(start, stop):
        central_gy, step_gy, coupling = found.mean_gy[point], sums.step_gy[point], _widest_coupling(sums.steps, point)
        for each in range(OFFSET_COUNT):
            gy[each] = max(central_gy + np.float32(sums.steps[point, coupling, each]) * step_gy, np.float32(0))
        record(gy, OFFSET_COUNT, point, queue, found)
        if is_full(queue):
            flush(queue, found)
    flush(queue, found)
