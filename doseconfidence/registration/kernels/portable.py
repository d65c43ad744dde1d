"""Pieces of the twins in plain torch that let the kernels run on a GPU."""

import torch
from torch import Tensor
from torch.nn import functional

from doseconfidence.numerics.learning.devices import sent


def indices_of(values: Tensor) -> Tensor:
    """(k, j, i, 3): each voxel's own (i, j, k)."""
    axes = [torch.arange(size, dtype=torch.float32, device=values.device) for size in values.shape[:3]]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], 3)


def sampled(values: Tensor, indices: Tensor) -> Tensor:
    """(k, j, i, channels) at any (..., 3) `indices`: trilinear, with the border repeated."""
    units = (indices + 0.5) * sent([2 / size for size in values.shape[2::-1]], values.device) - 1
    found = functional.grid_sample(
        values.movedim(3, 0)[None], units.reshape(1, 1, 1, -1, 3), padding_mode="border", align_corners=False
    )
    return found.view(-1, *indices.shape[:-1]).movedim(0, -1)


def edge_padded(values: Tensor, voxels: int) -> Tensor:
    """Of (k, j, i, channels)."""
    return functional.pad(values.movedim(3, 0), [voxels] * 6, mode="replicate").movedim(0, 3)


def neighbours(values: Tensor, side: int) -> list[Tensor]:
    """Of all but the outer voxels: those one step to `side` (1 or -1) along i, j and k."""
    inner = slice(1, -1)
    moved = slice(2, None) if side > 0 else slice(-2)
    return [values[inner, inner, moved], values[inner, moved, inner], values[moved, inner, inner]]


def pooled(values: Tensor, voxels: int = 2) -> Tensor:
    """The means of (k, j, i, channels) over blocks of that side."""
    return functional.avg_pool3d(values.movedim(3, 0), voxels, ceil_mode=True).movedim(0, 3)
