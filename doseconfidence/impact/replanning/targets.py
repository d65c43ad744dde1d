"""Which volumes the plan was optimised to cover, and how these follow the edit of a CTV or GTV."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from doseconfidence.findings import Code, Finding
from doseconfidence.impact.replanning.plan import DoseVoxels
from doseconfidence.space import Array, Role, Structure
from doseconfidence.space.structure import bounding_box

Occupancies = Mapping[Structure, Array]
"""Partial volumes, on the lattice of the dose's voxels."""

_WITHOUT_MARGIN = re.compile("[cgi]tv", re.IGNORECASE)
_NESTED_PROPORTION = 0.9
_SAME_LEVEL = 0.06
_COVERING_PROPORTION = 0.95
_MOST_UNDRAWN_MARGIN_MM = 10.0


def _grown(partial_volumes: Array, margin_mm: float, spacing_mm: Array) -> Array:
    """Its last step is partial, so that margins need not be whole voxels."""
    if not margin_mm:
        return partial_volumes
    reach = np.ceil(margin_mm / spacing_mm).astype(int)
    steps_mm = np.moveaxis(np.indices(2 * reach + 1), 0, 3) * spacing_mm - reach * spacing_mm
    ball = (1 + (margin_mm - np.linalg.norm(steps_mm, axis=3)) / spacing_mm.mean()).clip(0, 1)
    box = tuple(
        slice(max(own.start - n, 0), own.stop + n)
        for own, n in zip(bounding_box(partial_volumes > 0), reach, strict=True)
    )
    grown = np.zeros_like(partial_volumes)
    grown[box] = ndimage.grey_dilation(partial_volumes[box], footprint=ball > 0, structure=ball - 1, mode="constant")
    return grown


def _gap_mm(inner: Array, outer: Array, spacing_mm: Array, percentile: float) -> float:
    """From the surface of `inner` to that of `outer`."""
    rim = inner & ~ndimage.binary_erosion(inner)
    depths_mm = [ndimage.distance_transform_edt(each, spacing_mm)[rim] for each in (outer | inner, inner)]
    return float(np.percentile(depths_mm[0] - depths_mm[1], percentile))


@dataclass(frozen=True, eq=False)
class Target:
    """A volume that the plan covers with one dose."""

    structure: Structure
    margin_mm: float
    """Around a CTV whose PTV we were not given."""
    partial_volumes: Array
    inner: dict[Structure, float]
    """The targets that lie in it at the same dose, the largest first, and its margin around each."""

    def _cores(self, before: Occupancies, edited: Occupancies) -> tuple[Array, Array, float]:
        """All inner targets as one, before and after, so that a GTV edited within its CTV changes nothing."""
        old, new = (np.max([own.get(each, before[each]) for each in self.inner], 0) for own in (before, edited))
        return old, new, next(iter(self.inner.values())) + self.margin_mm

    def after(self, before: Occupancies, edited: Occupancies, spacing_mm: Array) -> Array:
        """It covers what is added to the targets inside. Unless it is edited itself, it also follows them inward."""
        is_drawn = self.structure in edited
        partial_volumes = (
            _grown(edited[self.structure], self.margin_mm, spacing_mm) if is_drawn else self.partial_volumes
        )
        if not self.inner.keys() & edited.keys():
            return partial_volumes
        old, new, margin_mm = self._cores(before, edited)
        old_grown, new_grown = (_grown(each, margin_mm, spacing_mm) for each in (old, new))
        if not is_drawn and self.structure.is_ptv and (new < old).any():
            # Its real margin varies, so whatever hung on the removed tissue goes, even beyond the median margin.
            old_mm, new_mm = (ndimage.distance_transform_edt(each < old.max() / 2, spacing_mm) for each in (old, new))
            is_orphan = (new_mm > old_mm + spacing_mm.mean() / 2) & (old_mm < margin_mm + 2 * spacing_mm.max())
            partial_volumes = np.where(
                is_orphan, np.minimum(partial_volumes, new_grown), partial_volumes - (old_grown - new_grown).clip(min=0)
            )
        return np.where(new_grown > old_grown, np.maximum(partial_volumes, new_grown), partial_volumes).clip(0, 1)

    def assumptions(self, edited: Occupancies) -> list[Finding]:
        name, inner, found = self.structure.name, ", ".join(each.name for each in self.inner if each in edited), []
        if inner:
            code = Code.TARGET_FOLLOWS if self.structure.is_ptv and self.structure not in edited else Code.TARGET_COVERS
            found.append(code(structure=name, inner=inner, margin_mm=next(iter(self.inner.values()))))
        if self.margin_mm and (inner or self.structure in edited):
            found.append(Code.MARGIN_KEPT(structure=name, margin_mm=self.margin_mm))
        return found


def planning_targets(dose_voxels: DoseVoxels, targets: Occupancies) -> list[Target]:
    """The hottest first. Those that the dose does not reach are left out."""
    gy, spacing_mm = dose_voxels.as_volume(dose_voxels.gy), dose_voxels.lattice.spacing_mm[::-1]
    masks = {
        each: (partial_volumes >= partial_volumes.max() / 2) & (partial_volumes > 0) & (gy > 0)
        for each, partial_volumes in targets.items()
    }
    levels_gy = {each: float(np.percentile(gy[mask], 10)) for each, mask in masks.items() if mask.any()}
    found: list[Target] = []
    for each in sorted(levels_gy, key=lambda each: -float(targets[each].sum())):
        mask, margin_mm = masks[each], 0.0
        for outer in found:
            is_level = abs(levels_gy[each] / levels_gy[outer.structure] - 1) < _SAME_LEVEL
            if is_level and masks[outer.structure][mask].mean() >= _NESTED_PROPORTION:
                # A PTV is a margin around what it holds. A CTV is anatomy, and stands as drawn.
                is_ptv = outer.structure.is_ptv
                outer.inner[each] = _gap_mm(mask, masks[outer.structure], spacing_mm, 50) if is_ptv else 0.0
                break
        else:
            if (each.stated_role or _WITHOUT_MARGIN.search(each.name)) and each.role is Role.TARGET:
                covered = gy >= _COVERING_PROPORTION * levels_gy[each]
                margin_mm = min(_gap_mm(mask, covered, spacing_mm, 25), _MOST_UNDRAWN_MARGIN_MM)
            found.append(Target(each, margin_mm, _grown(targets[each], margin_mm, spacing_mm), {}))
    return sorted(found, key=lambda each: -levels_gy[each.structure])
