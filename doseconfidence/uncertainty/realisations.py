"""Whole error fields, for whatever spans voxels. Each is smooth in space and has the kernel's distribution everywhere.

White noise on a lattice, under a cubic B-spline and scaled to unit variance, is a Gaussian vector at every point. Its
direction is kept and its length is mapped to the kernel's (a Gaussian copula).
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import special

from doseconfidence.numerics.compute import in_blocks, vectorised
from doseconfidence.numerics.simd import load, store
from doseconfidence.settings import PropagationSettings
from doseconfidence.settings.limits import REALISATIONS
from doseconfidence.space import Array, Grid
from doseconfidence.space.interpolation import cubic_weights
from doseconfidence.uncertainty.ball import PackedDose, grid_clearance, read_coverage, read_gy, scratch_for
from doseconfidence.uncertainty.confinement import Confinement, confine
from doseconfidence.uncertainty.kernels import Kernel
from doseconfidence.uncertainty.model import Balls, ErrorModel
from doseconfidence.uncertainty.points import ReferencePoints
from doseconfidence.uncertainty.sampling import Pattern

UNKNOWN_GY = -1.0
"""A realised dose of which part is unknown is this, less the part that is known."""

_PAIRS = 16
"""Fields drawn at a time, one a SIMD lane. Each is used as drawn and negated."""
BATCH = 2 * _PAIRS
# The spline's autocorrelation is close to a Gaussian with this standard deviation, in knot spacings.
_CORRELATION_PER_KNOT = 0.83
_SPLINE_VARIANCE = 0.11
"""Of white noise under the spline, on average. A constant passes it whole."""
_TABLE_STEPS_PER_UNIT = 128
_GAUSSIAN_LENGTHS = (np.arange(7 * _TABLE_STEPS_PER_UNIT) + 0.5) / _TABLE_STEPS_PER_UNIT


@vectorised
def _gaussian_vectors(noise: Array, knot_index: Array, weights: Array, vectors: Array) -> None:
    depth, rows, columns, _, _ = noise.shape
    i0 = cubic_weights(knot_index[0], columns, weights[0])
    j0 = cubic_weights(knot_index[1], rows, weights[1])
    k0 = cubic_weights(knot_index[2], depth, weights[2])
    variance = 1.0
    for axis in range(3):
        variance *= weights[axis, 0] ** 2 + weights[axis, 1] ** 2 + weights[axis, 2] ** 2 + weights[axis, 3] ** 2
    x = y = z = load(noise, 0, _PAIRS) * 0
    for k in range(4):
        for j in range(4):
            row, row_weight = (((k0 + k) * rows + j0 + j) * columns + i0) * 3 * _PAIRS, weights[2, k] * weights[1, j]
            for i in range(4):
                at, weight = row + i * 3 * _PAIRS, row_weight * weights[0, i]
                x = x + load(noise, at, _PAIRS) * weight
                y = y + load(noise, at + _PAIRS, _PAIRS) * weight
                z = z + load(noise, at + 2 * _PAIRS, _PAIRS) * weight
    scale = 1 / np.sqrt(variance)
    store(vectors, 0, x * scale)
    store(vectors, _PAIRS, y * scale)
    store(vectors, 2 * _PAIRS, z * scale)


@vectorised
def _into_ball(vectors: Array, shrinkage: Array, voxels_per_mm: Array, offsets: Array) -> None:
    pairs = vectors.shape[1]
    for n in range(pairs):
        length = np.sqrt(vectors[0, n] * vectors[0, n] + vectors[1, n] * vectors[1, n] + vectors[2, n] * vectors[2, n])
        offsets[0, n] = shrinkage[
            np.uint32(min(length * np.float32(_TABLE_STEPS_PER_UNIT), np.float32(len(shrinkage) - 1)))
        ]
    for axis in (2, 1, 0):  # row 0 holds the factors until last
        along_x, along_y, along_z = voxels_per_mm[axis, 0], voxels_per_mm[axis, 1], voxels_per_mm[axis, 2]
        for n in range(pairs):
            offset = offsets[0, n] * (along_x * vectors[0, n] + along_y * vectors[1, n] + along_z * vectors[2, n])
            offsets[axis, n], offsets[axis, n + pairs] = offset, -offset


@vectorised
def _draw(
    start: int,
    stop: int,
    dose: PackedDose,
    rule: Confinement,
    pattern: Pattern,
    balls: Balls,
    knot_indices: Array,
    noise: Array,
    shrinkage: Array,
    voxels_per_mm: Array,
    first_spare: int,
    drawn_gy: Array,
) -> None:
    count, centres, reach_per_mm = len(drawn_gy), balls.centres, pattern.reach
    weights, vectors = np.empty((3, 4), np.float32), np.empty((3, _PAIRS), np.float32)
    offsets, gy, coverage = np.empty((3, count), np.float32), np.empty(count, np.float32), np.empty(count, np.float32)
    scratch = scratch_for(count)
    for point in range(start, stop):
        radius_mm = balls.radii_mm[point]
        if radius_mm <= 0:
            continue
        centre = centres[point, 0], centres[point, 1], centres[point, 2]
        reach = radius_mm * reach_per_mm[0], radius_mm * reach_per_mm[1], radius_mm * reach_per_mm[2]
        _gaussian_vectors(noise, knot_indices[point], weights, vectors)
        _into_ball(vectors, shrinkage, voxels_per_mm, offsets)
        if rule.memberships.size:
            confine(rule, balls.memberships[point], centre, radius_mm, offsets, pattern.spares, first_spare)
        read_gy(dose, centre, radius_mm, offsets, scratch, gy)
        if not grid_clearance(dose, centre, reach)[0]:
            read_coverage(dose, centre, radius_mm, offsets, coverage)
            for n in range(count):
                gy[n] = gy[n] if coverage[n] == 1 else UNKNOWN_GY
        for n in range(count):
            drawn_gy[n, np.uint64(point)] = gy[n]


def _lattice_around(points_mm: Array, spacing_mm: float) -> Grid:
    """Along L, P and S and centred on the points, so that how their grid was stored makes no difference."""
    low_mm, high_mm = points_mm.min(0), points_mm.max(0)
    size = np.floor((high_mm - low_mm) / spacing_mm + 1e-3).astype(int) + 4
    return Grid.of(tuple(size[::-1]), spacing_mm, (low_mm + high_mm - (size - 1) * spacing_mm) / 2)


@cache
def _sizes_and_shrinkage(kernel: Kernel) -> tuple[Array, Array]:
    """The size of each field of each batch, and what then takes each of `_GAUSSIAN_LENGTHS` to the kernel's length."""
    count = REALISATIONS // 2
    sizes = np.exp(kernel.scale_spread * (special.ndtri((np.arange(count) + 0.5) / count) - 1))  # to fit the table
    proportions = special.gammainc(1.5, (_GAUSSIAN_LENGTHS[:, None] / sizes) ** 2 / 2).mean(1)
    shrinkage = kernel.length_holding(proportions) / _GAUSSIAN_LENGTHS
    return sizes.reshape(_PAIRS, -1).T.astype(np.float32), shrinkage.astype(np.float32)


