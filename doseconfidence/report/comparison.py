"""Two registered scans in one picture, for the report and for the slice views."""

import numpy as np

from doseconfidence.report.pictures import Painter, window_of
from doseconfidence.space import Array, Volume

OVERLAY_LEVELS = 16
_SQUARES_ACROSS = 8


def overlay(fixed: Painter, moving: Painter) -> Painter:
    return lambda points_mm: fixed(points_mm) * [1, 0, 1] + moving(points_mm) * [0, 1, 0]


def _levels(image: Volume, count: int) -> Array:
    low, high = window_of(image)
    scaled = np.subtract(image.values, low, dtype=np.float32)
    scaled *= count / (high - low)
    return scaled.clip(0, count - 1, out=scaled).astype(np.uint8)


def overlay_indices(fixed: Volume, warped: Volume) -> Volume:
    """`OVERLAY_LEVELS` times the fixed scan's level of grey, plus the warped one's."""
    return Volume(
        _levels(fixed, OVERLAY_LEVELS) * np.uint8(OVERLAY_LEVELS) + _levels(warped, OVERLAY_LEVELS), fixed.grid
    )


def checkerboard(fixed: Volume, warped: Volume) -> Volume:
    """Each in its own window, from 0 to 255."""
    grid = fixed.grid
    square_mm = np.median(grid.size * grid.spacing_mm) / _SQUARES_ACROSS
    i, j, k = (np.arange(size) * mm // square_mm % 2 == 1 for size, mm in zip(grid.size, grid.spacing_mm, strict=True))
    return Volume(np.where(k[:, None, None] ^ j[:, None] ^ i, _levels(warped, 256), _levels(fixed, 256)), grid)
