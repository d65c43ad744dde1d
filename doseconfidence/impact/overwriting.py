"""Tissue that one structure lost only because another was painted over it, as editors do by default."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # `scipy.spatial` is slow to load, and so loads on first use
from scipy import ndimage

from doseconfidence.impact.edits import Edit
from doseconfidence.outcomes import figures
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
        return f"{self.tissue.name} lost {figures(self.tissue.volume_cc)} cc just where {' and '.join(self.by)} grew"


def _may_share_tissue(first: Edit, second: Edit) -> bool:
    """Two organs or two targets that lay side by side have a border, which may be moved on purpose."""
    if first.is_target != second.is_target:
        return True
    inner, outer = sorted((first.before, second.before), key=lambda each: each.volume_cc)
    return bool(inner.volume_cc and outer.contains(inner.points_mm()).mean() >= _MOST)


def _gains(edit: Edit, points_mm: Array) -> Array:
    return edit.after.contains(points_mm) & ~edit.comparable.contains(points_mm)


def _is_painted_over(painted: Edit, cut: Edit, lost: Structure, pieces: Array) -> bool:
    """`pieces` labels each point of `lost` with its connected part.

    Contours that were drawn anew also lose and gain the same tissue here and there, but only as part of larger changes.
    """
    is_covered = painted.after.contains(lost_mm := lost.points_mm())
    if not (is_covered.any() and _may_share_tissue(painted, cut)):
        return False
    is_gained, kept_mm = _gains(painted, lost_mm), cut.after.points_mm()
    shared_cc = float(_gains(painted, kept_mm).mean()) * cut.after.volume_cc if len(kept_mm) else 0
    if is_gained.any():
        under_brush = (np.bincount(pieces, is_covered) >= _NEARLY_ALL * np.bincount(pieces))[pieces]
        taken_cc, contested_cc = np.sum([is_gained & under_brush, is_gained], 1) * lost.grid.voxel_cc
        return bool(taken_cc >= _MOST * (contested_cc + shared_cc) or is_gained.mean() >= _NEARLY_ALL)
    # A brush also cuts where the two overlapped already, beside the tissue that it adds.
    if shared_cc or is_covered.mean() < _NEARLY_ALL or _gains(cut, kept_mm).any():
        return False
    painted_mm = painted.after.points_mm()
    away_mm = scipy.spatial.KDTree(lost_mm).query(painted_mm[_gains(painted, painted_mm)])[0]
    return bool((away_mm < _WIDEST_BRUSH_MM).any())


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
    if not (painted := [each for each in others if _is_painted_over(each, cut, lost, pieces)]):
        return None
    taken = mask & np.any([each.after.mask_on(lost.grid) for each in painted], 0)
    return Overwritten(replace(lost, name=cut.after.name, mask=taken), [each.before.name for each in painted])


def overwritten_among(edits: Sequence[Edit]) -> list[Overwritten]:
    return list(filter(None, (_overwritten(cut, [each for each in edits if each is not cut]) for cut in edits)))
