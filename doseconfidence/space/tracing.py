"""From a mask's slice to polygons along the borders of its pixels."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
from scipy import ndimage

from doseconfidence.space.grid import Array

_Corner = tuple[int, int]
"""The row and column of the pixel whose first corner it is."""


def _borders(padded: Array) -> dict[_Corner, list[_Corner]]:
    """Where each leads from its start, with the mask on its right."""
    ends = defaultdict(list)
    for start, end, outside in (
        ((0, 0), (0, 1), (-1, 0)),
        ((0, 1), (1, 1), (0, 1)),
        ((1, 1), (1, 0), (1, 0)),
        ((1, 0), (0, 0), (0, -1)),
    ):
        pixels = np.argwhere(padded & ~np.roll(padded, np.negative(outside), (0, 1)))
        for first, second in zip((pixels + start).tolist(), (pixels + end).tolist(), strict=True):
            ends[tuple(first)].append(tuple(second))
    return ends


def _add_keyholes(ends: dict[_Corner, list[_Corner]], padded: Array) -> None:
    """A channel of no width leads from each hole to the next border above. Not all readers take nested contours."""
    gaps, _ = ndimage.label(~padded, np.ones((3, 3)))
    for first in np.unique(gaps, return_index=True)[1][2:]:  # after the mask and the outside
        row, column = divmod(int(first), padded.shape[1])
        top = next(each for each in range(row - 1, 0, -1) if (each, column) in ends)
        for upper, lower in pairwise((each, column) for each in range(top, row + 1)):
            ends[upper].append(lower)
            ends[lower].append(upper)


def polygons_around(mask: Array) -> list[Array]:
    """(n, 2) corners as (column, row) indices. They enclose just the mask's pixels, so they have its area."""
    if not mask.any():
        return []
    ends, polygons = _borders(padded := np.pad(mask, 1)), []
    _add_keyholes(ends, padded)
    for start in sorted(ends):
        path, circuit = [start], []
        while path:  # Hierholzer's circuit through all borders that touch
            if ends[path[-1]]:
                path.append(ends[path[-1]].pop())
            else:
                circuit.append(path.pop())
        if len(circuit) > 1:
            corners = np.array(circuit[1:])
            is_turn = (2 * corners != np.roll(corners, 1, 0) + np.roll(corners, -1, 0)).any(1)
            polygons.append(corners[is_turn, ::-1] - 1.5)
    return polygons
