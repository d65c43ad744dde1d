"""The moving image's features at displaced positions. Its grid is the fixed one plus a margin on every side."""

from typing import Any

import numpy as np
import torch

from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.learning.devices import empty, on_gpu
from doseconfidence.numerics.simd import element, load, store, total
from doseconfidence.registration.kernels.features import CHANNELS, DESCRIPTORS, INTENSITY, WEIGHT
from doseconfidence.registration.kernels.launch import over_slices
from doseconfidence.registration.kernels.portable import indices_of, sampled
from doseconfidence.registration.kernels.trilinear import Cell, cell_at, interpolate
from doseconfidence.space import Array

IS_DESCRIPTOR = (np.arange(CHANNELS) < DESCRIPTORS).astype(np.float32)


@vectorised
def _displaced_cell(shape: tuple[int, ...], margin: int, i: int, j: int, k: int, shift: Any) -> Cell:
    x, y, z = np.float32(i + margin), np.float32(j + margin), np.float32(k + margin)
    return cell_at(shape, x + element(shift, 0), y + element(shift, 1), z + element(shift, 2))


@vectorised
def _sample(start: int, stop: int, warped: Array, moving: Array, displacement: Array) -> None:
    _, rows, columns, _ = warped.shape
    margin = (len(moving) - len(warped)) // 2
    for k in range(start, stop):
        for j in range(rows):
            for i in range(columns):
                n = (k * rows + j) * columns + i
                cell = _displaced_cell(moving.shape, margin, i, j, k, load(displacement, 4 * n, 4))
                store(warped, CHANNELS * n, interpolate(moving, cell, CHANNELS)[0])


