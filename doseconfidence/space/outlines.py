"""The compiled geometry behind `Contours`: polygons on planes, and the slabs between pairs of them."""

import math
from typing import NamedTuple

import numpy as np

from doseconfidence.numerics.compute import compiled
from doseconfidence.space.interpolation import Array

_BANDS = 128
_LEAST_ROWS = 64
_HANDOVERS = 256
_MOST_CANDIDATES = 2e7
# Steps of the two-dimensional low-discrepancy sequence built on the plastic number.
_STEP_I, _STEP_J = 0.7548776662466927, 0.5698402909980532
_KEPT, _LOST, _GAINED = range(3)


class Outlines(NamedTuple):
    """Each plane's edges, listed again under every band of j that they touch."""

    edges: Array
    first_edges: Array
    boxes: Array
    """(planes, 4): the least i and j, and the greatest."""
    listed: Array
    first_listed: Array
    """Into `listed`, for each band of each plane."""


class Slabs(NamedTuple):
    bottoms: Array
    tops: Array
    planes: Array
    """(slabs, 2): the planes below and above; the same one twice for a cap."""
    handovers: Array
    """(slabs, 2, quantiles): `_handover` over the area that only the lower, and only the upper plane holds."""
    mean_areas: Array


@compiled
def _band(boxes: Array, plane: int, j: float) -> int:
    proportion = (j - boxes[plane, 1]) / (boxes[plane, 3] - boxes[plane, 1] + 1e-9)
    return int(min(max(proportion * _BANDS, 0.0), _BANDS - 1.0))


@compiled
def _listing(edges: Array, first_edges: Array, boxes: Array) -> tuple[Array, Array]:
    reach, starts = np.empty((len(edges), 2), np.int64), np.zeros(len(boxes) * _BANDS + 1, np.int64)
    for plane in range(len(boxes)):
        for edge in range(first_edges[plane], first_edges[plane + 1]):
            one, other = _band(boxes, plane, edges[edge, 1]), _band(boxes, plane, edges[edge, 3])
            reach[edge, 0], reach[edge, 1] = plane * _BANDS + min(one, other), plane * _BANDS + max(one, other) + 1
            for band in range(reach[edge, 0], reach[edge, 1]):
                starts[band + 1] += 1
    starts = np.cumsum(starts)
    listed, free = np.empty(starts[-1], np.int32), starts.copy()
    for edge in range(len(edges)):
        for band in range(reach[edge, 0], reach[edge, 1]):
            listed[free[band]] = edge
            free[band] += 1
    return listed, starts


def indexed(edges: Array, first_edges: Array) -> Outlines:
    boxes = np.hstack([extreme.reduceat(edges[:, :2], first_edges[:-1]) for extreme in (np.minimum, np.maximum)])
    return Outlines(edges, first_edges, boxes, *_listing(edges, first_edges, boxes))


@compiled
def _spans(edges: Array, edge: int, j: float) -> bool:
    return (edges[edge, 1] <= j) != (edges[edge, 3] <= j)


@compiled
def _crossing(edges: Array, edge: int, j: float) -> float:
    proportion = (j - edges[edge, 1]) / (edges[edge, 3] - edges[edge, 1])
    return edges[edge, 0] + proportion * (edges[edge, 2] - edges[edge, 0])


@compiled
def _holds(outlines: Outlines, plane: int, i: float, j: float) -> bool:
    edges, band, inside = outlines.edges, plane * _BANDS + _band(outlines.boxes, plane, j), False
    for n in range(outlines.first_listed[band], outlines.first_listed[band + 1]):
        edge = outlines.listed[n]
        if _spans(edges, edge, j) and _crossing(edges, edge, j) > i:
            inside = not inside
    return inside


