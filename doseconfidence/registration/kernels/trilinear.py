"""Trilinear interpolation of a whole vector of channels, with the border repeated."""

from typing import Any

import numba
import numpy as np

from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.simd import load

Cell = tuple[int, int, int, np.float32, np.float32, np.float32]
"""The offset of the first corner, the strides along j and k, and the position inside along i, j and k."""


@vectorised
def _along(position: np.float32, size: int) -> tuple[int, np.float32]:
    position = min(max(position, np.float32(0)), np.float32(size - 1))
    low = max(min(int(position), size - 2), 0)  # the bounds also keep a diverged NaN from reading stray memory
    return low, position - np.float32(low)


@vectorised
def cell_at(shape: tuple[int, ...], i: np.float32, j: np.float32, k: np.float32) -> Cell:
    (i0, x), (j0, y), (k0, z) = _along(i, shape[2]), _along(j, shape[1]), _along(k, shape[0])
    row = shape[2] * shape[3]
    plane = shape[1] * row
    return k0 * plane + j0 * row + i0 * shape[3], row, plane, x, y, z


@numba.njit(inline="always")  # so that `channels` stays a constant, and unused slopes cost nothing
def interpolate(field: Any, cell: Cell, channels: int) -> tuple[Any, Any, Any, Any]:
    """The channels' values, and their slopes along i, j and k."""
    at, row, plane, x, y, z = cell
    c00, c01 = load(field, at, channels), load(field, at + row, channels)
    c10, c11 = load(field, at + plane, channels), load(field, at + plane + row, channels)
    at += channels
    d00, d01 = load(field, at, channels) - c00, load(field, at + row, channels) - c01
    d10, d11 = load(field, at + plane, channels) - c10, load(field, at + plane + row, channels) - c11
    e00, e10 = c00 + d00 * x, c10 + d10 * x
    rise0, rise1 = c01 + d01 * x - e00, c11 + d11 * x - e10
    near, slope0 = e00 + rise0 * y, d00 + (d01 - d00) * y
    along_k = e10 + rise1 * y - near
    along_i = slope0 + (d10 + (d11 - d10) * y - slope0) * z
    return near + along_k * z, along_i, rise0 + (rise1 - rise0) * z, along_k


@vectorised
def is_inside(position: np.float32, size: int) -> np.float32:
    """1 where moving the position changes what is read, else 0."""
    return np.float32(0 < position < size - 1)
