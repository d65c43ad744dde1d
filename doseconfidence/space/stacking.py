"""From the loose polygons of a structure set to solids: which planes are neighbours, and how far the ends reach."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from doseconfidence.errors import InputError, concerning
from doseconfidence.space.contours import Contours
from doseconfidence.space.grid import Array, Grid, require_finite
from doseconfidence.space.structure import Structure

MAX_SLICE_GAP_MM = 10.0
MAX_EXTENT_MM = 3000.0
MAX_VERTICES = 5_000_000
_SAME_PLANE_MM = 0.06
_FLATNESS_MM = 0.2
# A skipped slice at least doubles a gap.
_SKIPPED_SLICE_RATIO = 1.9
_VOXELS_PER_BOX = 250_000


@dataclass(frozen=True, eq=False)
class Drawing:
    """One structure's closed polygons, each (n, 3) in LPS, in any order."""

    name: str
    polygons_mm: Sequence[Array]
    colour: tuple[float, ...] | None = None
    frame: str = ""
    slice_mm: float | None = None
    """The thickness that its file states, if any. Only needed where the whole set lies on one plane."""


@dataclass(frozen=True, eq=False)
class _Stack:
    axes: Array
    """Columns: two directions in the planes, and their normal."""
    heights_mm: Array
    planes: list[list[Array]]
    """The (n, 2) polygons at each height."""

    def places_of(self, heights_mm: Array) -> Array:
        """The number of the plane at each height, or -1."""
        nearest = np.searchsorted((self.heights_mm[1:] + self.heights_mm[:-1]) / 2, heights_mm)
        return np.where(np.abs(self.heights_mm[nearest] - heights_mm) < _SAME_PLANE_MM, nearest, -1)

    def slices_spanned(self, heights_mm: Array) -> Array:
        """For each gap between `heights_mm`, how many of this stack's gaps make it up; 0 if its ends are not here."""
        places = self.places_of(heights_mm)
        return np.where((places[:-1] >= 0) & (places[1:] >= 0), np.diff(places), 0)


