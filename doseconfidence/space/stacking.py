"""From the loose polygons of a structure set to solids: which planes are neighbours, and how far the ends reach."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import mode

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.space.contours import Contours, caps_of, places_among
from doseconfidence.space.grid import Array, Grid, require_finite
from doseconfidence.space.roles import Role
from doseconfidence.space.structure import Structure

MAX_SLICE_GAP_MM = 10.0
"""Unless all slices of the set lie farther apart."""
_MOST_COARSE_GAP_MM = 30.0
MAX_EXTENT_MM = 3000.0
MAX_VERTICES = 5_000_000
_SAME_PLANE_MM = 0.06
_FLATNESS_MM = 0.19
_LEAST_AREA_MM2 = 1e-9
_FARTHEST_MM = 1e6
_MOST_JITTER_MM = 0.5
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
    role: Role | None = None


@dataclass(frozen=True, eq=False)
class _Stack:
    axes: Array
    """Columns: two directions in the planes, and their normal."""
    heights_mm: Array
    planes: list[list[Array]]
    """The (n, 2) polygons at each height."""
    tolerance_mm: float

    def slices_spanned(self, heights_mm: Array) -> Array:
        """For each gap between `heights_mm`, how many of this stack's gaps make it up; 0 if its ends are not here."""
        places = places_among(self.heights_mm, heights_mm, self.tolerance_mm)
        return np.where((places[:-1] >= 0) & (places[1:] >= 0), np.diff(places), 0)


