"""Planar contours as a solid. Positions are indices into a grid with cubic voxels, whose k axis is the planes' normal.

Between two neighbouring planes the solid holds what both contours hold and nothing that neither does. The rest changes
hands in the order of shape-based interpolation, at an even pace by area. So with caps of half a slice,
the volume is each contour's area times its slice's thickness, which is unbiased however small the organ.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from doseconfidence.space import outlines
from doseconfidence.space.interpolation import Array


def places_among(planes: Array, heights: Array, tolerance: float) -> Array:
    """The number of the plane at each height, or -1."""
    nearest = np.searchsorted((planes[1:] + planes[:-1]) / 2, heights)
    return np.where(np.abs(planes[nearest] - heights) < tolerance, nearest, -1)


def caps_of(heights: Array, joined: Array, lone_thickness: Callable[[int], float]) -> Array:
    """Half a slice past each part's ends, but never into the next part's half of a gap."""
    gaps = np.pad(np.diff(heights) * joined, 1)
    sides = np.column_stack([gaps[:-1], gaps[1:]])
    caps = np.where(sides == 0, sides[:, ::-1] / 2, 0)
    for plane in np.flatnonzero(~sides.any(1)):
        caps[plane] = lone_thickness(int(plane)) / 2
    half_gaps = np.pad(np.diff(heights) / 2, 1, constant_values=np.inf)
    return np.minimum(caps, np.column_stack([half_gaps[:-1], half_gaps[1:]]))


@dataclass(frozen=True, eq=False)
class Contours:
    edges: Array
    """(n, 4): the i and j of each edge's two ends, plane after plane. A point inside two polygons is in a hole."""
    first_edges: Array
    """Where each plane's edges start, and then their count."""
    heights: Array
    """Each plane's k, ascending."""
    joined: Array
    """For each gap between planes, whether the solid spans it."""
    caps: Array
    """(planes, 2): how far each contour is continued straight down and up. 0 towards a joined gap."""

    def contains(self, indices: Array) -> Array:
        return outlines.are_inside(self._outlines, self._slabs, indices)

    def distances(self, indices: Array) -> Array:
        """From each point to the outline on the plane nearest to it."""
        planes = np.searchsorted((self.heights[1:] + self.heights[:-1]) / 2, indices[:, 2])
        return np.hypot(outlines.distances(self._outlines, planes, indices), indices[:, 2] - self.heights[planes])

    def points(self, count: int) -> Array:
        """About `count` points that fill the solid evenly.

        Unlike a lattice's, no two share a coordinate, so a gradient along an axis gives no steps in the DVH.
        """
        return outlines.spread_points(self._outlines, self._slabs, count / self.volume)

    def inset(self, indices: Array, margin: float) -> Array:
        """The points, moved to keep `margin` from the solid's very bottom and top."""
        heights = indices[:, 2].clip(self._slabs.bottoms[0] + margin, self._slabs.tops[-1] - margin)
        return np.column_stack([indices[:, :2], heights])

    def uncapped(self) -> "Contours":
        """Ending on its first and last planes. A lone contour keeps its thickness, or nothing would be left of it."""
        return replace(self, caps=self.caps * self.caps.all(1, keepdims=True))

    def sliced_like(self, original: "Contours", places: Array, scale: float) -> "Contours":
        """Joined and capped as `original` wherever `places` are its planes. Its voxels are `scale` of these."""
        shared = (places[:-1] >= 0) & (np.diff(places) == 1)
        joined = np.where(shared, np.append(original.joined, False)[places[:-1]], self.joined)

        def thickness(plane: int) -> float:
            return scale * original._thickness(places[plane]) if places[plane] >= 0 else self._thickness(plane)

        return replace(self, joined=joined, caps=caps_of(self.heights, joined, thickness))

    def _thickness(self, plane: int) -> float:
        return float(2 * self.caps[plane].max() or (self.heights[plane + 1] - self.heights[plane - 1]) / 2)

    @property
    def is_capped(self) -> bool:
        return bool(np.count_nonzero(self.caps) == 2 * np.count_nonzero(~self.joined) + 2)

    @property
    def vertices(self) -> Array:
        return np.column_stack([self.edges[:, :2], np.repeat(self.heights, np.diff(self.first_edges))])

    @property
    def volume(self) -> float:
        """In voxels."""
        return float(self._slabs.mean_areas @ (self._slabs.tops - self._slabs.bottoms))

    @cached_property
    def _outlines(self) -> outlines.Outlines:
        return outlines.indexed(self.edges, self.first_edges)

    @cached_property
    def _slabs(self) -> outlines.Slabs:
        """From the bottom up: each plane's lower cap, and then its upper cap or the gap to the next plane."""
        planes, joined = np.arange(len(self.heights)), np.append(self.joined, False)
        pairs = np.column_stack([planes, planes, planes, planes + joined]).reshape(-1, 2)
        reach = self.heights[planes + joined] + self.caps[:, 1]
        spans = np.column_stack([self.heights - self.caps[:, 0], self.heights, self.heights, reach]).reshape(-1, 2)
        thick = spans[:, 1] > spans[:, 0]
        pairs, (bottoms, tops) = pairs[thick], spans[thick].T.copy()

        (kept, lost, gained), handovers = outlines.compare(self._outlines, pairs)
        return outlines.Slabs(bottoms, tops, pairs, handovers, kept + (lost + gained) / 2)
