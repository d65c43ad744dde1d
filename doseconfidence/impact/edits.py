"""Pairing edited contours with the originals, and taking their differences apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from doseconfidence.dvh import sole_match
from doseconfidence.errors import InputError
from doseconfidence.space import Array, Dose, Structure
from doseconfidence.space.overlap import Overlap, grid_around


@dataclass(frozen=True, eq=False)
class Edit:
    before: Structure
    after: Structure
    is_target: bool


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
    drawn = [each for each in (edit.before, edit.after) if each.volume_cc]
    if not drawn:
        return [], 0
    grid, name = grid_around(drawn[0], drawn[-1].grid.corners_mm), edit.before.name
    before, after = edit.before.mask_on(grid), edit.after.mask_on(grid)
    labels, count = ndimage.label(before != after, np.ones((3, 3, 3)))
    voxelised, pieces = replace(edit.before, mask=before, grid=grid), []
    for label in 1 + np.argsort(-np.bincount(labels[labels > 0])[1:], kind="stable")[:most]:
        own = labels == label
        alone = (
            edit if count == 1 else Edit(voxelised, replace(voxelised, mask=before ^ own, grid=grid), edit.is_target)
        )
        added, removed = (
            Structure(f"{name}, added", own & after, grid),
            Structure(f"{name}, removed", own & before, grid),
        )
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

    @classmethod
    def of(cls, edit: Edit, dose: Dose, dose_after: Dose) -> "Trimming | None":
        points_mm = edit.before.points_mm()
        if not (edit.is_target and (is_removed := ~edit.after.contains(points_mm)).any()):
            return None
        before_gy, after_gy = (each.at(points_mm[is_removed])[0] for each in (dose, dose_after))
        doses_gy = (None if np.isnan(gy) else float(gy) for gy in (before_gy.mean(), after_gy.mean(), after_gy.min()))
        return cls(edit.before.name, edit.before.volume_cc * float(is_removed.mean()), *doses_gy)

    def __str__(self) -> str:
        amount = f"{self.volume_cc:.3g} cc are taken out of {self.structure}"
        if self.mean_before_gy is None or self.mean_after_gy is None:
            return f"{amount}; the dose that this tissue would get is unknown."
        doses = f"{self.mean_after_gy:.1f} Gy on average instead of {self.mean_before_gy:.1f}"
        return f"{amount}; if that is tumour, it would get {doses}, and {self.least_after_gy:.1f} Gy at least."
