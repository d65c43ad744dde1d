"""Tissue that one structure lost only because another was painted over it, as editors do by default."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # `scipy.spatial` is slow to load, and so loads on first use
from scipy import ndimage

from doseconfidence.findings.outcomes import figures
from doseconfidence.impact.edits import Edit
from doseconfidence.space import Array, Structure
from doseconfidence.space.overlap import grid_around

_NEARLY_ALL = 0.9
_MOST = 0.5
_WIDEST_BRUSH_MM = 25


@dataclass(frozen=True, eq=False)
class Overwritten:
    tissue: Structure
    """Named like the structure that lost it."""
    by: list[str]

    def __str__(self) -> str:
        return f"{self.tissue.name} lost {figures(self.tissue.volume_cc)} cc where {' and '.join(self.by)} grew"


def _may_share_tissue(first: Edit, second: Edit) -> bool:
    """Two organs or two targets that lay side by side have a border, which may be moved on purpose."""
    if first.is_target != second.is_target:
        return True
    inner, outer = sorted((first.before, second.before), key=lambda each: each.volume_cc)
    return bool(inner.volume_cc and outer.contains(inner.points_mm()).mean() >= _MOST)


def _gains(edit: Edit, points_mm: Array) -> Array:
    return edit.after.contains(points_mm) & ~edit.comparable.contains(points_mm)


def _comes_near(points_mm: Array, others_mm: Array) -> bool:
    away_mm = scipy.spatial.KDTree(others_mm).query(points_mm, distance_upper_bound=_WIDEST_BRUSH_MM)[0]
    return bool(np.isfinite(away_mm).any())


def _painted_over(painted: Edit, cut: Edit, lost: Structure, pieces: Array) -> Array | None:
    """Which points of `lost` the brush took, if any. `pieces` labels each with its connected part."""
    is_covered = painted.after.contains(lost_mm := lost.points_mm())
    if not (is_covered.any() and _may_share_tissue(painted, cut)):
        return None
    is_gained, kept_mm = _gains(painted, lost_mm), cut.after.points_mm()
    covered_proportions = (np.bincount(pieces, is_covered) / np.bincount(pieces).clip(min=1))[pieces]
    touched = np.isin(pieces, pieces[is_gained]) | (covered_proportions >= _MOST)
    if not touched.any():
        return None
    shared_cc = float(_gains(painted, kept_mm).mean()) * cut.after.volume_cc if len(kept_mm) else 0
    regained_mm = kept_mm[_gains(cut, kept_mm)]
    are_both_redrawn = len(regained_mm) and not painted.after.contains(painted.comparable.points_mm()).all()
    if are_both_redrawn or _comes_near(regained_mm, lost_mm[touched]):
        # Contours that were drawn anew also trade tissue here and there, but only as part of larger changes.
        touched = covered_proportions >= _NEARLY_ALL
        taken_cc, contested_cc = np.sum([is_gained & touched, is_gained], 1) * lost.grid.voxel_cc
        is_cut = taken_cc > 0 and taken_cc >= _MOST * (contested_cc + shared_cc)
    elif is_gained.any():
        is_cut = is_gained.sum() * lost.grid.voxel_cc >= shared_cc or is_gained[touched].mean() >= _NEARLY_ALL
    else:
        # A brush also cuts where the two overlapped already, and smoothing cuts all of that.
        painted_mm = painted.after.points_mm()
        has_grown_near = _comes_near(painted_mm[_gains(painted, painted_mm)], lost_mm[touched])
        is_cut = not shared_cc and (has_grown_near or not painted.after.contains(kept_mm).any())
    return touched if is_cut else None


def _overwritten(cut: Edit, others: Sequence[Edit]) -> Overwritten | None:
    before = cut.comparable
    if not (others and before.volume_cc):
        return None
    grid = grid_around(before, before.grid.corners_mm) if before.is_contoured else before.grid
    lost = replace(before, mask=before.mask_on(grid) & ~cut.after.mask_on(grid), grid=grid)
    if not lost.volume_cc:
        return None
    mask = lost.mask_on(lost.grid)
    pieces = ndimage.label(mask, np.ones((3, 3, 3)))[0][mask]
    found = ((each.before.name, _painted_over(each, cut, lost, pieces)) for each in others)
    if not (taken := {name: points for name, points in found if points is not None}):
        return None
    mask[mask.copy()] = np.any(list(taken.values()), 0)
    return Overwritten(replace(lost, name=cut.after.name, mask=mask), list(taken))


def overwritten_among(edits: Sequence[Edit]) -> list[Overwritten]:
    return list(filter(None, (_overwritten(cut, [each for each in edits if each is not cut]) for cut in edits)))
