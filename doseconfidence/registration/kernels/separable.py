"""Linear maps that act on each axis in turn: smoothing, window sums and B-spline evaluation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from doseconfidence.compute import vectorised
from doseconfidence.lanes import load, store
from doseconfidence.registration.kernels.launch import empty, over_slices
from doseconfidence.space import Array

Band = tuple[Array, Array]
"""A banded matrix: each row's first column, and its weights from there on."""


def _band(matrix: Array) -> Band:
    used = matrix != 0
    first, last = used.argmax(1), matrix.shape[1] - 1 - used[:, ::-1].argmax(1)
    width = int(np.max((last - first)[used.any(1)], initial=0)) + 1
    first = np.minimum(first, matrix.shape[1] - width)
    return first, np.take_along_axis(matrix, first[:, None] + np.arange(width), 1).astype(np.float32)


@vectorised
def _combine(source: Array, start: int, weights: Array, row: int, length: int, target: Array, at: int) -> None:
    """The weighted sum of consecutive runs of `length` values, a multiple of four."""
    wide = length - length % 16
    for n in range(0, wide, 16):
        sixteen = load(source, start + n, 16) * weights[row, 0]
        for tap in range(1, weights.shape[1]):
            sixteen = sixteen + load(source, start + tap * length + n, 16) * weights[row, tap]
        store(target, at + n, sixteen)
    for n in range(wide, length, 4):
        four = load(source, start + n, 4) * weights[row, 0]
        for tap in range(1, weights.shape[1]):
            four = four + load(source, start + tap * length + n, 4) * weights[row, tap]
        store(target, at + n, four)


@vectorised
def _apply(start: int, stop: int, target: Array, source: Array, along_k: Band, along_j: Band, along_i: Band) -> None:
    _, rows, columns, channels = source.shape
    plane, line = np.empty(rows * columns * channels, np.float32), np.empty(columns * channels, np.float32)
    (first_k, weights_k), (first_j, weights_j), (first_i, weights_i) = along_k, along_j, along_i
    for k in range(start, stop):
        _combine(source, first_k[k] * len(plane), weights_k, k, len(plane), plane, 0)
        for j in range(target.shape[1]):
            _combine(plane, first_j[j] * len(line), weights_j, j, len(line), line, 0)
            at = (k * target.shape[1] + j) * target.shape[2] * channels
            for channel in range(0, channels, 4):  # runs this short cannot pay for a call each
                for i in range(target.shape[2]):
                    first = first_i[i] * channels + channel
                    four = load(line, first, 4) * weights_i[i, 0]
                    for tap in range(1, weights_i.shape[1]):
                        four = four + load(line, first + tap * channels, 4) * weights_i[i, tap]
                    store(target, at + i * channels + channel, four)


def _run(field: torch.Tensor, bands: Sequence[Band]) -> torch.Tensor:
    result = empty(*(len(first) for first, _ in bands), field.shape[3])
    over_slices(_apply, result, field.contiguous(), *bands)
    return result


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, field: torch.Tensor, operator: "Separable") -> torch.Tensor:
        context.operator = operator
        return _run(field, operator.bands)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _run(gradient, context.operator.transposed_bands), None


class Separable:
    """One (outputs, inputs) matrix for each of k, j and i."""

    def __init__(self, matrices: Sequence[Array]) -> None:
        self.input_shape = tuple(matrix.shape[1] for matrix in matrices)
        self.bands = [_band(matrix) for matrix in matrices]
        self.transposed_bands = [_band(matrix.T) for matrix in matrices]

    @classmethod
    def convolution(cls, shape: Sequence[int], weights: Sequence[float] | Array) -> "Separable":
        """With the edge voxels repeated outward."""
        return cls([taps_matrix(size, size, lambda row: (row - len(weights) // 2, weights)) for size in shape])

    def __call__(self, field: torch.Tensor) -> torch.Tensor:
        if tuple(field.shape[:3]) != self.input_shape or field.shape[3] % 4:
            raise ValueError(f"expected {self.input_shape} and a multiple of four channels, got {field.shape}")
        return _Apply.apply(field, self)


def taps_matrix(outputs: int, inputs: int, taps: Callable[[int], tuple[int, Sequence[float] | Array]]) -> Array:
    """`taps(row)` gives a row's first column and weights. Columns past either end fall on that end."""
    matrix = np.zeros((outputs, inputs))
    for row in range(outputs):
        first, weights = taps(row)
        np.add.at(matrix[row], np.arange(first, first + len(weights)).clip(0, inputs - 1), weights)
    return matrix
