"""Optimising the velocity field for one pair at one level, and from level to level."""

from dataclasses import dataclass

import numpy as np
import torch

from doseconfidence.registration.descent import descend
from doseconfidence.registration.guidance_loss import GuidanceLoss, Guides
from doseconfidence.registration.kernels.regularity import laplacian
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.loss import PairLoss
from doseconfidence.registration.presets import Preset
from doseconfidence.registration.pyramid import COST_VOLUME_MAX_VOXELS, Level
from doseconfidence.registration.scan import Scan
from doseconfidence.registration.similarity import Similarity
from doseconfidence.runtime.progress import Progress, span
from doseconfidence.space import Affine

CORRESPONDENCE_WEIGHT = 1.0
STEP_KNOTS = 0.3
USUAL_BENDING = 0.085
"""The median Laplacian of the velocity, in knot units, that one patient's scans stay under."""
BENDING_POWER = 6
_SUPPLE_BELOW = 0.03


def _refined_at(
    level: Level,
    similarity: Similarity,
    guidance: GuidanceLoss | None,
    start: torch.Tensor,
    stiffness: float,
    steps: int,
    progress: Progress,
) -> tuple[torch.Tensor, float]:
    """The better velocity, and the stiffness for the next level.

    Two people's anatomies differ in far finer detail than two scans of one do. What bends much despite the stiffness
    of this level will need to bend at the next.
    """
    pair_loss = PairLoss(similarity, level, stiffness)
    # Steps are taken in a smooth basis, so that neighbouring knots move together where the image is featureless.
    weights = np.array([1, 4, 1] if stiffness < _SUPPLE_BELOW else [1, 4, 6, 4, 1])
    smooth = Separable.convolution(level.knots.shape, weights / weights.sum())
    has_matches = similarity.has_descriptors and level.grid.voxel_count <= COST_VOLUME_MAX_VOXELS
    correspondence = pair_loss.correspondence(start) if has_matches else None

    def loss(change: torch.Tensor, completion: float) -> torch.Tensor:
        progress(completion, f"Deforming at {level.spacing_mm:.1f} mm")
        total, displacement = pair_loss(start + smooth(change))
        # Whole-voxel matches lead the way, then leave the last fraction of a voxel to the image terms.
        if correspondence is not None and completion < 0.5:
            matching = correspondence(pair_loss.at_blocks(displacement))
            total = total + CORRESPONDENCE_WEIGHT * (1 - 2 * completion) * matching
        return total + guidance(pair_loss.at_blocks(displacement)) / similarity.total_weight if guidance else total

    velocity = start + smooth(descend(loss, torch.zeros_like(start), steps, STEP_KNOTS))
    bending = float(laplacian(velocity)[pair_loss.anatomy >= pair_loss.anatomy.max() / 2].norm(dim=1).median())
    return velocity, (USUAL_BENDING / max(bending, USUAL_BENDING)) ** BENDING_POWER


@dataclass(frozen=True, eq=False)
class Refinement:
    velocity: torch.Tensor
    rougher: torch.Tensor
    """Before the last level. Both are on that level's knots."""
    matched: tuple[Level, Similarity]
    """The finest level that had a cost volume."""


def refine(
    fixed: Scan,
    moving: Scan,
    affine: Affine,
    levels: list[Level],
    velocity: torch.Tensor,
    preset: Preset,
    guides: Guides | None,
    progress: Progress,
) -> Refinement:
    """Improve `velocity`, which is on the first level's knots."""
    steps, stiffness = preset.steps(len(levels)), 1.0
    work = np.cumsum([0] + [(count + 1) * level.grid.voxel_count for count, level in zip(steps, levels, strict=True)])
    similarity = Similarity.of(fixed, moving, affine, levels[0])
    similarity.has_like_contrast = is_alike = similarity.shows_like_contrast()
    matched = levels[0], similarity
    for number, level in enumerate(levels):
        if number:
            velocity = level.subdivided(velocity)
            is_plain = is_alike and level.grid.voxel_count > preset.descriptor_voxels
            similarity = Similarity.of(fixed, moving, affine, level, is_plain)
            similarity.has_like_contrast = is_alike
        if similarity.has_descriptors and level.grid.voxel_count <= COST_VOLUME_MAX_VOXELS:
            matched = level, similarity
        guidance = GuidanceLoss(guides, affine, level) if guides else None
        stage = span(progress, *work[number : number + 2] / work[-1])
        rougher = velocity
        velocity, stiffness = _refined_at(level, similarity, guidance, velocity, stiffness, steps[number], stage)
    return Refinement(velocity, rougher, matched)