def _normal_of(polygons_mm: Sequence[Array], otherwise: Array) -> Array:
    """That of the largest of some polygons, if any has an area."""
    about_first = [each - each[0] for each in polygons_mm[:: len(polygons_mm) // 8 + 1]]
    moments = np.array([each[:-1].T @ each[1:] for each in about_first])
    vectors = (moments - moments.transpose(0, 2, 1))[:, [1, 2, 0], [2, 0, 1]]
    sizes_mm2 = np.abs(vectors).sum(1)
    return vectors[sizes_mm2.argmax()] if sizes_mm2.max() > _LEAST_AREA_MM2 else otherwise


def _axes_about(normal: Array) -> Array:
    normal = normal / np.linalg.norm(normal) * np.sign(normal[np.abs(normal).argmax()])
    first = np.eye(3)[(np.abs(normal).argmax() + 1) % 3]
    first = (first - normal * (first @ normal)) / np.sqrt(1 - (first @ normal) ** 2)
    return np.column_stack([first, np.cross(normal, first), normal])


def _on_planes(heights_mm: Array) -> tuple[list[Array], float]:
    """The polygons of each plane, and how far apart those may be: exports round each polygon's height on its own."""
    order = np.argsort(heights_mm, kind="stable")
    gaps_mm = np.diff(heights_mm[order])
    narrow_mm = np.sort(np.append(gaps_mm[gaps_mm <= MAX_SLICE_GAP_MM], 0))
    usual_mm = narrow_mm[np.searchsorted(narrow_mm.cumsum(), narrow_mm.sum() / 2)]
    for tolerance_mm in (float(np.clip(usual_mm / 4, _FLATNESS_MM, _MOST_JITTER_MM)), _FLATNESS_MM, _SAME_PLANE_MM):
        groups = np.split(order, np.flatnonzero(gaps_mm > tolerance_mm) + 1)
        if all(heights_mm[group[-1]] - heights_mm[group[0]] <= tolerance_mm for group in groups):
            break
    return groups, tolerance_mm


def _distinct(polygons: list[Array]) -> list[Array]:
    """A polygon that is stored twice, from whichever corner and whichever way round, would cancel itself."""
    if len(polygons) == 1:
        return polygons
    return list({np.unique(each.round(2) @ (1, 1j) + 0).tobytes(): each for each in polygons}.values())


def _require_patient_sized(polygons_mm: Sequence[Array]) -> None:
    require_finite(points_mm := np.concatenate(polygons_mm))
    if np.abs(points_mm).max() > _FARTHEST_MM or np.ptp(points_mm, axis=0).max() > MAX_EXTENT_MM:
        raise InputError(f"its contours span more than {MAX_EXTENT_MM:g} mm, or lie over a kilometre away")


def _stack_of(polygons_mm: Sequence[Array], common_normal: Array) -> _Stack:
    points_mm, starts = np.concatenate(polygons_mm), np.cumsum([0, *map(len, polygons_mm)])
    # Rounded coordinates tilt a small polygon's normal, so the set's own is preferred wherever it fits.
    for normal in (common_normal, _normal_of(polygons_mm, common_normal)):
        axes = _axes_about(normal)
        local_mm = points_mm @ axes
        low_mm, high_mm = (extreme.reduceat(local_mm[:, 2], starts[:-1]) for extreme in (np.minimum, np.maximum))
        if (high_mm - low_mm).max() < _MOST_JITTER_MM / 2:
            break
    else:
        raise InputError("its contours do not lie on parallel planes")
    heights_mm = (low_mm + high_mm) / 2
    groups, tolerance_mm = _on_planes(heights_mm)
    polygons = [local_mm[start:stop, :2] for start, stop in pairwise(starts)]
    planes = [_distinct([polygons[n] for n in group]) for group in groups]
    return _Stack(axes, np.array([heights_mm[group].mean() for group in groups]), planes, tolerance_mm)


def _widest_gap_mm(stacks: Sequence[_Stack]) -> float:
    """Between neighbouring slices. A coarse scan shows itself by its smallest gap, if that repeats."""
    gaps_mm = np.diff(np.sort(np.concatenate([each.heights_mm for each in stacks])))
    gaps_mm = gaps_mm[gaps_mm > _MOST_JITTER_MM]
    least_mm = float(gaps_mm.min(initial=_MOST_COARSE_GAP_MM))
    alike_mm = gaps_mm[gaps_mm < least_mm + _FLATNESS_MM]
    return max(MAX_SLICE_GAP_MM, alike_mm.max() if len(alike_mm) > 1 else 0) + _SAME_PLANE_MM


def _joined(stack: _Stack, others: Sequence[_Stack], widest_mm: float) -> Array:
    """Whether each gap is one between neighbouring slices. `others` are parallel, and start with the longest."""
    gaps_mm = np.diff(stack.heights_mm)
    narrow = gaps_mm <= widest_mm
    padded_mm = np.pad(np.where(narrow, gaps_mm, 0), 1)
    beside_mm = np.stack([padded_mm[:-2], padded_mm[2:]])
    is_regular = (np.abs(beside_mm - gaps_mm) < stack.tolerance_mm).any(0)
    looks_joined = (gaps_mm < _SKIPPED_SLICE_RATIO * beside_mm.max(0)) | ~beside_mm.any(0)
    votes = np.zeros(len(gaps_mm))
    if (narrow & ~is_regular).any():
        for rank, other in enumerate(each for each in others if each is not stack):
            spanned = other.slices_spanned(stack.heights_mm)
            votes += np.select([spanned == 1, spanned > 1], [1, -1]) * (1.5 if rank == 0 else 1)
    return narrow & (is_regular | np.where(votes == 0, looks_joined, votes > 0))


def _lone_thickness_mm(height_mm: float, others: Sequence[_Stack], stated_mm: float | None, widest_mm: float) -> float:
    def gap_near(heights_mm: Array) -> float:
        gaps_mm, middles_mm = np.diff(heights_mm), (heights_mm[1:] + heights_mm[:-1]) / 2
        usable = (gaps_mm > _FLATNESS_MM) & (gaps_mm <= widest_mm)
        return float(min(gaps_mm[usable][np.abs(middles_mm[usable] - height_mm).argsort()[:2]].round(3), default=0))

    if gaps_mm := [gap_mm for each in others if (gap_mm := gap_near(each.heights_mm))]:
        return mode(gaps_mm)
    if not (found_mm := gap_near(np.unique(np.concatenate([each.heights_mm for each in others]))) or stated_mm):
        raise InputError("nothing says how thick its slices are, as no contours of the set lie on neighbouring slices")
    return found_mm


def _structure(drawing: Drawing, stack: _Stack, others: Sequence[_Stack]) -> Structure:
    joined = _joined(stack, others, widest_mm := _widest_gap_mm(others))
    caps_mm = caps_of(
        stack.heights_mm,
        joined,
        lambda plane: _lone_thickness_mm(stack.heights_mm[plane], others, drawing.slice_mm, widest_mm),
    )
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


def require_few_vertices(count: int) -> None:
    if count > MAX_VERTICES:
        raise InputError(f"its contours have more than {MAX_VERTICES:,} points, which is the limit")


def stacked(drawings: Sequence[Drawing]) -> list[Structure]:
    """The structures of one set, which show each other where the image's slices lie.

    One that makes no solid gets a `fault`, unless none does.
    """
    require_few_vertices(sum(len(polygon) for each in drawings for polygon in each.polygons_mm))
    stacks, solids = {}, {}
    faults: dict[Drawing, str] = {}

    @contextmanager
    def judging(drawing: Drawing) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            faults[drawing] = str(error)

    sound = []
    for each in filter(lambda each: len(each.polygons_mm), drawings):
        with judging(each):
            _require_patient_sized(each.polygons_mm)
            sound.append(each)
    polygons_mm, normal = [polygon for each in sound for polygon in each.polygons_mm], np.eye(3)[2]
    normal = _normal_of(polygons_mm, normal) if sound else normal
    for each in sound:
        with judging(each):
            stacks[each] = _stack_of(each.polygons_mm, normal)
    longest_first = sorted(stacks, key=lambda each: (-np.ptp(stacks[each].heights_mm), len(stacks[each].planes)))
    for drawing, stack in stacks.items():
        alike = [stacks[each] for each in longest_first if each.frame == drawing.frame]
        with judging(drawing):
            solids[drawing] = _structure(
                drawing, stack, [each for each in alike if each.axes[:, 2] @ stack.axes[:, 2] > 1 - 1e-9]
            )
    if faults and not solids:
        raise InputError(next(f"{drawing.name}: {fault}" for drawing, fault in faults.items()))
    found = (solids.get(each) or Structure.empty(each.name, each.colour, faults.get(each, "")) for each in drawings)
    return [replace(each, stated_role=drawing.role) for each, drawing in zip(found, drawings, strict=True)]
