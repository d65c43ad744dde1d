"""Convolutions over some voxels only, as if all others were 0. A body fills about a quarter of its box.

Features are (voxels, channels). An index equal to the number of voxels stands for none.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from doseconfidence.numerics.learning.convolution import convolved, gathered


@dataclass(frozen=True, eq=False)
class Voxels:
    """Those that are set in a (k, j, i) mask, in storage order."""

    mask: Tensor

    def _near(self, corners: Tensor, side: int, before: int) -> Tensor:
        """For each of (n, 3) `corners`, the voxels of the cube that begins `before` voxels before it."""
        mask = functional.pad(self.mask, (before, 1) * 3)
        numbers = (mask.ravel().cumsum(0, dtype=torch.int32) - 1).where(mask.ravel(), len(self))
        _, rows, columns = mask.shape
        firsts = ((corners[:, 0] * rows + corners[:, 1]) * columns + corners[:, 2]).int()
        steps = [(k * rows + j) * columns + i for k, j, i in itertools.product(range(side), repeat=3)]
        return numbers.index_select(0, (firsts[:, None] + firsts.new_tensor(steps)).ravel()).view(-1, len(steps))

    @cached_property
    def _indices(self) -> Tensor:
        return self.mask.nonzero()

    def __len__(self) -> int:
        return len(self._indices)

    @cached_property
    def neighbours(self) -> Tensor:
        return self._near(self._indices, 3, 1)

    @cached_property
    def coarser(self) -> "Voxels":
        """The blocks of eight that hold any of them."""
        blocks = self.mask.new_zeros([-(-size // 2) for size in self.mask.shape])
        blocks[(self._indices // 2).unbind(1)] = True
        return Voxels(blocks)

    @cached_property
    def _in_blocks(self) -> Tensor:
        return self._near(2 * self.coarser._indices, 2, 0)

    @cached_property
    def _blocks(self) -> Tensor:
        return self.coarser._near(self._indices // 2, 1, 0)[:, 0]

    def convolved(self, layer: nn.Conv3d, features: Tensor) -> Tensor:
        """By a kernel of one voxel, or of three."""
        if layer.kernel_size[0] == 1:
            return functional.linear(features, layer.weight.flatten(1), layer.bias)
        weight = layer.weight.permute(2, 3, 4, 1, 0).flatten(0, 2)
        return convolved(features, self.neighbours, weight).add_(layer.get_parameter("bias"))

    def halved(self, layer: nn.Module, features: Tensor) -> Tensor:
        """On `coarser`, by a kernel and a stride of two."""
        weight = layer.get_parameter("weight").permute(0, 2, 3, 4, 1).flatten(1)
        return functional.linear(gathered(features, self._in_blocks), weight, layer.get_parameter("bias"))

    def doubled(self, of_coarser: Tensor) -> Tensor:
        return of_coarser.index_select(0, self._blocks)
