"""Penalties on rough and on folding fields."""

import math

import numpy as np
import torch

from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.learning.devices import empty, on_gpu
from doseconfidence.numerics.simd import load, store, total
from doseconfidence.registration.kernels.launch import Precomputed, over_slices
from doseconfidence.registration.kernels.portable import edge_padded, neighbours
from doseconfidence.space import Array

BARRIER_ONSET = 0.3
"""Compression to less than this proportion of the volume is penalised."""
BARRIER_LINEAR_BELOW = 0.02
"""Below this the logarithm is continued by its tangent, so that a fold is pushed out rather than infinite."""
SLIDING_SHEAR = 0.28
"""Beyond this slope of the velocity, the penalties grow only as a logarithm, so that an edge in it can stay."""


@vectorised
def _differences(start: int, stop: int, laplacians: Array, weights: Array, field: Array) -> None:
    depth, rows, columns, _ = field.shape
    row, plane = 4 * columns, 4 * columns * rows
    for k in range(start, stop):
        for j in range(rows):
            for i in range(columns):
                at = k * plane + j * row + 4 * i
                left, right = load(field, at - 4 * (i > 0), 4), load(field, at + 4 * (i < columns - 1), 4)
                front, back = load(field, at - row * (j > 0), 4), load(field, at + row * (j < rows - 1), 4)
                below, above = load(field, at - plane * (k > 0), 4), load(field, at + plane * (k < depth - 1), 4)
                store(laplacians, at, left + right + front + back + below + above - load(field, at, 4) * 6)
                x, y, z = right - left, back - front, above - below
                shear = total(x * x + y * y + z * z) * np.float32(0.25 / SLIDING_SHEAR**2)
                weights[k, j, i] = np.float32(1) / (np.float32(1) + shear)