@compiled
def _distance(outlines: Outlines, plane: int, i: float, j: float) -> float:
    edges, home, least_squared = outlines.edges, _band(outlines.boxes, plane, j), np.inf
    band_height = (outlines.boxes[plane, 3] - outlines.boxes[plane, 1]) / _BANDS
    for turn in range(2 * _BANDS):
        away = (turn + 1) // 2
        if away > 1 and ((away - 1) * band_height) ** 2 > least_squared:
            break
        band = home + (away if turn % 2 else -away)
        if 0 <= band < _BANDS:
            band += plane * _BANDS
            for n in range(outlines.first_listed[band], outlines.first_listed[band + 1]):
                edge = outlines.listed[n]
                x, y = i - edges[edge, 0], j - edges[edge, 1]
                dx, dy = edges[edge, 2] - edges[edge, 0], edges[edge, 3] - edges[edge, 1]
                along = min(max((x * dx + y * dy) / (dx * dx + dy * dy + 1e-30), 0.0), 1.0)
                least_squared = min(least_squared, (x - along * dx) ** 2 + (y - along * dy) ** 2)
    return math.sqrt(least_squared)


@compiled
def distances(outlines: Outlines, planes: Array, points: Array) -> Array:
    found = np.empty(len(points))
    for n in range(len(points)):
        found[n] = _distance(outlines, planes[n], points[n, 0], points[n, 1])
    return found


@compiled
def _handover(outlines: Outlines, lower: int, upper: int, i: float, j: float) -> float:
    """The proportion of the way up at which a blend of the two planes' signed distances changes its sign."""
    below, above = _distance(outlines, lower, i, j), _distance(outlines, upper, i, j)
    return below / (below + above + 1e-30)


@compiled
def _trapezoids(outlines: Outlines, lower: int, upper: int, rows: Array) -> Array:
    """Both planes' regions cut up along `rows`, as (kind, left edge, right edge, least j, height, area)."""
    edges, found, count = outlines.edges, np.empty((4 * len(rows), 6)), 0
    crossings = np.empty((np.diff(outlines.first_edges).max() * 2, 3))
    for row in range(len(rows) - 1):
        j, height, met = (rows[row] + rows[row + 1]) / 2, rows[row + 1] - rows[row], 0
        for side in range(1 + (upper != lower)):
            band = (lower + side) * _BANDS + _band(outlines.boxes, lower + side, j)
            for edge in outlines.listed[outlines.first_listed[band] : outlines.first_listed[band + 1]]:
                if _spans(edges, edge, j):
                    i, place = _crossing(edges, edge, j), met
                    while place and crossings[place - 1, 0] > i:
                        for column in range(3):
                            crossings[place, column] = crossings[place - 1, column]
                        place -= 1
                    crossings[place, 0], crossings[place, 1] = i, edge
                    crossings[place, 2] = 3 if upper == lower else 1 + side
                    met += 1
        if count + met > len(found):
            found = np.concatenate((found, np.empty((count + met, 6))))
        held_by = 0
        for n in range(met - 1):
            held_by ^= int(crossings[n, 2])
            if held_by:
                found[count, 0], found[count, 1], found[count, 2] = held_by % 3, crossings[n, 1], crossings[n + 1, 1]
                found[count, 3], found[count, 4] = rows[row], height
                found[count, 5] = height * (crossings[n + 1, 0] - crossings[n, 0])
                count += 1
    return found[:count]


@compiled
def _handovers_in(outlines: Outlines, lower: int, upper: int, trapezoids: Array) -> Array:
    found = np.empty(len(trapezoids))
    for n in range(len(trapezoids)):
        j = trapezoids[n, 3] + trapezoids[n, 4] * ((0.5 + n * _STEP_J) % 1)
        left = _crossing(outlines.edges, int(trapezoids[n, 1]), j)
        right = _crossing(outlines.edges, int(trapezoids[n, 2]), j)
        found[n] = _handover(outlines, lower, upper, left + (right - left) * ((0.5 + n * _STEP_I) % 1), j)
    return found


