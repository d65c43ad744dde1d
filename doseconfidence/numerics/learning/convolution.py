"""A convolution over listed neighbours. On a CPU, torch is half as fast at that, and at small dense ones too."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from doseconfidence.numerics.compute import borrowing, in_blocks
from doseconfidence.numerics.learning.devices import empty, on_gpu
from doseconfidence.numerics.simd import load, store

Array = NDArray[Any]
_LANES = 16
"""Four sums of so many fill a CPU's registers. The numbers of channels must be multiples of it."""
_VOXELS_IN_CACHE = 128
_PRODUCTS_PER_TASK = 1 << 28


def with_none(features: Tensor) -> Tensor:
    """With a last row of zeros, which stands for no voxel."""
    return functional.pad(features, (0, 0, 0, 1))


def gathered(features: Tensor, numbers: Tensor) -> Tensor:
    return with_none(features).index_select(0, numbers.ravel()).view(len(numbers), -1)


@borrowing
def _convolve(start: int, stop: int, result: Array, features: Array, neighbours: Array, weight: Array) -> None:
    """`weight` is (outputs / lanes, taps, inputs, lanes)."""
    (groups, taps, inputs, _), outputs = weight.shape, result.shape[1]
    for group in range(groups):
        for first in range(start, stop, 4):
            second, third, fourth = min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)
            a = b = c = d = load(features, features.size - inputs, _LANES)  # zeros
            for tap in range(taps):
                p, q = np.uint64(neighbours[first, tap]), np.uint64(neighbours[second, tap])
                r, s = np.uint64(neighbours[third, tap]), np.uint64(neighbours[fourth, tap])
                for channel in range(np.uint64(inputs)):
                    factors = load(weight, ((group * taps + tap) * inputs + np.int64(channel)) * _LANES, _LANES)
                    a, b = a + factors * features[p, channel], b + factors * features[q, channel]
                    c, d = c + factors * features[r, channel], d + factors * features[s, channel]
            store(result, first * outputs + group * _LANES, a)
            store(result, second * outputs + group * _LANES, b)
            store(result, third * outputs + group * _LANES, c)
            store(result, fourth * outputs + group * _LANES, d)


@borrowing
def _correlate(start: int, stop: int, sums: Array, features: Array, neighbours: Array, gradient: Array) -> None:
    """Add these taps' part of the weight's gradient to `sums`."""
    _, inputs, outputs = sums.shape
    for first in range(0, len(gradient), _VOXELS_IN_CACHE):
        for tap in range(start, stop):
            for output in range(0, outputs, _LANES):
                for channel in range(0, inputs, 4):
                    at = (tap * inputs + channel) * outputs + output
                    a, b = load(sums, at, _LANES), load(sums, at + outputs, _LANES)
                    c, d = load(sums, at + 2 * outputs, _LANES), load(sums, at + 3 * outputs, _LANES)
                    for voxel in range(np.uint64(first), np.uint64(min(first + _VOXELS_IN_CACHE, len(gradient)))):
                        factors = load(gradient, np.int64(voxel) * outputs + output, _LANES)
                        near = np.int64(neighbours[voxel, np.uint64(tap)]) * inputs + channel
                        a, b = a + factors * features.flat[near], b + factors * features.flat[near + 1]
                        c, d = c + factors * features.flat[near + 2], d + factors * features.flat[near + 3]
                    store(sums, at, a)
                    store(sums, at + outputs, b)
                    store(sums, at + 2 * outputs, c)
                    store(sums, at + 3 * outputs, d)


def _copied_with_none(features: Tensor) -> Tensor:
    padded = empty(len(features) + 1, features.shape[1])
    padded[:-1], padded[-1] = features, 0
    return padded


def _convolved(padded: Tensor, neighbours: Tensor, weight: Tensor) -> Tensor:
    result = empty(len(neighbours), weight.shape[2])
    in_groups = weight.unflatten(2, (-1, _LANES)).movedim(2, 0).contiguous()
    arrays = [each.numpy() for each in (result, padded, neighbours, in_groups)]
    in_blocks(lambda *run: _convolve(*run, *arrays), len(result), _PRODUCTS_PER_TASK // weight.numel() + 1)
    return result


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, neighbours: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(padded := _copied_with_none(features), neighbours, weight)
        return _convolved(padded, neighbours, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        padded, neighbours, weight = context.saved_tensors
        by_weight, gradient = weight.new_zeros(weight.shape), _copied_with_none(gradient)
        arrays = [each.numpy() for each in (by_weight, padded, neighbours, gradient[:-1])]
        in_blocks(lambda *taps: _correlate(*taps, *arrays), len(weight), 7)
        # Neighbours are mutual, so this gradient can be gathered too.
        return _convolved(gradient, neighbours, weight.flip(0).transpose(1, 2)), None, by_weight


class _ConvolutionInTorch(torch.autograd.Function):
    """Left to itself, torch would keep every voxel's neighbours, and scatter their gradients."""

    @staticmethod
    def forward(context: Any, features: Tensor, neighbours: Tensor, weight: Tensor) -> Tensor:
        matrix = weight.flatten(0, 1)
        features = features.to((matrix[:1] @ matrix[:1].T).dtype)  # the precision in which products are taken now
        context.save_for_backward(features, neighbours, weight)
        return gathered(features, neighbours) @ matrix

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        features, neighbours, weight = context.saved_tensors
        near, reversed_weight = gathered(gradient, neighbours), weight.flip(0).transpose(1, 2).to(gradient.dtype)
        by_weight = (near.T @ features).view(reversed_weight.shape).transpose(1, 2).flip(0)
        return near @ reversed_weight.flatten(0, 1), None, by_weight


@on_gpu(_ConvolutionInTorch.apply)
def convolved(features: Tensor, neighbours: Tensor, weight: Tensor) -> Tensor:
    """Of (voxels, inputs) by (taps, inputs, outputs). `neighbours` is (voxels, taps); reversed taps are opposite."""
    return _Convolution.apply(features.float(), neighbours, weight)
