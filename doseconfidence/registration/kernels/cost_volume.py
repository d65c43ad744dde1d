"""Descriptor mismatch for every small whole-voxel offset."""

import itertools

import numpy as np
import torch

from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.learning.devices import on_gpu
from doseconfidence.numerics.simd import load, total
from doseconfidence.registration.kernels.features import CHANNELS, DESCRIPTORS
from doseconfidence.registration.kernels.launch import over_slices
from doseconfidence.registration.kernels.portable import edge_padded, pooled
from doseconfidence.registration.kernels.warp import IS_DESCRIPTOR
from doseconfidence.space import Array


def offsets_within(reach: int) -> Array:
    """The (i, j, k) offsets in a ball."""
    cube = np.array(list(itertools.product(range(-reach, reach + 1), repeat=3)))
    return cube[(cube**2).sum(1) <= reach * (reach + 1)]


@vectorised
def _costs(start: int, stop: int, costs: Array, fixed: Array, padded: Array, steps: Array) -> None:
    reach = (len(padded) - len(fixed)) // 2
    scale = load(IS_DESCRIPTOR, 0, CHANNELS) * (1 / (8 * DESCRIPTORS))
    for k in range(2 * start, 2 * stop):
        for j in range(fixed.shape[1]):
            for i in range(0, fixed.shape[2], 2):
                at = ((k * fixed.shape[1] + j) * fixed.shape[2] + i) * CHANNELS
                centre = (((k + reach) * padded.shape[1] + j + reach) * padded.shape[2] + i + reach) * CHANNELS
                left = load(fixed, at, CHANNELS)
                right = load(fixed, at + CHANNELS, CHANNELS)
                block = costs[k // 2, j // 2, i // 2]
                for n in range(len(steps)):
                    first = load(padded, centre + steps[n], CHANNELS) - left
                    second = load(padded, centre + steps[n] + CHANNELS, CHANNELS) - right
                    block[n] += total((first * first + second * second) * scale)


def _cost_volume_in_torch(fixed: torch.Tensor, warped: torch.Tensor, offsets: Array) -> torch.Tensor:
    reach, (depth, rows, columns, _) = int(np.abs(offsets).max()), fixed.shape
    along_i = edge_padded(warped[..., :DESCRIPTORS], reach).unfold(2, columns, 1).permute(0, 1, 4, 2, 3)
    costs = {}
    for j, k in np.unique(offsets[:, 1:] + reach, axis=0).tolist():
        differences = along_i[k : k + depth, j : j + rows] - fixed[..., None, :DESCRIPTORS]
        costs[j, k] = pooled(differences.square_().mean(4)).unbind(3)
    chosen = torch.stack([costs[j, k][i] for i, j, k in (offsets + reach).tolist()], 3)
    return torch.nn.functional.pad(chosen, (0, -len(offsets) % 4))


@on_gpu(_cost_volume_in_torch)
def cost_volume(fixed: torch.Tensor, warped: torch.Tensor, offsets: Array) -> torch.Tensor:
    """The mean over each 2x2x2 block, one channel an offset, padded with 0 to a multiple of four channels."""
    padded = np.pad(warped.numpy(), [(int(np.abs(offsets).max()),) * 2] * 3 + [(0, 0)], mode="edge")
    steps = offsets @ np.array(padded.strides[2::-1]) // padded.itemsize
    costs = torch.zeros(*(size // 2 for size in fixed.shape[:3]), len(offsets) + -len(offsets) % 4)
    over_slices(_costs, costs, fixed, padded, steps)
    return costs