def _area_vector(polygons_mm: Sequence[Array]) -> Array:
    """Along the normal of the largest of some polygons."""
    about_first = [each - each[0] for each in polygons_mm[:: len(polygons_mm) // 8 + 1]]
    moments = np.array([each[:-1].T @ each[1:] for each in about_first])
    vectors = (moments - moments.transpose(0, 2, 1))[:, [1, 2, 0], [2, 0, 1]]
    return vectors[np.abs(vectors).sum(1).argmax()]


def _axes_about(normal: Array) -> Array:
    normal = normal / np.linalg.norm(normal) * np.sign(normal[np.abs(normal).argmax()])
    first = np.eye(3)[(np.abs(normal).argmax() + 1) % 3]
    first = (first - normal * (first @ normal)) / np.sqrt(1 - (first @ normal) ** 2)
    return np.column_stack([first, np.cross(normal, first), normal])


def _stack_of(polygons_mm: Sequence[Array], common_normal: Array) -> _Stack:
    points_mm, starts = np.concatenate(polygons_mm), np.cumsum([0, *map(len, polygons_mm)])
    require_finite(points_mm)
    if np.ptp(points_mm, axis=0).max() > MAX_EXTENT_MM:
        raise InputError(f"its contours span more than {MAX_EXTENT_MM:g} mm")
    own_normal = _area_vector(polygons_mm)
    # Rounded coordinates tilt a small polygon's normal, so the set's own is preferred wherever it fits.
    for normal in (common_normal, own_normal if own_normal.any() else common_normal):
        axes = _axes_about(normal)
        local_mm = points_mm @ axes
        low_mm, high_mm = (extreme.reduceat(local_mm[:, 2], starts[:-1]) for extreme in (np.minimum, np.maximum))
        if (high_mm - low_mm).max() < _FLATNESS_MM:
            break
    else:
        raise InputError("its contours do not lie on parallel planes")
    heights_mm = (low_mm + high_mm) / 2
    order = np.argsort(heights_mm, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(heights_mm[order]) > _SAME_PLANE_MM) + 1)
    polygons = [local_mm[start:stop, :2] for start, stop in pairwise(starts)]
    # A polygon that is stored twice would cancel itself.
    planes = [list({polygons[n].tobytes(): polygons[n] for n in group}.values()) for group in groups]
    return _Stack(axes, np.array([heights_mm[group].mean() for group in groups]), planes)


def _joined(stack: _Stack, others: Sequence[_Stack]) -> Array:
    """Whether each gap is one between neighbouring slices. `others` are parallel, and start with the longest."""
    gaps_mm = np.diff(stack.heights_mm)
    narrow = gaps_mm <= MAX_SLICE_GAP_MM + _SAME_PLANE_MM
    beside_mm = np.pad(np.where(narrow, gaps_mm, 0), 1)
    beside_mm = np.maximum(beside_mm[:-2], beside_mm[2:])
    joined = (gaps_mm < _SKIPPED_SLICE_RATIO * beside_mm) | (beside_mm == 0)
    for other in others:
        if other is not stack and (narrow & ~joined).any():
            joined |= other.slices_spanned(stack.heights_mm) == 1
    return joined & narrow & (others[0].slices_spanned(stack.heights_mm) < 2)


def _lone_thickness_mm(height_mm: float, others: Sequence[_Stack], stated_mm: float | None) -> float:
    for heights_mm in (others[0].heights_mm, np.unique(np.concatenate([each.heights_mm for each in others]))):
        gaps_mm, middles_mm = np.diff(heights_mm), (heights_mm[1:] + heights_mm[:-1]) / 2
        usable = (gaps_mm > _SAME_PLANE_MM) & (gaps_mm <= MAX_SLICE_GAP_MM + _SAME_PLANE_MM)
        if usable.any():
            return float(gaps_mm[usable][np.abs(middles_mm[usable] - height_mm).argsort()[:2]].min())
    if not stated_mm:
        raise InputError("nothing says how thick its slices are, as no contours of the set lie on neighbouring slices")
    return stated_mm


def _structure(drawing: Drawing, stack: _Stack, others: Sequence[_Stack]) -> Structure:
    joined = _joined(stack, others)
    gaps_mm = np.pad(np.diff(stack.heights_mm) * joined, 1)
    sides_mm = np.column_stack([gaps_mm[:-1], gaps_mm[1:]])
    caps_mm = np.where(sides_mm == 0, sides_mm[:, ::-1] / 2, 0)
    for plane in np.flatnonzero(~sides_mm.any(1)):
        caps_mm[plane] = _lone_thickness_mm(stack.heights_mm[plane], others, drawing.slice_mm) / 2
    half_gaps_mm = np.pad(np.diff(stack.heights_mm) / 2, 1, constant_values=np.inf)
    caps_mm = np.minimum(caps_mm, np.column_stack([half_gaps_mm[:-1], half_gaps_mm[1:]]))

    polygons = [polygon for plane in stack.planes for polygon in plane]
    corners_mm, ends = np.concatenate(polygons), np.cumsum([len(each) for each in polygons])
    following = np.arange(1, len(corners_mm) + 1)
    following[ends - 1] = [0, *ends[:-1]]
    low_mm = np.append(corners_mm.min(0), stack.heights_mm[0] - caps_mm[0, 0])
    extent_mm = np.append(corners_mm.max(0), stack.heights_mm[-1] + caps_mm[-1, 1]) - low_mm
    spacing_mm = float(np.clip(np.cbrt(extent_mm.prod() / _VOXELS_PER_BOX), 0.1, 2))
    corners = (corners_mm - low_mm[:2]) / spacing_mm
    contours = Contours(
        np.hstack([corners, corners[following]]),
        np.cumsum([0, *(sum(map(len, plane)) for plane in stack.planes)]),
        (stack.heights_mm - low_mm[2]) / spacing_mm,
        joined,
        caps_mm / spacing_mm,
    )
    box = Grid.of(tuple(np.ceil(extent_mm[::-1] / spacing_mm) + 1), spacing_mm, stack.axes @ low_mm, stack.axes)
    return Structure(drawing.name, contours, Grid(box.shape, box.index_to_lps, drawing.frame), drawing.colour)


def stacked(drawings: Sequence[Drawing]) -> list[Structure]:
    """The structures of one set. Its longest, as a rule the body, shows where the image's slices lie."""
    polygons_mm = [polygon for each in drawings for polygon in each.polygons_mm]
    if sum(map(len, polygons_mm)) > MAX_VERTICES:
        raise InputError(f"its contours have more than {MAX_VERTICES:,} points, which is the limit")
    normal = np.nan_to_num(_area_vector(polygons_mm)) if polygons_mm else np.zeros(3)
    stacks = {}
    for each in drawings:
        if len(each.polygons_mm):
            with concerning(each.name):
                stacks[each] = _stack_of(each.polygons_mm, normal if normal.any() else np.eye(3)[2])
    longest_first = sorted(stacks, key=lambda each: (-np.ptp(stacks[each].heights_mm), len(stacks[each].planes)))

    def structure(drawing: Drawing) -> Structure:
        if drawing not in stacks:
            return Structure.empty(drawing.name, drawing.colour)
        alike = [stacks[each] for each in longest_first if each.frame == drawing.frame]
        parallel = [each for each in alike if each.axes[:, 2] @ stacks[drawing].axes[:, 2] > 1 - 1e-9]
        with concerning(drawing.name):
            return _structure(drawing, stacks[drawing], parallel)

    return list(map(structure, drawings))