def compare(outlines: Outlines, pairs: Array) -> tuple[Array, Array]:
    """For each pair of planes: the areas held by both, only the lower and only the upper; and `Slabs.handovers`."""
    areas, handovers = np.zeros((3, len(pairs))), np.zeros((len(pairs), 2, _HANDOVERS + 2))
    handovers[..., -1] = 1
    for slab, (lower, upper) in enumerate(pairs.tolist()):
        corners = outlines.edges[outlines.first_edges[lower] : outlines.first_edges[upper + 1], 1]
        rows = np.union1d(corners, np.linspace(corners.min(), corners.max(), _LEAST_ROWS))
        trapezoids = _trapezoids(outlines, lower, upper, rows)
        for kind in (_KEPT, _LOST, _GAINED):
            own = trapezoids[trapezoids[:, 0] == kind]
            area = areas[kind, slab] = own[:, 5].sum()
            if kind != _KEPT and area > 0:
                drawn = own[np.searchsorted(own[:, 5].cumsum(), (np.arange(_HANDOVERS) + 0.5) / _HANDOVERS * area)]
                handovers[slab, kind - 1, 1:-1] = np.sort(_handovers_in(outlines, lower, upper, drawn))
    return areas, handovers


@compiled
def _in_slab(outlines: Outlines, slabs: Slabs, slab: int, i: float, j: float, t: float) -> bool:
    """`t` is the proportion of the way up."""
    lower, upper = slabs.planes[slab, 0], slabs.planes[slab, 1]
    in_lower = _holds(outlines, lower, i, j)
    if upper == lower or in_lower == _holds(outlines, upper, i, j):
        return in_lower
    rank = min(t, 1 - 1e-12) * (_HANDOVERS + 1)
    side, below = 0 if in_lower else 1, int(rank)
    start, end = slabs.handovers[slab, side, below], slabs.handovers[slab, side, below + 1]
    return (_handover(outlines, lower, upper, i, j) < start + (end - start) * (rank - below)) != in_lower


@compiled
def are_inside(outlines: Outlines, slabs: Slabs, points: Array) -> Array:
    inside = np.zeros(len(points), np.bool_)
    for n in range(len(points)):
        i, j, k = points[n, 0], points[n, 1], points[n, 2]
        if slabs.bottoms[0] <= k < slabs.tops[-1]:
            slab = np.searchsorted(slabs.bottoms, k, side="right") - 1
            t = (k - slabs.bottoms[slab]) / (slabs.tops[slab] - slabs.bottoms[slab])
            inside[n] = t < 1 and _in_slab(outlines, slabs, slab, i, j, t)
    return inside


@compiled
def _kept_candidates(outlines: Outlines, slabs: Slabs, boxes: Array, ends: Array, room: int) -> Array:
    """Candidate n lies in the box of the slab within which `ends`, a running count, passes n + 0.5."""
    points, count, slab, start = np.empty((room, 3)), 0, 0, 0.0
    across_i = across_j = 0.5
    for n in range(int(ends[-1] + 0.5)):
        while ends[slab] < n + 0.5:
            start, slab = ends[slab], slab + 1
        across_i, across_j = across_i + _STEP_I, across_j + _STEP_J
        across_i, across_j = across_i - int(across_i), across_j - int(across_j)
        i = boxes[slab, 0] + across_i * (boxes[slab, 2] - boxes[slab, 0])
        j = boxes[slab, 1] + across_j * (boxes[slab, 3] - boxes[slab, 1])
        t = (n + 0.5 - start) / (ends[slab] - start)
        if _in_slab(outlines, slabs, slab, i, j, t):
            if count == len(points):
                points = np.concatenate((points, points))
            points[count, 0], points[count, 1] = i, j
            points[count, 2] = slabs.bottoms[slab] + t * (slabs.tops[slab] - slabs.bottoms[slab])
            count += 1
    return points[:count]


def spread_points(outlines: Outlines, slabs: Slabs, per_voxel: float) -> Array:
    both, thicknesses = outlines.boxes[slabs.planes], slabs.tops - slabs.bottoms
    boxes = np.hstack([both[..., :2].min(1), both[..., 2:].max(1)])
    voxels = np.cumsum(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) * thicknesses)
    per_voxel = min(per_voxel, _MOST_CANDIDATES / voxels[-1])
    room = int(1.05 * per_voxel * (slabs.mean_areas @ thicknesses)) + 1
    return _kept_candidates(outlines, slabs, boxes, voxels * per_voxel, room)
