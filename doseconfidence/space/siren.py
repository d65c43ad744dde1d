"""A velocity field that a modulated SIREN decodes at any point, and the motion that it causes."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.numerics.compute import borrowing
from doseconfidence.numerics.simd import element, load, rounded, store
from doseconfidence.space.grid import Array, Grid, as_points, require_finite
from doseconfidence.space.interpolation import cubic_weights
from doseconfidence.space.transform import Transform

WIDTH = 32
OUTPUTS = 4
"""The velocity along i, j and k, and the logarithm of its precision."""
BOUND_KNOTS = 0.75
"""The SIREN adds at most this to the coarse velocity. Unbounded heads diverge."""
_LANES = 16
_TURNS = np.cos(np.linspace(0, np.pi / 2, 64, endpoint=False)) / 2
_SINE = tuple(np.polyfit(_TURNS**2, np.sin(2 * np.pi * _TURNS) / _TURNS, 5).astype(np.float32))


@dataclass(frozen=True, eq=False)
class Siren:
    """Each layer is an (inputs + 1, outputs) matrix, whose last row is its bias."""

    film: Any
    """From the latent code to the frequencies and phases of the first layer, and then those of the second."""
    first: Any
    second: Any
    head: Any

    @property
    def layers(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self)]


@borrowing
def _sine(angles: Any) -> Any:
    turns = angles * (0.5 / np.pi)
    turns = turns - rounded(turns)
    squares = turns * turns
    series = ((squares * _SINE[0] + _SINE[1]) * squares + _SINE[2]) * squares + _SINE[3]
    return ((series * squares + _SINE[4]) * squares + _SINE[5]) * turns


@borrowing
def _interpolate(code: Array, coefficients: Array, index: Array, weights: Array) -> None:
    depth, rows, columns, channels = coefficients.shape
    i0, j0 = cubic_weights(index[0], columns, weights[0]), cubic_weights(index[1], rows, weights[1])
    k0, along_i = cubic_weights(index[2], depth, weights[2]), weights[0]
    for first in range(0, channels, _LANES):
        group = min(first, channels - _LANES)
        summed = load(coefficients, 0, _LANES) * 0
        for k in range(4):
            for j in range(4):
                at = (((k0 + k) * rows + j0 + j) * columns + i0) * channels + group
                near = load(coefficients, at, _LANES) * along_i[0]
                near = near + load(coefficients, at + channels, _LANES) * along_i[1]
                near = near + load(coefficients, at + 2 * channels, _LANES) * along_i[2]
                near = near + load(coefficients, at + 3 * channels, _LANES) * along_i[3]
                summed = summed + near * (weights[2, k] * weights[1, j])
        store(code, group, summed)


@borrowing
def _activate(values: Array, inputs: Array, layer: Array, code: Array, film: Array, number: int) -> None:
    summed = load(layer, layer.size - WIDTH, WIDTH)
    for row in range(len(layer) - 1):
        summed = summed + load(layer, row * WIDTH, WIDTH) * inputs.flat[row]
    at = 2 * WIDTH * number
    frequency, phase = load(film, film.size - 4 * WIDTH + at, WIDTH), load(film, film.size - 3 * WIDTH + at, WIDTH)
    for row in range(len(film) - 1):
        frequency = frequency + load(film, 4 * WIDTH * row + at, WIDTH) * code.flat[OUTPUTS + row]
        phase = phase + load(film, 4 * WIDTH * row + at + WIDTH, WIDTH) * code.flat[OUTPUTS + row]
    store(values, 0, _sine(summed * frequency + summed + phase))


@borrowing
def _velocities(found: Array, indices: Array, coefficients: Array, layers: tuple[Array, ...], work: Array) -> None:
    """`work` has a row for each point of a run. Going through a run stage by stage keeps the CPU's pipeline full."""
    (film, first, second, head), weights = layers, work[-3:]
    for start in range(0, len(indices), len(work) - 3):
        count = min(len(work) - 3, len(indices) - start)
        for n in range(count):
            _interpolate(work[n, WIDTH:], coefficients, indices[start + n], weights)
            for axis in range(3):
                work[n, axis] = 2 * indices[start + n, axis] / (coefficients.shape[2 - axis] - 1) - 1
        for n in range(count):
            _activate(work[n], work[n], first, work[n, WIDTH:], film, 0)
        for n in range(count):
            _activate(work[n], work[n], second, work[n, WIDTH:], film, 1)
        for n in range(count):
            even, odd = load(head, WIDTH * OUTPUTS, OUTPUTS), load(head, 0, OUTPUTS) * 0
            for row in range(0, WIDTH, 2):
                even = even + load(head, row * OUTPUTS, OUTPUTS) * work[n, row]
                odd = odd + load(head, (row + 1) * OUTPUTS, OUTPUTS) * work[n, row + 1]
            for axis in range(3):
                detail = element(even + odd, axis)
                found[start + n, axis] = work[n, WIDTH + axis] + BOUND_KNOTS * detail / np.sqrt(1 + detail * detail)


@dataclass(frozen=True, eq=False)
class Flow(Transform):
    """Where a SIREN's velocity carries a point in unit time, by the midpoint rule."""

    siren: Siren
    coefficients: Array
    """(k, j, i, channels) of a cubic B-spline: a coarse velocity in knot units, a 0, and the SIREN's latent code."""
    knots: Grid

    def __post_init__(self) -> None:
        channels = len(self.siren.film) - 1 + OUTPUTS
        shapes = [(channels - OUTPUTS + 1, 4 * WIDTH), (4, WIDTH), (WIDTH + 1, WIDTH), (WIDTH + 1, OUTPUTS)]
        *layers, coefficients = arrays = [
            np.ascontiguousarray(each, np.float32) for each in (*self.siren.layers, self.coefficients)
        ]
        is_whole = min(self.knots.shape) >= 4 and channels >= _LANES
        if not is_whole or [each.shape for each in arrays] != [*shapes, (*self.knots.shape, channels)]:
            raise InputError("not a SIREN: its layers and its latent code do not fit together")
        for each in arrays:
            require_finite(each)
        vars(self).update(siren=Siren(*layers), coefficients=coefficients)

    def _velocity_at(self, indices: Array) -> Array:
        indices, found = np.nan_to_num(indices).clip(1, self.knots.size - 2), np.empty((len(indices), 3))
        work = np.empty((32, WIDTH + self.coefficients.shape[3]), np.float32)
        _velocities(found, indices, self.coefficients, tuple(self.siren.layers), work)
        return found

    def velocity_mm(self, points_mm: Array) -> Array:
        return self._velocity_at(self.knots.to_index(points_mm)) @ self.knots.index_to_lps[:3, :3].T

    def map_points(self, points_mm: Array) -> Array:
        indices = self.knots.to_index(as_points(points_mm))
        return self.knots.to_lps(indices + self._velocity_at(indices + self._velocity_at(indices) / 2))
