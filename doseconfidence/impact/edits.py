"""Pairing edited contours with the originals, and taking their differences apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from doseconfidence.dvh import sole_match
from doseconfidence.errors import InputError
from doseconfidence.space import Array, Dose, Structure
from doseconfidence.space.overlap import Overlap, grid_around

TRIM_DOUBT_WEIGHTS = (0.05, 0.54)
"""How much lower trimmed tissue's mean may be: by its old dose, and by its estimated fall. See tools/fit_doubt.py."""


@dataclass(frozen=True, eq=False)
class Edit:
    before: Structure
    after: Structure
    is_target: bool
    stands_for: Structure | None = None
    """The case's own structure, where `before` is that in other voxels."""

    @property
    def original(self) -> Structure:
        return self.stands_for or self.before

    @cached_property
    def comparable(self) -> Structure:
        """`before`, in the voxels of `after` if only that is a mask: their steps are no edit."""
        if self.after.is_contoured or not (self.before.is_contoured and self.after.volume_cc):
            return self.before
        grid = grid_around(self.after, self.before.grid.corners_mm)
        return replace(self.before, mask=self.before.mask_on(grid), grid=grid)


def sliced_like_originals(structures: Sequence[Structure], edited: Sequence[Structure]) -> list[Structure]:
    originals = (sole_match(each.name, structures) for each in edited)
    return [
        each if isinstance(found, str) else each.sliced_like(found)
        for each, found in zip(edited, originals, strict=True)
    ]


def paired_edits(structures: Sequence[Structure], edited: Sequence[Structure], targets: set[Structure]) -> list[Edit]:
    """The structures that `edited` really changes."""
    pairs: dict[Structure, Structure] = {}
    for after in edited:
        before = sole_match(after.name, structures)
        if isinstance(before, str):
            raise InputError(f"an edit must name one of {', '.join(each.name for each in structures)}, but {before}")
        if before in pairs:
            raise InputError(f"{before.name} is edited twice")
        pairs[before] = after
    return [
        Edit(before, after, before in targets) for before, after in pairs.items() if not before.same_region_as(after)
    ]


@dataclass(frozen=True, eq=False)
class Piece:
    """A connected part of the difference between a structure and its edit."""

    edit: Edit
    """The structure before, and after this part alone. If there are several parts, contours are turned into voxels."""
    added: Structure
    removed: Structure
    overlap: Overlap
    centre_mm: Array

    @property
    def changed_cc(self) -> float:
        return self.added.volume_cc + self.removed.volume_cc


def pieces_of(edit: Edit, most: int) -> tuple[list[Piece], int]:
    """The `most` largest, and how many there are."""
    drawn = [each for each in (edit.comparable, edit.after) if each.volume_cc]
    if not drawn:
        return [], 0
    grid, name = grid_around(drawn[0], drawn[-1].grid.corners_mm), edit.before.name
    before, after = edit.comparable.mask_on(grid), edit.after.mask_on(grid)
    labels, count = ndimage.label(before != after, np.ones((3, 3, 3)))
    voxelised, pieces = replace(edit.before, mask=before, grid=grid), []
    for label in 1 + np.argsort(-np.bincount(labels[labels > 0])[1:], kind="stable")[:most]:
        own = labels == label
        changed = replace(voxelised, mask=before ^ own, grid=grid)
        alone = edit if count == 1 else Edit(voxelised, changed, edit.is_target, edit.original)
        added = Structure(f"{name}, added", own & after, grid)
        removed = Structure(f"{name}, removed", own & before, grid)
        points_mm = np.concatenate([added.points_mm(), removed.points_mm()])
        centre_mm = points_mm[np.linalg.norm(points_mm - points_mm.mean(0), axis=1).argmin()]
        pieces.append(Piece(alone, added, removed, Overlap.of(before, before ^ own, grid), centre_mm))
    return pieces, count


@dataclass(frozen=True)
class Trimming:
    """The tissue that an edit takes out of a target. A dose is None where part of it is unknown."""

    structure: str
    volume_cc: float
    mean_before_gy: float | None
    mean_after_gy: float | None
    least_after_gy: float | None
    """None for an estimate too, which is no guide to it."""
    lowest_mean_gy: float | None
    """For an estimate: the mean that one re-plan in twenty falls below."""

    @classmethod
    def of(cls, edit: Edit, dose: Dose, dose_after: Dose, is_estimate: bool) -> "Trimming | None":
        points_mm = edit.comparable.points_mm() if edit.is_target else np.empty((0, 3))
        if not (is_removed := ~edit.after.contains(points_mm)).any():
            return None
        name, volume_cc = edit.before.name, edit.comparable.volume_cc * float(is_removed.mean())
        before_gy, after_gy = (each.at(points_mm[is_removed])[0].astype(float) for each in (dose, dose_after))
        if np.isnan(before_gy + after_gy).any():
            return cls(name, volume_cc, None, None, None, None)
        old_gy, new_gy = float(before_gy.mean()), float(after_gy.mean())
        if not is_estimate:
            return cls(name, volume_cc, old_gy, new_gy, float(after_gy.min()), None)
        lowest_gy = new_gy - TRIM_DOUBT_WEIGHTS[0] * old_gy - TRIM_DOUBT_WEIGHTS[1] * max(old_gy - new_gy, 0)
        return cls(name, volume_cc, old_gy, new_gy, None, max(lowest_gy, 0))

    def __str__(self) -> str:
        amount = f"{self.volume_cc:.3g} cc are taken out of {self.structure}"
        if self.mean_before_gy is None or self.mean_after_gy is None:
            return f"{amount}; the dose that this tissue would get is unknown."
        doses = f"{self.mean_after_gy:.1f} Gy on average instead of {self.mean_before_gy:.1f}"
        if self.least_after_gy is None:
            return (
                f"{amount}; if that is tumour, it would get about {doses}, and perhaps only {self.lowest_mean_gy:.0f}."
            )
        return f"{amount}; if that is tumour, it would get {doses}, and {self.least_after_gy:.1f} Gy at least."