def _warped_in_torch(moving: torch.Tensor, displacement: torch.Tensor) -> torch.Tensor:
    return sampled(moving, indices_of(displacement) + (len(moving) - len(displacement)) // 2 + displacement[..., :3])


@on_gpu(torch.no_grad()(_warped_in_torch))
def warped_features(moving: torch.Tensor, displacement: torch.Tensor) -> torch.Tensor:
    """All channels, without gradients."""
    warped = empty(*displacement.shape[:3], CHANNELS)
    over_slices(_sample, warped, moving, displacement)
    return warped


@vectorised
def _compare(
    start: int,
    stop: int,
    displacement: Array,
    fixed: Array,
    fixed_weight: Array,
    moving: Array,
    intensity: Array,
    weight: Array,
    slopes: Array,
) -> float:
    _, rows, columns, _ = fixed.shape
    margin = (len(moving) - len(fixed)) // 2
    is_descriptor, mismatch = load(IS_DESCRIPTOR, 0, CHANNELS), 0.0
    for k in range(start, stop):
        for j in range(rows):
            for i in range(columns):
                if fixed_weight[k, j, i] == 0:
                    intensity[k, j, i], weight[k, j, i] = 0, 0
                    continue
                n = (k * rows + j) * columns + i
                cell = _displaced_cell(moving.shape, margin, i, j, k, load(displacement, 4 * n, 4))
                values, along_i, along_j, along_k = interpolate(moving, cell, CHANNELS)
                both = fixed_weight[k, j, i] * element(values, WEIGHT)
                intensity[k, j, i], weight[k, j, i] = element(values, INTENSITY), both
                difference = (values - load(fixed, CHANNELS * n, CHANNELS)) * is_descriptor
                weighted = difference * both
                mismatch += total(weighted * difference)
                slopes[k, j, i, 0], slopes[k, j, i, 4] = total(weighted * along_i), element(along_i, INTENSITY)
                slopes[k, j, i, 1], slopes[k, j, i, 5] = total(weighted * along_j), element(along_j, INTENSITY)
                slopes[k, j, i, 2], slopes[k, j, i, 6] = total(weighted * along_k), element(along_k, INTENSITY)
                slopes[k, j, i, 3], slopes[k, j, i, 7] = 0, 0
    return mismatch


_ZEROS = np.zeros(4, np.float32)


@vectorised
def _compare_backward(
    start: int, stop: int, gradient: Array, slopes: Array, weight: Array, by_mismatch: float, by_intensity: Array
) -> None:
    _, rows, columns, _ = gradient.shape
    for k in range(start, stop):
        for j in range(rows):
            for i in range(columns):
                n = (k * rows + j) * columns + i
                summed = load(_ZEROS, 0, 4)
                if weight[k, j, i] > 0:
                    summed = load(slopes, 8 * n, 4) * by_mismatch + load(slopes, 8 * n + 4, 4) * by_intensity[k, j, i]
                store(gradient, 4 * n, summed)


@vectorised
def _resample(
    start: int,
    stop: int,
    intensity: Array,
    weight: Array,
    slopes: Array,
    displacement: Array,
    fixed_weight: Array,
    moving: Array,
) -> None:
    _, rows, columns = intensity.shape
    margin = (len(moving) - len(intensity)) // 2
    for k in range(start, stop):
        for j in range(rows):
            for i in range(columns):
                n = (k * rows + j) * columns + i
                if fixed_weight[k, j, i] == 0:
                    intensity[k, j, i], weight[k, j, i] = 0, 0
                    store(slopes, 4 * n, load(_ZEROS, 0, 4))
                    continue
                cell = _displaced_cell(moving.shape, margin, i, j, k, load(displacement, 4 * n, 4))
                values, along_i, along_j, along_k = interpolate(moving, cell, 2)
                intensity[k, j, i], weight[k, j, i] = element(values, 0), fixed_weight[k, j, i] * element(values, 1)
                slopes[k, j, i, 0], slopes[k, j, i, 1] = element(along_i, 0), element(along_j, 0)
                slopes[k, j, i, 2], slopes[k, j, i, 3] = element(along_k, 0), 0


@vectorised
def _resample_backward(start: int, stop: int, slopes: Array, by_intensity: Array) -> None:
    flat = by_intensity.ravel()
    for n in range(start * by_intensity[0].size, stop * by_intensity[0].size):
        store(slopes, 4 * n, load(slopes, 4 * n, 4) * flat[n])


class _Resample(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, displacement: torch.Tensor, fixed_weight: torch.Tensor, moving: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        intensity = empty(*fixed_weight.shape)
        weight = empty(*fixed_weight.shape)
        context.slopes = empty(*displacement.shape)
        over_slices(_resample, intensity, weight, context.slopes, displacement.contiguous(), fixed_weight, moving)
        context.mark_non_differentiable(weight)
        context.set_materialize_grads(False)
        return intensity, weight

    @staticmethod
    def backward(context: Any, by_intensity: torch.Tensor, _: None) -> tuple[torch.Tensor, None, None]:
        slopes = vars(context).pop("slopes")  # they become the gradient, so there is no second pass
        over_slices(_resample_backward, slopes, by_intensity.contiguous())
        return slopes, None, None


def _resample_in_torch(
    displacement: torch.Tensor, fixed_weight: torch.Tensor, moving: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    intensity, in_view = _warped_in_torch(moving, displacement).unbind(3)
    return intensity * (fixed_weight > 0), fixed_weight * in_view.detach()


@on_gpu(_resample_in_torch)
def resample(
    displacement: torch.Tensor, fixed_weight: torch.Tensor, moving: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Like `compare`, for a `moving` image that has only the channels intensity and weight."""
    return _Resample.apply(displacement, fixed_weight, moving)


class _Compare(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, displacement: torch.Tensor, fixed: torch.Tensor, fixed_weight: torch.Tensor, moving: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        shape = fixed_weight.shape
        intensity, weight, slopes = empty(*shape), empty(*shape), empty(*shape, 8)
        parts = over_slices(_compare, displacement.contiguous(), fixed, fixed_weight, moving, intensity, weight, slopes)
        context.save_for_backward(slopes, weight)
        context.mark_non_differentiable(weight)
        return torch.tensor(sum(parts) / DESCRIPTORS), intensity, weight

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        (slopes, weight), (by_mismatch, by_intensity, _) = context.saved_tensors, gradients
        gradient = empty(*weight.shape, 4)
        scale = 2 * float(by_mismatch) / DESCRIPTORS
        over_slices(_compare_backward, gradient, slopes, weight, scale, by_intensity.contiguous())
        return gradient, None, None, None


def _compare_in_torch(
    displacement: torch.Tensor, fixed: torch.Tensor, fixed_weight: torch.Tensor, moving: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    descriptors, intensity, in_view = _warped_in_torch(moving[..., : WEIGHT + 1], displacement).split(
        [DESCRIPTORS, 1, 1], 3
    )
    weight = fixed_weight * in_view[..., 0].detach()
    mismatch = (weight * (descriptors - fixed[..., :DESCRIPTORS]).square().mean(3)).sum()
    return mismatch, intensity[..., 0] * (fixed_weight > 0), weight


@on_gpu(_compare_in_torch)
def compare(
    displacement: torch.Tensor, fixed: torch.Tensor, fixed_weight: torch.Tensor, moving: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The weighted sum of squared descriptor differences, the warped intensity, and each voxel's weight.

    The weight carries no gradient, so nothing is gained by pushing tissue out of the field of view.
    """
    return _Compare.apply(displacement, fixed, fixed_weight, moving)
