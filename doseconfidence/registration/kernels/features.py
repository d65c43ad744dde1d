"""Sixteen channels a voxel, so that one interpolation serves every similarity term."""

import itertools
import math

import numpy as np
import torch
from scipy import ndimage

from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.learning.devices import empty, on_gpu
from doseconfidence.registration.kernels.launch import over_slices
from doseconfidence.registration.kernels.portable import edge_padded
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.space import Array

CHANNELS = 16
DESCRIPTORS = 12
"""The first channels are the MIND-SSC descriptor (Heinrich et al., MICCAI 2013)."""
INTENSITY = 12
WEIGHT = 13
"""How much the voxel counts: 0 outside the field of view."""

_NEIGHBOURS = np.concatenate([np.eye(3, dtype=np.int64), -np.eye(3, dtype=np.int64)])
NEIGHBOUR_PAIRS = np.array([pair for pair in itertools.combinations(_NEIGHBOURS, 2) if pair[0] @ pair[1] == 0])
PATCH_WEIGHTS = (0.25, 0.5, 0.25)
_GAUSSIAN_REACH = 2.5
"""In standard deviations."""


@vectorised
def _pair_differences(start: int, stop: int, squares: Array, padded: Array, pairs: Array) -> None:
    for k in range(start, stop):
        for j in range(squares.shape[1]):
            for pair in range(DESCRIPTORS):
                first = padded[k + pairs[pair, 0, 0], j + pairs[pair, 0, 1], pairs[pair, 0, 2] :]
                second = padded[k + pairs[pair, 1, 0], j + pairs[pair, 1, 1], pairs[pair, 1, 2] :]
                for i in range(squares.shape[2]):
                    squares[k, j, i, pair] = (first[i] - second[i]) ** 2


@vectorised
def _assemble(
    start: int, stop: int, features: Array, distances: Array, intensity: Array, weight: Array, floor: float
) -> None:
    for k in range(start, stop):
        for j in range(features.shape[1]):
            for i in range(features.shape[2]):
                least, summed = distances[k, j, i, 0], np.float32(0)
                for pair in range(DESCRIPTORS):
                    least = min(least, distances[k, j, i, pair])
                    summed += distances[k, j, i, pair]
                rate = np.float32(-1 / (summed / DESCRIPTORS - least + floor))
                for pair in range(DESCRIPTORS):
                    features[k, j, i, pair] = math.exp((distances[k, j, i, pair] - least) * rate)
                features[k, j, i, INTENSITY], features[k, j, i, WEIGHT] = intensity[k, j, i], weight[k, j, i]
                features[k, j, i, WEIGHT + 1], features[k, j, i, WEIGHT + 2] = 0, 0


def blurred_in_torch(image: torch.Tensor, sigma_voxels: float) -> torch.Tensor:
    reach = int(_GAUSSIAN_REACH * sigma_voxels + 0.5)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma_voxels) ** 2)
    return Separable.convolution(image.shape, weights / weights.sum()).multiplied(image[..., None])[..., 0]


@on_gpu(blurred_in_torch)
def blurred(image: torch.Tensor, sigma_voxels: float) -> torch.Tensor:
    """Of (k, j, i), by a Gaussian."""
    return torch.from_numpy(
        ndimage.gaussian_filter(image.numpy(), sigma_voxels, mode="nearest", truncate=_GAUSSIAN_REACH)
    )


def _features_in_torch(intensity: torch.Tensor, weight: torch.Tensor, noise: float) -> torch.Tensor:
    depth, rows, columns = intensity.shape
    padded = edge_padded(intensity[..., None], 1)[..., 0]
    first, second = (
        torch.stack([padded[k : k + depth, j : j + rows, i : i + columns] for k, j, i in offsets.tolist()], 3)
        for offsets in NEIGHBOUR_PAIRS.swapaxes(0, 1) + 1
    )
    distances = Separable.convolution(intensity.shape, PATCH_WEIGHTS)((first - second).square_())
    distances = distances - distances.amin(3, keepdim=True)
    descriptors = torch.exp(distances / -(distances.mean(3, keepdim=True) + noise**2))
    features = torch.cat([descriptors, intensity[..., None], weight[..., None]], 3)
    return torch.nn.functional.pad(features, (0, CHANNELS - features.shape[3]))


@on_gpu(_features_in_torch)
def image_features(intensity: torch.Tensor, weight: torch.Tensor, noise: float) -> torch.Tensor:
    """Contrast well under `noise` leaves the descriptor flat."""
    squares = empty(*intensity.shape, DESCRIPTORS)
    over_slices(_pair_differences, squares, np.pad(intensity.numpy(), 1, mode="edge"), NEIGHBOUR_PAIRS + 1)
    distances = Separable.convolution(intensity.shape, PATCH_WEIGHTS)(squares)
    features = empty(*intensity.shape, CHANNELS)
    over_slices(_assemble, features, distances, intensity.contiguous(), weight.contiguous(), noise**2)
    return features
