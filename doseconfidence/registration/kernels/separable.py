"""Linear maps that act on each axis in turn: smoothing, window sums and B-spline evaluation."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from doseconfidence.numerics.banded import Band, band_of, combine
from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.learning.devices import empty, on_gpu, sent
from doseconfidence.numerics.simd import load, store
from doseconfidence.registration.kernels.launch import over_slices
from doseconfidence.space import Array


@vectorised
def _apply(start: int, stop: int, target: Array, source: Array, along_k: Band, along_j: Band, along_i: Band) -> None:
    _, rows, columns, channels = source.shape
    plane, line = np.empty(rows * columns * channels, np.float32), np.empty(columns * channels, np.float32)
    (first_k, weights_k), (first_j, weights_j), (first_i, weights_i) = along_k, along_j, along_i
    for k in range(start, stop):
        combine(source, first_k[k] * len(plane), weights_k, k, len(plane), plane, 0)
        for j in range(target.shape[1]):
            combine(plane, first_j[j] * len(line), weights_j, j, len(line), line, 0)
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
        self.bands = [band_of(matrix) for matrix in matrices]
        self.transposed_bands = [band_of(matrix.T) for matrix in matrices]
        self._matrices_on = cache(lambda device: [sent(matrix, device) for matrix in matrices])

    @staticmethod
    def convolution(shape: Sequence[int], weights: Sequence[float] | Array) -> "Separable":
        """With the edge voxels repeated outward."""
        return _convolution(tuple(shape), tuple(weights))

    def multiplied(self, field: torch.Tensor) -> torch.Tensor:
        """The same in plain torch, for any number of channels."""
        for matrix in self._matrices_on(field.device):
            field = torch.tensordot(field, matrix, ([0], [1]))
        return field.movedim(0, 3)

    @on_gpu(lambda self, field: self.multiplied(field))
    def __call__(self, field: torch.Tensor) -> torch.Tensor:
        if tuple(field.shape[:3]) != self.input_shape or field.shape[3] % 4:
            raise ValueError(f"expected {self.input_shape} and a multiple of four channels, got {field.shape}")
        return _Apply.apply(field, self)


@lru_cache(maxsize=64)
def _convolution(shape: tuple[int, ...], weights: tuple[float, ...]) -> Separable:
    return Separable([taps_matrix(size, size, lambda row: (row - len(weights) // 2, weights)) for size in shape])


def taps_matrix(outputs: int, inputs: int, taps: Callable[[int], tuple[int, Sequence[float] | Array]]) -> Array:
    """`taps(row)` gives a row's first column and weights. Columns past either end fall on that end."""
    matrix = np.zeros((outputs, inputs))
    for row in range(outputs):
        first, weights = taps(row)
        np.add.at(matrix[row], np.arange(first, first + len(weights)).clip(0, inputs - 1), weights)
    return matrix
