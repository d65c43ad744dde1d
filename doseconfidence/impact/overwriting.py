"""Tissue that one structure lost only because another was painted over it, as editors do by default."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from doseconfidence.impact.edits import Edit
from doseconfidence.space import Array, Structure
from doseconfidence.space.overlap import grid_around

_NEARLY_ALL = 0.9
_MOST = 0.5


@dataclass(frozen=True, eq=False)
class Overwritten:
    tissue: Structure
    """Named like the structure that lost it."""
    by: list[str]

    def __str__(self) -> str:
        return f"{self.tissue.name} lost {self.tissue.volume_cc:.2g} cc just where {' and '.join(self.by)} grew"


def _may_share_tissue(first: Edit, second: Edit) -> bool:
    """Two organs or two targets that lay side by side have a border, which may be moved on purpose."""
    if first.is_target != second.is_target:
        return True
    inner, outer = sorted((first.before, second.before), key=lambda each: each.volume_cc)
    return bool(inner.volume_cc and outer.contains(inner.points_mm()).mean() >= _MOST)


def _is_painted_over(painted: Edit, cut: Edit, lost: Structure, pieces: Array) -> bool:
    """`pieces` labels each point of `lost` with its connected part."""

    def gains(points_mm: Array) -> Array:
        return painted.after.contains(points_mm) & ~painted.comparable.contains(points_mm)

    lost_mm = lost.points_mm()
    covered_shares = np.bincount(pieces, painted.after.contains(lost_mm)) / np.bincount(pieces).clip(min=1)
    is_gained = gains(lost_mm)
    strokes = [each for each in np.unique(pieces[is_gained]) if covered_shares[each] >= _NEARLY_ALL]
    if not (strokes and _may_share_tissue(painted, cut)):
        return False
    # A brush also cuts where the two overlapped already. A chance meeting of two edits leaves most of the gain shared.
    is_gained = is_gained[np.isin(pieces, strokes)]
    shared_cc = float(gains(cut.after.points_mm()).mean()) * cut.after.volume_cc if cut.after.volume_cc else 0
    return bool(is_gained.mean() >= _NEARLY_ALL or is_gained.sum() * lost.grid.voxel_cc >= shared_cc)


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