def _noise(generator: np.random.Generator, shape: tuple[int, ...], in_common: float) -> Array:
    noise = generator.standard_normal(shape, np.float32)
    if in_common:
        noise *= np.sqrt(1 - in_common)
        noise += np.sqrt(in_common * _SPLINE_VARIANCE) * generator.standard_normal(shape[3:])
    return noise


def realised_doses(
    model: ErrorModel,
    settings: PropagationSettings,
    places: ReferencePoints,
    batches: range = range(REALISATIONS // BATCH),
    shared: float = 1,
    course: int = 0,
) -> Iterator[Array]:
    """Batches shaped (realisations, points), with `UNKNOWN_GY` where unknown. Each overwrites the one before.

    The noise of different courses has the proportion `shared` of its variance in common.
    """
    balls = model.balls_at(places)
    is_partial = model.shortfall_of(balls).is_partial
    lattice = _lattice_around(places.points_mm, settings.correlation_length_mm / _CORRELATION_PER_KNOT)
    (sizes, shrinkage), in_common = _sizes_and_shrinkage(model.kernel), model.kernel.shared_proportion
    noise, drawn_gy = np.empty((*lattice.shape, 3, _PAIRS), np.float32), np.empty((BATCH, len(places)), np.float32)
    drawn_gy[:] = np.where((balls.radii_mm == 0) & (balls.nominal_coverage == 1), balls.nominal_gy, UNKNOWN_GY)
    fixed = model.packed, model.rule, model.pattern, balls, lattice.to_index(places.points_mm), noise, shrinkage
    for batch in batches:
        generator = np.random.default_rng([settings.seed, batch, 0])
        noise[:] = _noise(generator, noise.shape, in_common)
        if shared < 1:
            generator = np.random.default_rng([settings.seed, batch, course + 1])
            noise *= np.sqrt(shared)
            noise += np.sqrt(1 - shared) * _noise(generator, noise.shape, in_common)
        noise *= sizes[batch]
        own = model.voxels_per_mm, int(generator.integers(len(model.kernel.spares))), drawn_gy
        in_blocks(lambda start, stop, own=own: _draw(start, stop, *fixed, *own), len(places), 1 << 12)  # type: ignore[misc]
        yield np.where(is_partial & (drawn_gy >= 0), UNKNOWN_GY - drawn_gy, drawn_gy) if is_partial.any() else drawn_gy


def known_gy(realised_gy: Array) -> Array:
    return np.where(realised_gy < 0, np.float32(UNKNOWN_GY) - realised_gy, realised_gy)
