"""Banded matrices in compiled loops. BLAS's threads would stall on such small products while another program runs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from doseconfidence.numerics.compute import vectorised
from doseconfidence.numerics.simd import load, store

Band = tuple[NDArray[Any], NDArray[Any]]
"""Each row's first column, and its weights from there on."""


def band_of(matrix: NDArray[Any]) -> Band:
    used = matrix != 0
    first, last = used.argmax(1), matrix.shape[1] - 1 - used[:, ::-1].argmax(1)
    width = int(np.max((last - first)[used.any(1)], initial=0)) + 1
    first = np.minimum(first, matrix.shape[1] - width)
    return first, np.take_along_axis(matrix, first[:, None] + np.arange(width), 1).astype(np.float32, order="C")


@vectorised
def combine(source: Any, start: int, weights: Any, row: int, length: int, target: Any, at: int) -> None:
    """The weighted sum of consecutive runs of `length` values."""
    wide = length - length % 16
    for n in range(0, wide, 16):
        sixteen = load(source, start + n, 16) * weights[row, 0]
        for tap in range(1, weights.shape[1]):
            sixteen = sixteen + load(source, start + tap * length + n, 16) * weights[row, tap]
        store(target, at + n, sixteen)
    for n in range(wide, length - 3, 4):
        four = load(source, start + n, 4) * weights[row, 0]
        for tap in range(1, weights.shape[1]):
            four = four + load(source, start + tap * length + n, 4) * weights[row, tap]
        store(target, at + n, four)
    for n in range(length - length % 4, length):
        one = load(source, start + n, 1) * weights[row, 0]
        for tap in range(1, weights.shape[1]):
            one = one + load(source, start + tap * length + n, 1) * weights[row, tap]
        store(target, at + n, one)


@vectorised
def product(band: Band, matrix: NDArray[Any]) -> NDArray[Any]:
    """`matrix` is C-contiguous float32."""
    (first, weights), length = band, matrix.shape[1]
    result = np.empty((len(first), length), np.float32)
    for row in range(len(first)):
        combine(matrix, first[row] * length, weights, row, length, result, row * length)
    return result
