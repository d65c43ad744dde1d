"""Optimising the velocity field for one pair, coarse to fine."""

import numpy as np
import torch

from doseconfidence.progress import Progress, span
from doseconfidence.registration.descent import descend
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.loss import PairLoss
from doseconfidence.registration.pull import Guides, Pull
from doseconfidence.registration.pyramid import COST_VOLUME_MAX_VOXELS, Level
from doseconfidence.registration.scan import Scan
from doseconfidence.registration.similarity import Similarity
from doseconfidence.space import Affine

CORRESPONDENCE_WEIGHT = 1.0
STEP_KNOTS = 0.3


def _refined_at(level: Level, similarity: Similarity, pull: Pull | None, start: torch.Tensor, steps: int, progress: Progress) -> torch.Tensor:
    pair_loss = PairLoss(similarity, level)
    # Steps are taken in a smooth basis, so that neighbouring knots move together where the image is featureless.
    smooth = Separable.convolution(level.knots.shape, np.array([1, 4, 6, 4, 1]) / 16)
    correspondence = pair_loss.correspondence(start) if level.grid.voxel_count <= COST_VOLUME_MAX_VOXELS else None

    def loss(change: torch.Tensor, share_done: float) -> torch.Tensor:
        progress(share_done, f"Deforming at {level.spacing_mm:.1f} mm")
        total, displacement = pair_loss(start + smooth(change))
        # Whole-voxel matches lead the way, then leave the last fraction of a voxel to the image terms.
        if correspondence is not None and share_done < 0.5:
            total = total + CORRESPONDENCE_WEIGHT * (1 - 2 * share_done) * correspondence(
                pair_loss.at_blocks(displacement)
            )
        return total + pull(pair_loss.at_blocks(displacement)) / similarity.total_weight if pull else total

    return start + smooth(descend(loss, torch.zeros_like(start), steps, STEP_KNOTS))


def refine(
    fixed: Scan,
    moving: Scan,
    affine: Affine,
    levels: list[Level],
    velocity: torch.Tensor,
    iterations: tuple[int, ...],
    guides: Guides | None,
    progress: Progress,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Improve `velocity`, on the first level's knots. Returns it on the last level's, before and after that level."""
    steps = [iterations[min(finer, len(iterations) - 1)] for finer in reversed(range(len(levels)))]
    work = np.cumsum([0] + [count * level.grid.voxel_count for count, level in zip(steps, levels, strict=True)])
    for number, level in enumerate(levels):
        if number:
            velocity = level.subdivided(velocity)
        similarity = Similarity.of(fixed, moving, affine, level)
        stage = span(progress, work[number] / work[-1], work[number + 1] / work[-1])
        pull = guides and Pull(guides, affine, level)
        before, velocity = velocity, _refined_at(level, similarity, pull, velocity, steps[number], stage)
    return before, velocity
