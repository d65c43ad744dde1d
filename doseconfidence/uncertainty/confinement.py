"""The in/out rule: a point is mapped into the counterparts of just those confined structures that hold it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from doseconfidence.numerics.compute import borrowing
from doseconfidence.space import Array, Grid, Structure
from doseconfidence.uncertainty.ball import Triple

_FINEST_MM = 0.75
_MOST_VOXELS = 16_000_000


class Confinement(NamedTuple):
    """The counterparts as bits, on a subdivision of the dose's voxels. Empty without the rule."""

    memberships: Array
    parts: Array
    first: Array
    """The subdivision's index, along (i, j, k), at which `memberships` starts."""

    @classmethod
    def of(cls, counterparts: Sequence[Structure], dose_grid: Grid) -> "Confinement":
        if not counterparts:
            return cls(np.empty((0, 0, 0), np.uint32), np.ones(3), np.zeros(3))
        corners = np.array([dose_grid.to_index(each.grid.corners_mm) for each in counterparts]) + 0.5
        box_cc = np.ptp(corners, axis=(0, 1)).prod() * dose_grid.voxel_cc
        parts = np.round(dose_grid.spacing_mm / max(_FINEST_MM, np.cbrt(1000 * box_cc / _MOST_VOXELS))).clip(min=1)
        starts, stops = np.floor(corners.min(1) * parts).astype(int), np.ceil(corners.max(1) * parts).astype(int)
        first, fine = starts.min(0), dose_grid.subdivided(parts.astype(int))
        memberships = np.zeros((stops.max(0) - first)[::-1], np.uint32)
        for bit, (structure, start, stop) in enumerate(zip(counterparts, starts, stops, strict=True)):
            box = memberships[tuple(map(slice, (start - first)[::-1], (stop - first)[::-1]))]
            box[structure.mask_on(fine.window(start, box.shape))] |= np.uint32(1 << bit)
        return cls(memberships, parts, first.astype(float))


@borrowing
def is_admissible(rule: Confinement, membership: int, centre: Triple, scale: float, offsets: Array, n: int) -> bool:
    """Whether the point `centre + scale * offsets[:, n]`, in the dose's indices, has this membership."""
    depth, rows, columns = rule.memberships.shape
    i = (centre[0] + scale * offsets[0, n] + 0.5) * rule.parts[0] - rule.first[0]
    j = (centre[1] + scale * offsets[1, n] + 0.5) * rule.parts[1] - rule.first[1]
    k = (centre[2] + scale * offsets[2, n] + 0.5) * rule.parts[2] - rule.first[2]
    if min(i, j, k) < 0 or i >= columns or j >= rows or k >= depth:
        return membership == 0
    return bool(rule.memberships[np.uint64(k), np.uint64(j), np.uint64(i)] == membership)


@borrowing
def confine(
    rule: Confinement, membership: int, centre: Triple, radius_mm: float, offsets: Array, spares: Array, first: int
) -> bool:
    """Replace each inadmissible offset by an admissible spare. False, with nothing replaced, if there is none.

    Each offset searches on from a spare of its own, so that neighbouring points and other fractions choose alike.
    """
    count, found = spares.shape[1], -1
    for n in range(offsets.shape[1]):
        if is_admissible(rule, membership, centre, radius_mm, offsets, n):
            continue
        start = first + 8 * n
        if found < start:
            found = start
            while not is_admissible(rule, membership, centre, radius_mm, spares, found & (count - 1)):
                found += 1
                if found == start + count:
                    return False
        for axis in range(3):
            offsets[axis, n] = spares[axis, found & (count - 1)]
    return True