def _laplacian_and_weight_in_torch(field: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    after, before = (torch.stack(neighbours(edge_padded(field, 1), side)) for side in (1, -1))
    shear = (after - before).detach().square().sum((0, 4)) * (0.25 / SLIDING_SHEAR**2)
    return (after + before).sum(0) - 6 * field, 1 / (1 + shear)


@on_gpu(_laplacian_and_weight_in_torch)
def laplacian_and_weight(field: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A knot's weight falls from 1 with its shear."""
    laplacians, weights = empty(*field.shape), empty(*field.shape[:3])
    over_slices(_differences, laplacians, weights, field.contiguous())
    return laplacians, weights


@vectorised
def _roughness_gradient(
    start: int,
    stop: int,
    gradient: Array,
    field: Array,
    curvature: Array,
    weights: Array,
    diffusion: float,
    bending: float,
) -> None:
    depth, rows, columns, _ = field.shape
    flat, by_slope, by_curvature = weights.ravel(), np.float32(diffusion), np.float32(2 * bending)
    for k in range(start, stop):
        for j in range(rows):
            for i in range(columns):
                n = (k * rows + j) * columns + i
                here, curved = load(field, 4 * n, 4), load(curvature, 4 * n, 4) * flat[n]
                summed = here * 0
                along_k = n - rows * columns * (k > 0), n + rows * columns * (k < depth - 1)
                along_j = n - columns * (j > 0), n + columns * (j < rows - 1)
                for other in (n - (i > 0), n + (i < columns - 1), along_j[0], along_j[1], along_k[0], along_k[1]):
                    summed = summed + (load(curvature, 4 * other, 4) * flat[other] - curved) * by_curvature
                    summed = summed + (here - load(field, 4 * other, 4)) * (by_slope * (flat[n] + flat[other]))
                store(gradient, 4 * n, summed)


def _roughness_in_torch(field: torch.Tensor, diffusion: float, bending: float, bone: torch.Tensor) -> torch.Tensor:
    (laplacians, weights), padded = _laplacian_and_weight_in_torch(field), edge_padded(field, 1)
    slopes = (torch.stack([*neighbours(padded, 1), *neighbours(padded, -1)]) - field).square().sum((0, 4)) / 2
    return ((weights + bone) * (diffusion * slopes + bending * laplacians.square().sum(3))).sum()


@on_gpu(_roughness_in_torch)
def roughness(field: torch.Tensor, diffusion: float, bending: float, bone: torch.Tensor) -> torch.Tensor:
    """`diffusion` times the squared first differences, plus `bending` times the squared Laplacian, summed with weights.

    A knot's weight is `bone`, plus up to 1 that falls with its shear. As in reweighted least squares, it
    carries no gradient.
    """
    values, gradient = field.detach().contiguous(), empty(*field.shape)
    laplacians, weights = laplacian_and_weight(values)
    over_slices(_roughness_gradient, gradient, values, laplacians, weights.add_(bone), diffusion, bending)
    return Precomputed.apply(field, torch.dot(values.ravel(), gradient.ravel()) / 2, gradient)


@vectorised
def _barrier(field: Array, gradient: Array) -> float:
    depth, rows, columns, _ = field.shape
    penalty, one = 0.0, np.float32(1)
    for k in range(1, depth - 1):
        for j in range(1, rows - 1):
            for i in range(1, columns - 1):
                x, y, z = field[k, j, i, 0], field[k, j, i, 1], field[k, j, i, 2]
                for side in (1, -1):  # central differences would miss a fold between two knots
                    s, i1, j1, k1 = np.float32(side), np.uint64(i + side), np.uint64(j + side), np.uint64(k + side)
                    a = one + s * (field[k, j, i1, 0] - x), s * (field[k, j, i1, 1] - y), s * (field[k, j, i1, 2] - z)
                    b = s * (field[k, j1, i, 0] - x), one + s * (field[k, j1, i, 1] - y), s * (field[k, j1, i, 2] - z)
                    c = s * (field[k1, j, i, 0] - x), s * (field[k1, j, i, 1] - y), one + s * (field[k1, j, i, 2] - z)
                    by_a = _cross(b, c)
                    determinant = a[0] * by_a[0] + a[1] * by_a[1] + a[2] * by_a[2]
                    if determinant >= BARRIER_ONSET:
                        continue
                    held = max(determinant, BARRIER_LINEAR_BELOW)
                    slope = 1 / BARRIER_ONSET - 1 / held
                    penalty += held / BARRIER_ONSET - 1 - math.log(held / BARRIER_ONSET) + slope * (determinant - held)
                    by_b, by_c = _cross(c, a), _cross(a, b)
                    for axis in range(3):
                        gradient[k, j, i1, axis] += s * slope * by_a[axis]
                        gradient[k, j1, i, axis] += s * slope * by_b[axis]
                        gradient[k1, j, i, axis] += s * slope * by_c[axis]
                        gradient[k, j, i, axis] -= s * slope * (by_a[axis] + by_b[axis] + by_c[axis])
    return penalty


Triple = tuple[np.float32, np.float32, np.float32]


@vectorised
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _barrier_in_torch(displacement: torch.Tensor) -> torch.Tensor:
    field, identity = displacement[..., :3], torch.eye(3, device=displacement.device)[:, None, None, None]
    own = field[1:-1, 1:-1, 1:-1]
    a, b, c = torch.stack([side * (torch.stack(neighbours(field, side)) - own) + identity for side in (1, -1)], 1)
    determinants = (a * torch.linalg.cross(b, c)).sum(-1)
    ratios = determinants.clamp(BARRIER_LINEAR_BELOW, BARRIER_ONSET) / BARRIER_ONSET
    tangent = (1 / BARRIER_ONSET - 1 / BARRIER_LINEAR_BELOW) * (determinants - BARRIER_LINEAR_BELOW).clamp(max=0)
    return (ratios - 1 - ratios.log() + tangent).sum()


@on_gpu(_barrier_in_torch)
def jacobian_barrier(displacement: torch.Tensor) -> torch.Tensor:
    """The summed log barrier on the Jacobian determinant, by forward and by backward differences."""
    gradient = torch.zeros(displacement.shape)
    penalty = _barrier(displacement.detach().contiguous().numpy(), gradient.numpy())
    return Precomputed.apply(displacement, penalty, gradient)
