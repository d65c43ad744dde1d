"""Scaling and squaring: the displacement that a stationary velocity field produces in unit time."""

from typing import Any

import numpy as np
import torch

from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.simd import element, load, store, total
from doseconfidence.registration.kernels.launch import empty, over_slices
from doseconfidence.registration.kernels.portable import indices_of, on_gpu, sampled
from doseconfidence.registration.kernels.trilinear import cell_at, interpolate, is_inside
from doseconfidence.space import Array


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
def _square_backward(field: Array, gradient: Array) -> Array:
    """On one thread, because voxels scatter into each other's neighbourhoods."""
    depth, rows, columns, _ = field.shape
    direct, scattered = gradient.copy(), np.zeros_like(gradient)
    for k in range(depth):
        for j in range(rows):
            for i in range(columns):
                at = ((k * rows + j) * columns + i) * 4
                here, incoming = load(field, at, 4), load(gradient, at, 4)
                x, y, z = (
                    np.float32(i) + element(here, 0),
                    np.float32(j) + element(here, 1),
                    np.float32(k) + element(here, 2),
                )
                cell = cell_at(field.shape, x, y, z)
                _, along_i, along_j, along_k = interpolate(field, cell, 4)
                direct[k, j, i, 0] += total(along_i * incoming) * is_inside(x, columns)
                direct[k, j, i, 1] += total(along_j * incoming) * is_inside(y, rows)
                direct[k, j, i, 2] += total(along_k * incoming) * is_inside(z, depth)
                corner, row, plane, x, y, z = cell
                far = incoming * z
                near = incoming - far
                _spread(scattered, corner, near - near * y, x)
                _spread(scattered, corner + row, near * y, x)
                _spread(scattered, corner + plane, far - far * y, x)
                _spread(scattered, corner + plane + row, far * y, x)
    for at in range(0, direct.size, 4):
        store(direct, at, load(direct, at, 4) + load(scattered, at, 4))
    return direct


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, field: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(field)
        squared = empty(*field.shape)
        over_slices(_square, squared, field)
        return squared

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        field = context.saved_tensors[0].detach().numpy()
        return torch.from_numpy(_square_backward(field, gradient.contiguous().numpy()))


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
