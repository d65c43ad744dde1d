"""Values on a coarser lattice, read at any position."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from doseconfidence.registration.kernels.portable import indices_of, on_gpu, sampled


@on_gpu(sampled)
def _looked_up(values: Tensor, indices: Tensor) -> Tensor:
    """As a weighted lookup: `grid_sample` is slow on a CPU."""
    depth, rows, columns, channels = values.shape
    last = indices.new_tensor([columns - 1, rows - 1, depth - 1])
    own = indices.reshape(-1, 3).clamp(min=0).minimum(last)
    low = own.floor()
    (i, j, k) = torch.stack([low, (low + 1).minimum(last)], 2).long().unbind(1)
    (x, y, z) = torch.stack([1 - own + low, own - low], 2).unbind(1)
    corners = ((k[:, :, None, None] * rows + j[:, None, :, None]) * columns + i[:, None, None]).flatten(1)
    weights = (z[:, :, None, None] * y[:, None, :, None] * x[:, None, None]).flatten(1)
    found = functional.embedding_bag(corners, values.reshape(-1, channels), per_sample_weights=weights, mode="sum")
    return found.view(*indices.shape[:-1], channels)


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
