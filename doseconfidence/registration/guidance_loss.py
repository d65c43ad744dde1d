"""The loss that draws paired surfaces and landmarks together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import spatial

from doseconfidence.errors import InputError
from doseconfidence.numerics.learning.devices import sent
from doseconfidence.registration.correspondence import charbonnier
from doseconfidence.registration.network.fields import Field
from doseconfidence.registration.pyramid import Level
from doseconfidence.registration.scan import Scan
from doseconfidence.space import Affine, Array, LandmarkPairs, Structure
from doseconfidence.space.overlap import faces, grid_around

_MOST_POINTS = 6000
_SURFACE_WEIGHT = 25.0
"""For each voxel that a surface passes through, against the image terms' 1."""
_LANDMARK_VOXELS = 60
"""A landmark counts as much as a surface through this many."""
_SOFTNESS_VOXELS = 0.5


@dataclass(frozen=True, eq=False)
class Surface:
    points_mm: Array
    area_mm2: float

    @classmethod
    def of(cls, structure: Structure, scan: Scan) -> "Surface":
        """Without the faces at which the scan cuts it off."""
        grid = grid_around(structure, structure.grid.corners_mm)
        known = scan.grid.contains(grid.points_mm()).reshape(grid.shape)
        points_mm = grid.to_lps(np.add(*faces(structure.mask_on(grid), known))[:, ::-1] / 2)
        if not len(points_mm):
            raise InputError(f"{structure.name} has no surface within its scan, so it cannot guide")
        area_mm2 = len(points_mm) * (1000 * grid.voxel_cc) ** (2 / 3)
        return cls(np.random.default_rng(0).permutation(points_mm)[:_MOST_POINTS], area_mm2)


@dataclass(frozen=True, eq=False)
class Guides:
    surfaces: Sequence[tuple[Surface, Surface]]
    landmarks: LandmarkPairs | None
    fixed: Scan
    moving: Scan

    def __post_init__(self) -> None:
        if pairs := self.landmarks:
            is_inside = self.fixed.grid.contains(pairs.fixed_mm) & self.moving.grid.contains(pairs.moving_mm)
            if not is_inside.all():
                raise InputError(
                    f"the landmark '{pairs.labels[is_inside.argmin()]}' lies outside its scan, so it cannot guide"
                )


class GuidanceLoss:
    """At one level. Each surface point goes to the nearest of the other surface, in both directions."""

    def __init__(self, guides: Guides, affine: Affine, level: Level) -> None:
        self._guides, self._affine, self._level = guides, affine, level
        self._to_level = level.grid.moved(affine.matrix)

    def _matches(self, displacement: Field) -> tuple[Array, Array, Array]:
        """Positions, where they should go, and how hard each is drawn."""
        grid, guides, found = self._level.grid, self._guides, []
        for fixed, moving in guides.surfaces:
            own, other = grid.to_index(fixed.points_mm), self._to_level.to_index(moving.points_mm)
            moved = own + displacement.at(sent(own, displacement.values.device)).detach().cpu().numpy()
            forth, back = spatial.KDTree(other).query(moved)[1], spatial.KDTree(moved).query(other)[1]
            # What one scan does not show has no counterpart to go to.
            is_seen = guides.moving.grid.contains(self._to_level.to_lps(moved))
            is_shown = guides.fixed.grid.contains(grid.to_lps(own[back] + other - moved[back]))
            weight = _SURFACE_WEIGHT * fixed.area_mm2 / self._level.spacing_mm**2 / 2
            found += [
                (own, other[forth], is_seen * weight / len(own)),
                (own[back], other, is_shown * weight / len(other)),
            ]
        if pairs := guides.landmarks:
            weights = np.full(len(pairs.labels), _SURFACE_WEIGHT * _LANDMARK_VOXELS)
            found.append((grid.to_index(pairs.fixed_mm), self._to_level.to_index(pairs.moving_mm), weights))
        positions, targets, weights = (np.concatenate(each) for each in zip(*found, strict=True))
        return positions, targets, weights

    def __call__(self, at_blocks: torch.Tensor) -> torch.Tensor:
        """For a displacement in voxels at the block centres; summed, like the image terms before their mean."""
        displacement = Field(at_blocks[..., :3], 2)
        positions, targets, weights = (sent(each, at_blocks.device) for each in self._matches(displacement))
        return (weights * charbonnier(positions + displacement.at(positions) - targets, _SOFTNESS_VOXELS)).sum()
