"""Values on a coarser lattice: read at any position, and compared with those of their neighbours."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from doseconfidence.numerics.compute import borrowing
from doseconfidence.numerics.learning.convolution import with_none
from doseconfidence.numerics.learning.devices import empty, on_gpu
from doseconfidence.numerics.learning.voxels import Voxels
from doseconfidence.numerics.simd import load, store, total
from doseconfidence.registration.kernels.launch import over_slices
from doseconfidence.registration.kernels.portable import indices_of, sampled
from doseconfidence.registration.kernels.trilinear import cell_at
from doseconfidence.space import Array

NEIGHBOURS = 27


@lru_cache(maxsize=16)
def _all_voxels(shape: tuple[int, ...]) -> Voxels:
    return Voxels(torch.ones(shape, dtype=torch.bool))


@on_gpu(lambda layer, values: layer(values.movedim(3, 0)[None])[0].movedim(0, 3))
def convolved(layer: nn.Conv3d, values: Tensor) -> Tensor:
    """Of (k, j, i, channels), by a kernel of three voxels."""
    return _all_voxels(values.shape[:3]).convolved(layer, values.flatten(0, 2)).view(*values.shape[:3], -1)


@borrowing
def _look_up(start: int, stop: int, found: Array, values: Array, indices: Array, is_transposed: bool) -> None:
    """Transposed, it spreads `found` over `values`."""
    channels = values.shape[3]
    for n in range(start, stop):
        corner, row, plane, x, y, z = cell_at(values.shape, indices[n, 0], indices[n, 1], indices[n, 2])
        # An axis of one voxel has no second corner.
        right, row, plane = channels * (values.shape[2] > 1), row * (values.shape[1] > 1), plane * (len(values) > 1)
        one = np.float32(1)
        weights = (one - y) * (one - z), y * (one - z), (one - y) * z, y * z
        for channel in range(0, channels, 4):
            own = load(found, n * channels + channel, 4) if is_transposed else load(values, corner, 4) * 0
            for edge, step in enumerate((0, row, plane, plane + row)):
                at, near, far = corner + step + channel, weights[edge] * (one - x), weights[edge] * x
                if is_transposed:
                    store(values, at, load(values, at, 4) + own * near)
                    store(values, at + right, load(values, at + right, 4) + own * far)
                else:
                    own = own + load(values, at, 4) * near + load(values, at + right, 4) * far
            if not is_transposed:
                store(found, n * channels + channel, own)


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, indices: Tensor) -> Tensor:
        context.shape, context.indices = values.shape, indices
        over_slices(_look_up, found := empty(len(indices), values.shape[3]), values, indices, False)
        return found

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        spread = torch.zeros(context.shape)
        _look_up(0, len(gradient), gradient.contiguous().numpy(), spread.numpy(), context.indices.numpy(), True)
        return spread, None


@on_gpu(sampled)
def _looked_up(values: Tensor, indices: Tensor) -> Tensor:
    channels = values.shape[3]
    in_fours = functional.pad(values, (0, -channels % 4)) if channels % 4 else values.contiguous()
    found: Tensor = _LookUp.apply(in_fours, indices.reshape(-1, 3).contiguous())
    return found.view(*indices.shape[:-1], -1)[..., :channels]


@borrowing
def _products(start: int, stop: int, products: Array, own: Array, other: Array, neighbours: Array) -> None:
    channels = own.shape[1]
    for n in range(start, stop):
        for tap in range(NEIGHBOURS):
            at = neighbours[n, tap] * channels
            summed = load(own, n * channels, 8) * load(other, at, 8)
            for channel in range(8, channels, 8):
                summed = summed + load(own, n * channels + channel, 8) * load(other, at + channel, 8)
            products[n, tap] = total(summed)


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, own: Tensor, other: Tensor, neighbours: Tensor) -> Tensor:
        context.save_for_backward(own, other, neighbours)
        over_slices(_products, products := empty(*neighbours.shape), own.contiguous(), with_none(other), neighbours)
        return products

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        own, other, neighbours = context.saved_tensors
        returned = with_none(gradient.flip(1)).gather(0, neighbours.long())  # neighbours are mutual
        by_own, by_other = (
            functional.embedding_bag(neighbours, with_none(each), per_sample_weights=weights.contiguous(), mode="sum")
            for each, weights in ((other, gradient), (own, returned))
        )
        return by_own, by_other, None


def _products_in_torch(own: Tensor, other: Tensor) -> Tensor:
    (depth, rows, columns, _), padded = own.shape, functional.pad(other, (0, 0, 1, 1, 1, 1, 1, 1))
    near = (padded[k : k + depth, j : j + rows, i : i + columns] for k, j, i in np.ndindex(3, 3, 3))
    return torch.stack([(own * each).sum(3) for each in near], 3)


@on_gpu(_products_in_torch)
def neighbour_products(own: Tensor, other: Tensor) -> Tensor:
    """(k, j, i, 27): of each voxel's channels with those of the voxels around it in `other`."""
    products: Tensor = _Products.apply(own.flatten(0, 2), other.flatten(0, 2), _all_voxels(own.shape[:3]).neighbours)
    return products.view(*own.shape[:3], -1)


@dataclass(frozen=True, eq=False)
class Field:
    values: Tensor
    """(k, j, i, channels)."""
    stride: int
    """Input voxels for each of its own."""

    def centres(self) -> Tensor:
        """(k, j, i, 3)."""
        return (indices_of(self.values) + 0.5) * self.stride - 0.5

    def at(self, positions: Tensor) -> Tensor:
        """Trilinear, with the border repeated."""
        return _looked_up(self.values.float(), (positions.detach() + 0.5) / self.stride - 0.5)

    def flow_from(self, positions: Tensor) -> Tensor:
        """Of a velocity: the displacement in unit time, by the midpoint rule."""
        return self.at(positions + self.at(positions).detach() / 2)
