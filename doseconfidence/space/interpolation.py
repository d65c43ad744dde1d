"""Compiled interpolation at continuous (i, j, k) indices. Beyond the grid, and at NaN, the answer is NaN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from doseconfidence.numerics.compute import compiled

Array = NDArray[Any]

# File headers round their geometry. Without snapping, a plateau at exactly a dose limit would fall either side of it.
SNAP_VOXELS = 1e-3
_EDGE_VOXELS = 1e-7


@compiled
def apply_matrix(matrix: Array, points: Array) -> Array:
    """The 4x4 affine `matrix` applied to (n, 3) points."""
    mapped = np.empty((len(points), 3))
    for n in range(len(points)):
        x, y, z = points[n, 0], points[n, 1], points[n, 2]
        for row in range(3):
            mapped[n, row] = matrix[row, 0] * x + matrix[row, 1] * y + matrix[row, 2] * z + matrix[row, 3]
    return mapped


@compiled
def voxel_indices(start: int, stop: int, rows: int, columns: int) -> Array:
    """The (i, j, k) of a run of voxels in storage order."""
    indices = np.empty((stop - start, 3))
    i, j, k = start % columns, start // columns % rows, start // (columns * rows)
    for n in range(stop - start):
        indices[n, 0], indices[n, 1], indices[n, 2] = i, j, k
        i += 1
        if i == columns:
            i, j = 0, j + 1
            if j == rows:
                j, k = 0, k + 1
    return indices


@compiled
def within(index: float, size: int, margin: float) -> bool:
    return -margin - _EDGE_VOXELS <= index <= size - 1 + margin + _EDGE_VOXELS


@compiled
def _inside(shape: tuple[int, ...], i: float, j: float, k: float, margin: float) -> bool:
    return within(i, shape[2], margin) and within(j, shape[1], margin) and within(k, shape[0], margin)


@compiled
def are_inside(shape: tuple[int, ...], indices: Array) -> Array:
    inside = np.empty(len(indices), np.bool_)
    for n in range(len(indices)):
        inside[n] = _inside(shape, indices[n, 0], indices[n, 1], indices[n, 2], 0.5)
    return inside


@compiled
def _bracket(index: float, size: int) -> tuple[int, int, float]:
    index = min(max(index, 0.0), size - 1.0)
    low = int(index + SNAP_VOXELS)
    fraction = index - low
    return low, min(low + 1, size - 1), fraction if fraction > SNAP_VOXELS else 0.0


@compiled
def _mix(low: float, high: float, fraction: float) -> float:
    return low + (high - low) * fraction if fraction else low


@compiled
def trilinear(values: Array, indices: Array) -> Array:
    """(n, channels) samples of float32 `values` shaped (k, j, i, channels)."""
    samples = np.full((len(indices), values.shape[3]), np.nan, np.float32)
    for n in range(len(indices)):
        if _inside(values.shape, indices[n, 0], indices[n, 1], indices[n, 2], 0.5):
            i0, i1, x = _bracket(indices[n, 0], values.shape[2])
            j0, j1, y = _bracket(indices[n, 1], values.shape[1])
            k0, k1, z = _bracket(indices[n, 2], values.shape[0])
            for c in range(values.shape[3]):
                near = _mix(
                    _mix(values[k0, j0, i0, c], values[k0, j0, i1, c], x),
                    _mix(values[k0, j1, i0, c], values[k0, j1, i1, c], x),
                    y,
                )
                far = _mix(
                    _mix(values[k1, j0, i0, c], values[k1, j0, i1, c], x),
                    _mix(values[k1, j1, i0, c], values[k1, j1, i1, c], x),
                    y,
                )
                samples[n, c] = _mix(near, far, z)
    return samples


@compiled
def nearest_index(index: float, size: int) -> int:
    return min(max(int(index + 0.5), 0), size - 1)


@compiled
def nearest(values: Array, indices: Array) -> Array:
    """(n,) samples of `values` shaped (k, j, i)."""
    samples = np.full(len(indices), np.nan, np.float32)
    depth, rows, columns = values.shape
    for n in range(len(indices)):
        i, j, k = indices[n, 0], indices[n, 1], indices[n, 2]
        if _inside(values.shape, i, j, k, 0.5):
            samples[n] = values[nearest_index(k, depth), nearest_index(j, rows), nearest_index(i, columns)]
    return samples


@compiled
def cubic_weights(index: float, size: int, weights: Array) -> int:
    """Fill in the four cubic B-spline weights at `index` (1 to size - 2), and return the first knot that they weigh."""
    knot = min(max(int(index), 1), size - 3)
    t = index - knot
    weights[0] = (1 - t) ** 3 / 6
    weights[1] = (3 * t**3 - 6 * t**2 + 4) / 6
    weights[3] = t**3 / 6
    weights[2] = 1 - weights[0] - weights[1] - weights[3]
    return knot - 1


def cubic_spline_slopes(coefficients: Array, indices: Array) -> Array:
    """(n, 3, 3) exact derivatives of `cubic_spline`, of each component by i, j and k. `indices` must have support."""
    knots = indices.astype(int).clip(1, np.array(coefficients.shape[2::-1]) - 3)
    t = (indices - knots)[..., None]
    weights = np.concatenate([(1 - t) ** 3, 3 * t**3 - 6 * t**2 + 4, 1 + 3 * (t + t**2 - t**3), t**3], 2) / 6
    slopes = np.concatenate([-((1 - t) ** 2), 3 * t**2 - 4 * t, 1 + 2 * t - 3 * t**2, t**2], 2) / 2
    i, j, k = np.moveaxis(knots[..., None] + np.arange(-1, 3), 1, 0)
    near = coefficients[k[:, :, None, None], j[:, None, :, None], i[:, None, None]]
    factors = ([(slopes if own == axis else weights)[:, own] for own in range(3)] for axis in range(3))
    return np.stack([np.einsum("nkjic,ni,nj,nk->nc", near, *each, optimize=True) for each in factors], 2)


@compiled
def cubic_spline(coefficients: Array, indices: Array) -> Array:
    """(n, 3) values of the spline with `coefficients` shaped (k, j, i, 3), where it has its full support."""
    samples = np.full((len(indices), 3), np.nan)
    along_i, along_j, along_k = np.empty(4), np.empty(4), np.empty(4)
    for n in range(len(indices)):
        if _inside(coefficients.shape, indices[n, 0], indices[n, 1], indices[n, 2], -1.0):
            i0 = cubic_weights(indices[n, 0], coefficients.shape[2], along_i)
            j0 = cubic_weights(indices[n, 1], coefficients.shape[1], along_j)
            k0 = cubic_weights(indices[n, 2], coefficients.shape[0], along_k)
            x = y = z = 0.0
            for k in range(4):
                for j in range(4):
                    for i in range(4):
                        weight = along_k[k] * along_j[j] * along_i[i]
                        at_k, at_j, at_i = np.uint64(k0 + k), np.uint64(j0 + j), np.uint64(i0 + i)
                        x += weight * coefficients[at_k, at_j, at_i, 0]
                        y += weight * coefficients[at_k, at_j, at_i, 1]
                        z += weight * coefficients[at_k, at_j, at_i, 2]
            samples[n, 0], samples[n, 1], samples[n, 2] = x, y, z
    return samples
