"""Which volumes the plan was optimised to cover, and how these follow the edit of a CTV or GTV."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from doseconfidence.impact.replanning.plan import Tissue
from doseconfidence.space import Array, Structure
from doseconfidence.space.structure import bounding_box

Occupancies = Mapping[Structure, Array]
"""On the tissue's lattice."""

_WITHOUT_MARGIN = re.compile("[cgi]tv", re.IGNORECASE)
_NESTED_SHARE = 0.9
_SAME_LEVEL = 0.06
_COVERING_SHARE = 0.95
_MOST_UNDRAWN_MARGIN_MM = 10.0


def _grown(shares: Array, margin_mm: float, spacing_mm: Array) -> Array:
    """Its last step is partial, so that margins need not be whole voxels."""
    if not margin_mm:
        return shares
    reach = np.ceil(margin_mm / spacing_mm).astype(int)
    steps_mm = np.moveaxis(np.indices(2 * reach + 1), 0, 3) * spacing_mm - reach * spacing_mm
    ball = (1 + (margin_mm - np.linalg.norm(steps_mm, axis=3)) / spacing_mm.mean()).clip(0, 1)
    box = tuple(
        slice(max(own.start - n, 0), own.stop + n) for own, n in zip(bounding_box(shares > 0), reach, strict=True)
    )
    grown = np.zeros_like(shares)
    grown[box] = ndimage.grey_dilation(shares[box], footprint=ball > 0, structure=ball - 1, mode="constant")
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
    shares: Array
    inner_margins_mm: dict[Structure, float]
    """To each target that lies in it at the same dose."""

    def after(self, before: Occupancies, edited: Occupancies, spacing_mm: Array) -> Array:
        """Its own edit stands as drawn. Otherwise it follows those inside, with their margins."""
        if self.structure in edited:
            return _grown(edited[self.structure], self.margin_mm, spacing_mm)
        added = removed = np.zeros_like(self.shares)
        for inner in self.inner_margins_mm.keys() & edited.keys():
            margin_mm = self.inner_margins_mm[inner] + self.margin_mm
            change = _grown(edited[inner], margin_mm, spacing_mm) - _grown(before[inner], margin_mm, spacing_mm)
            added, removed = np.maximum(added, change), np.maximum(removed, -change)
        return (self.shares + added - removed).clip(0, 1)

    def assumptions(self, edited: Occupancies) -> list[str]:
        name = self.structure.name
        inner = [] if self.structure in edited else [each for each in self.inner_margins_mm if each in edited]
        sentences = [
            f"{name} follows {each.name} at its margin of {self.inner_margins_mm[each]:.0f} mm." for each in inner
        ]
        is_grown = self.margin_mm and (inner or self.structure in edited)
        return sentences + [f"The plan covers {name} with {self.margin_mm:.0f} mm to spare, which is kept."] * bool(
            is_grown
        )


def planning_targets(tissue: Tissue, targets: Occupancies) -> list[Target]:
    """The hottest first. Those that the dose does not reach are left out."""
    gy, spacing_mm = tissue.as_volume(tissue.gy), tissue.lattice.spacing_mm[::-1]
    masks = {each: (shares >= shares.max() / 2) & (shares > 0) & (gy > 0) for each, shares in targets.items()}
    levels_gy = {each: float(np.percentile(gy[mask], 10)) for each, mask in masks.items() if mask.any()}
    found: list[Target] = []
    for each in sorted(levels_gy, key=lambda each: -float(targets[each].sum())):
        mask, margin_mm = masks[each], 0.0
        for outer in found:
            is_level = abs(levels_gy[each] / levels_gy[outer.structure] - 1) < _SAME_LEVEL
            if is_level and masks[outer.structure][mask].mean() >= _NESTED_SHARE:
                outer.inner_margins_mm[each] = _gap_mm(mask, masks[outer.structure], spacing_mm, 50)
                break
        else:
            if _WITHOUT_MARGIN.search(each.name) and "ptv" not in each.name.lower():
                covered = gy >= _COVERING_SHARE * levels_gy[each]
                margin_mm = min(_gap_mm(mask, covered, spacing_mm, 25), _MOST_UNDRAWN_MARGIN_MM)
            found.append(Target(each, margin_mm, _grown(targets[each], margin_mm, spacing_mm), {}))
    return sorted(found, key=lambda each: -levels_gy[each.structure])
