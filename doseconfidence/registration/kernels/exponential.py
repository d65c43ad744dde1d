"""Scaling and squaring: the displacement that a stationary velocity field produces in unit time."""

from typing import Any

import numpy as np
import torch

from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.learning.devices import empty, on_gpu
from doseconfidence.numerics.simd import element, load, store, total
from doseconfidence.registration.kernels.launch import over_slices
from doseconfidence.registration.kernels.portable import indices_of, sampled
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.kernels.trilinear import cell_at, interpolate, is_inside
from doseconfidence.space import Array

_AXES = np.eye(4, dtype=np.float32).ravel()


@vectorised
def _square(start: int, stop: int, squared: Array, field: Array) -> None:
    _, rows, columns, _ = field.shape
    for k in range(start, stop):
        for j in range(rows):
            for i in range(columns):
                at = ((k * rows + j) * columns + i) * 4
                here = load(field, at, 4)
                x, y, z = (
                    np.float32(i) + element(here, 0),
                    np.float32(j) + element(here, 1),
                    np.float32(k) + element(here, 2),
                )
                store(squared, at, here + interpolate(field, cell_at(field.shape, x, y, z), 4)[0])


@vectorised
def _spread(target: Array, at: int, values: Any, fraction: np.float32) -> None:
    far = values * fraction
    store(target, at, load(target, at, 4) + values - far)
    store(target, at + 4, load(target, at + 4, 4) + far)


@vectorised
def _square_backward(start: int, stop: int, field: Array, gradient: Array) -> tuple[int, Array]:
    """What these slices add to the gradient, and the slice at which that begins. Voxels scatter beyond their own."""
    depth, rows, columns, _ = field.shape
    reach = np.float32(0)
    for at in range(start * rows * columns, stop * rows * columns):
        reach = max(reach, abs(field.flat[4 * at + 2]))
    beyond = int(reach) + 2 if reach < depth else depth
    first = max(start - beyond, 0)
    part = np.zeros((min(stop + beyond, depth) - first, rows, columns, 4), np.float32)
    last_corner = part.size - 4 * (rows * columns + columns + 2)
    for k in range(start, stop):
        for j in range(rows):
            for i in range(columns):
                at = ((k * rows + j) * columns + i) * 4
                here, incoming = load(field, at, 4), load(gradient, at, 4)
                if total(incoming * incoming) == 0:
                    continue
                x, y, z = (
                    np.float32(i) + element(here, 0),
                    np.float32(j) + element(here, 1),
                    np.float32(k) + element(here, 2),
                )
                cell = cell_at(field.shape, x, y, z)
                _, along_i, along_j, along_k = interpolate(field, cell, 4)
                direct = incoming + load(_AXES, 0, 4) * (total(along_i * incoming) * is_inside(x, columns))
                direct = direct + load(_AXES, 4, 4) * (total(along_j * incoming) * is_inside(y, rows))
                direct = direct + load(_AXES, 8, 4) * (total(along_k * incoming) * is_inside(z, depth))
                corner, row, plane, x, y, z = cell
                store(part, at - first * plane, load(part, at - first * plane, 4) + direct)
                corner = min(max(corner - first * plane, 0), last_corner)  # a diverged NaN must not write elsewhere
                far = incoming * z
                near = incoming - far
                _spread(part, corner, near - near * y, x)
                _spread(part, corner + row, near * y, x)
                _spread(part, corner + plane, far - far * y, x)
                _spread(part, corner + plane + row, far * y, x)
    return first, part


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, field: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(field)
        squared = empty(*field.shape)
        over_slices(_square, squared, field)
        return squared

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        (_, summed), *others = over_slices(_square_backward, context.saved_tensors[0], gradient.contiguous())
        if others:
            summed = np.pad(summed, [(0, len(gradient) - len(summed)), *[(0, 0)] * 3])
        for first, part in others:
            summed[first : first + len(part)] += part
        return torch.from_numpy(summed)


def _exponential_in_torch(velocity: torch.Tensor, squarings: int) -> torch.Tensor:
    displacement, indices = velocity / 2**squarings, indices_of(velocity)
    for _ in range(squarings):
        displacement = displacement + sampled(displacement, indices + displacement[..., :3])
    return displacement


@on_gpu(_exponential_in_torch)
def exponential(velocity: torch.Tensor, squarings: int) -> torch.Tensor:
    displacement = velocity.contiguous() / 2**squarings
    for _ in range(squarings):
        displacement = _Square.apply(displacement)
    return displacement


def velocity_for(displacement: torch.Tensor) -> torch.Tensor:
    """One whose exponential comes near it."""
    velocity, smooth = displacement, Separable.convolution(displacement.shape[:3], (0.25, 0.5, 0.25))
    for _ in range(4):
        velocity = velocity + 0.7 * smooth(displacement - exponential(velocity, 4))
    return velocity
