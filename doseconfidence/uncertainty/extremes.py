"""The least and the greatest dose within the radius, which samples miss.

Along a line of voxel centres the dose is piecewise linear, so the centres in the ball and the ends of those chords hold
every extreme that lies on such a line. A shrinking search from the best of them finds those between the lines.
"""

from typing import NamedTuple

import numpy as np

from doseconfidence.numerics.compute import borrowing
from doseconfidence.space import Array
from doseconfidence.uncertainty.ball import PackedDose, Triple, read_coverage, read_gy
from doseconfidence.uncertainty.confinement import Confinement, is_admissible
from doseconfidence.uncertainty.kernels import OFFSET_COUNT
from doseconfidence.uncertainty.model import Balls, ErrorModel
from doseconfidence.uncertainty.sampling import Pattern, Samples, empty_samples, sample_ball, survey

_ROUNDS = 8
_TRIALS = OFFSET_COUNT // _ROUNDS
_SHRINKAGE = 0.6


class _Ball(NamedTuple):
    centre: Triple
    radius_mm: float
    membership: int
    is_known: bool
    is_confined: bool


@borrowing
def _try(dose: PackedDose, rule: Confinement, ball: _Ball, samples: Samples, count: int, best: Array) -> None:
    """Read the first `count` offsets. `best` has a row for the least and the greatest: its offset, and ∓ its dose."""
    gy, coverage, offsets, _, scratch, _ = samples
    read_gy(dose, ball.centre, ball.radius_mm, offsets, scratch, gy[:count])
    if not ball.is_known:
        read_coverage(dose, ball.centre, ball.radius_mm, offsets, coverage[:count])
    for n in range(count):
        for end in range(2):
            if (
                (2 * end - 1) * gy[n] > best[end, 3]
                and (ball.is_known or coverage[n] > 0)
                and (
                    not ball.is_confined
                    or is_admissible(rule, ball.membership, ball.centre, ball.radius_mm, offsets, n)
                )
            ):
                best[end, 0], best[end, 1], best[end, 2] = offsets[0, n], offsets[1, n], offsets[2, n]
                best[end, 3] = (2 * end - 1) * gy[n]


@borrowing
def _try_lines(
    dose: PackedDose, rule: Confinement, ball: _Ball, reach: Array, metric: Array, samples: Samples, best: Array
) -> None:
    offsets, centre, radius, count = samples.offsets, ball.centre, ball.radius_mm, 0
    size = dose.corners.shape[2], dose.corners.shape[1], dose.corners.shape[0] - 1
    for a in range(3):
        b, c = (a + 1) % 3, (a + 2) % 3
        for at_c in range(
            max(int(centre[c] - radius * reach[c]), 0), min(int(centre[c] + radius * reach[c]) + 1, size[c])
        ):
            for at_b in range(
                max(int(centre[b] - radius * reach[b]), 0), min(int(centre[b] + radius * reach[b]) + 1, size[b])
            ):
                u, v = (at_b - centre[b]) / radius, (at_c - centre[c]) / radius
                middle = -(metric[a, b] * u + metric[a, c] * v) / metric[a, a]
                across = metric[b, b] * u * u + 2 * metric[b, c] * u * v + metric[c, c] * v * v
                half_squared = middle * middle + (1 - across) / metric[a, a]
                if half_squared < 0:
                    continue
                low, high = middle - np.sqrt(half_squared), middle + np.sqrt(half_squared)
                first = max(int(np.ceil(centre[a] + radius * low)), 0)
                centres = max(min(int(np.floor(centre[a] + radius * high)) + 1, size[a]) - first, 0) if a == 0 else 0
                for n in range(-2, centres):
                    if n >= 0 and -best[0, 3] <= dose.corners[at_c, at_b, first + n, 0] <= best[1, 3]:
                        continue
                    offsets[a, count] = low if n == -2 else high if n == -1 else (first + n - centre[a]) / radius
                    offsets[b, count], offsets[c, count] = u, v
                    count += 1
                    if count == OFFSET_COUNT:
                        _try(dose, rule, ball, samples, count, best)
                        count = 0
    _try(dose, rule, ball, samples, count, best)


@borrowing
def _step_around(best: Array, step: float, directions: Array, first: int, metric: Array, offsets: Array) -> None:
    """Trials around both extremes, pulled back into the ball."""
    for n in range(2 * _TRIALS):
        end, which = n // _TRIALS, first + n % _TRIALS
        x, y = best[end, 0] + step * directions[0, which], best[end, 1] + step * directions[1, which]
        z = best[end, 2] + step * directions[2, which]
        squared = metric[0, 0] * x * x + metric[1, 1] * y * y + metric[2, 2] * z * z
        scale = 1 / np.sqrt(max(squared + 2 * (metric[0, 1] * x * y + metric[0, 2] * x * z + metric[1, 2] * y * z), 1))
        offsets[0, n], offsets[1, n], offsets[2, n] = x * scale, y * scale, z * scale


@borrowing
def _search(
    dose: PackedDose,
    rule: Confinement,
    pattern: Pattern,
    balls: Balls,
    metric: Array,
    directions: Array,
    samples: Samples,
    best: Array,
    extremes_gy: Array,
) -> None:
    slope = samples.slope
    for point in range(len(balls.centres)):
        radius_mm, membership = balls.radii_mm[point], balls.memberships[point]
        if radius_mm <= 0:
            extremes_gy[:, point] = balls.nominal_gy[point] * (radius_mm == 0)
            continue
        centre = balls.centres[point, 0], balls.centres[point, 1], balls.centres[point, 2]
        known, _, irradiated = survey(dose, pattern.reach, centre, radius_mm)
        if not irradiated:
            continue
        slope[:], best[:] = 0, -1e30
        proportion, is_waived = sample_ball(
            dose, rule, pattern, centre, radius_mm, membership, known, True, slope, samples
        )
        if proportion == 0:
            continue
        ball = _Ball(centre, radius_mm, membership, known, rule.memberships.size > 0 and not is_waived)
        _try(dose, rule, ball, samples, OFFSET_COUNT, best)
        for n in range(OFFSET_COUNT):
            for axis in range(3):
                samples.offsets[axis, n] = directions[axis, n]
        _try(dose, rule, ball, samples, OFFSET_COUNT, best)
        _try_lines(dose, rule, ball, pattern.reach, metric, samples, best)
        for turn in range(_ROUNDS):
            _step_around(best, 0.25 * _SHRINKAGE**turn, directions, turn * _TRIALS, metric, samples.offsets)
            _try(dose, rule, ball, samples, 2 * _TRIALS, best)
        extremes_gy[0, point], extremes_gy[1, point] = max(-best[0, 3], 0), max(best[1, 3], 0)


def extremes_gy(model: ErrorModel, balls: Balls) -> Array:
    """(2, points), of the known and admissible part of each ball; 0 where there is none."""
    mm_per_voxel, offsets = model.dose.grid.index_to_lps[:3, :3], model.kernel.offsets
    directions = model.voxels_per_mm @ (offsets / np.linalg.norm(offsets, axis=1, keepdims=True)).T
    directions = np.ascontiguousarray(np.random.default_rng(0).permutation(directions, axis=1), np.float32)
    found_gy, best = np.zeros((2, len(balls.centres)), np.float32), np.empty((2, 4), np.float32)
    _search(
        model.packed,
        model.rule,
        model.pattern,
        balls,
        mm_per_voxel.T @ mm_per_voxel,
        directions,
        empty_samples(),
        best,
        found_gy,
    )
    return found_gy
