"""Penalties on rough and on folding fields."""

import math

import numpy as np
import torch

from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.simd import load, store
from doseconfidence.registration.kernels.launch import Precomputed, empty, over_slices
from doseconfidence.registration.kernels.portable import edge_padded, neighbours, on_gpu
from doseconfidence.space import Array

BARRIER_ONSET = 0.3
"""Compression to less than this proportion of the volume is penalised."""
BARRIER_LINEAR_BELOW = 0.02
"""Below this the logarithm is continued by its tangent, so that a fold is pushed out rather than infinite."""


@vectorised
def _laplacian(start: int, stop: int, result: Array, field: Array) -> None:
    depth, rows, columns, _ = field.shape
    row, plane = 4 * columns, 4 * columns * rows
    for k in range(start, stop):
        below, above = plane * (k > 0), plane * (k < depth - 1)
        for j in range(rows):
            front, back = row * (j > 0), row * (j < rows - 1)
            for i in range(columns):
                at = k * plane + j * row + 4 * i
                around = load(field, at - 4 * (i > 0), 4) + load(field, at + 4 * (i < columns - 1), 4)
                around = around + load(field, at - front, 4) + load(field, at + back, 4)
                around = around + load(field, at - below, 4) + load(field, at + above, 4)
                store(result, at, around - load(field, at, 4) * 6)


def _laplacian_in_torch(field: torch.Tensor) -> torch.Tensor:
    padded = edge_padded(field.detach(), 1)
    return torch.stack(neighbours(padded, 1) + neighbours(padded, -1)).sum(0) - 6 * field.detach()


@on_gpu(_laplacian_in_torch)
def laplacian(field: torch.Tensor) -> torch.Tensor:
    result = empty(*field.shape)
    over_slices(_laplacian, result, field.detach().contiguous())
    return result


def roughness(field: torch.Tensor, diffusion: float, bending: float) -> torch.Tensor:
    """`diffusion` times the summed squared first differences, plus `bending` times the summed squared Laplacian."""
    values = field.detach().contiguous()
    once = laplacian(values)
    gradient = laplacian(once).mul_(2 * bending).sub_(once, alpha=2 * diffusion)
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
