"""Optimising the velocity field for one pair, coarse to fine."""

import numpy as np
import torch

from doseconfidence.progress import Progress, span
from doseconfidence.registration.correspondence import Correspondence
from doseconfidence.registration.descent import descend
from doseconfidence.registration.kernels.exponential import exponential
from doseconfidence.registration.kernels.regularity import jacobian_barrier, roughness
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.pyramid import VOXELS_PER_KNOT, Level
from doseconfidence.registration.scan import Scan
from doseconfidence.registration.similarity import Similarity
from doseconfidence.space import Affine

DIFFUSION_WEIGHT = 0.3
BENDING_WEIGHT = 3.0
KINETIC_WEIGHT_PER_MM2 = 1e-6
BARRIER_WEIGHT = 1.0
CORRESPONDENCE_WEIGHT = 1.0
STEP_KNOTS = 0.3
COST_VOLUME_MAX_VOXELS = 400_000
# The stored field gets ten. The last five hardly move it, and would slow every step.
_SQUARINGS = 5


def _refined_at(
    level: Level, similarity: Similarity, start: torch.Tensor, steps: int, progress: Progress
) -> torch.Tensor:
    at_voxels, at_blocks = level.spline_at_voxels(), level.spline_at_voxels(stride=2)
    # Steps are taken in a smooth basis, so that neighbouring knots move together where the image is featureless.
    smooth = Separable.convolution(level.knots.shape, np.array([1, 4, 6, 4, 1]) / 16)
    per_knot = VOXELS_PER_KNOT**3 / similarity.total_weight
    anatomy = torch.nn.functional.avg_pool3d(similarity.fixed_weight[None], 2)[0]
    outside = 1 - torch.nn.functional.pad(anatomy, (1, 2) * 3)[..., None]
    kinetic = outside * KINETIC_WEIGHT_PER_MM2 * (VOXELS_PER_KNOT * level.spacing_mm) ** 2
    correspondence = None
    if level.grid.voxel_count <= COST_VOLUME_MAX_VOXELS:
        displacement = exponential(start, _SQUARINGS)
        correspondence = Correspondence(similarity, at_voxels(displacement), at_blocks(displacement))

    def loss(change: torch.Tensor, share_done: float) -> torch.Tensor:
        progress(share_done, f"Deforming at {level.spacing_mm:.1f} mm")
        velocity = start + smooth(change)
        displacement = exponential(velocity, _SQUARINGS)
        penalty = roughness(velocity, DIFFUSION_WEIGHT, BENDING_WEIGHT) + (kinetic * velocity * velocity).sum()
        penalty = penalty + BARRIER_WEIGHT * jacobian_barrier(displacement)
        total = similarity(at_voxels(displacement)) + per_knot * penalty
        # Whole-voxel matches lead the way, then leave the last fraction of a voxel to the image terms.
        if correspondence is not None and share_done < 0.5:
            total = total + CORRESPONDENCE_WEIGHT * (1 - 2 * share_done) * correspondence(at_blocks(displacement))
        return total

    return start + smooth(descend(loss, torch.zeros_like(start), steps, STEP_KNOTS))


def refine(
    fixed: Scan,
    moving: Scan,
    affine: Affine,
    levels: list[Level],
    velocity: torch.Tensor,
    iterations: tuple[int, ...],
    progress: Progress,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Improve `velocity`, on the first level's knots. Returns it on the last level's, before and after that level."""
    steps = [iterations[min(finer, len(iterations) - 1)] for finer in reversed(range(len(levels)))]
    work = np.cumsum([0] + [count * level.grid.voxel_count for count, level in zip(steps, levels, strict=True)])
    for number, level in enumerate(levels):
        if number:
            velocity = level.subdivided(velocity)
        similarity = Similarity(fixed, moving, affine, level)
        stage = span(progress, work[number] / work[-1], work[number + 1] / work[-1])
        before, velocity = velocity, _refined_at(level, similarity, velocity, steps[number], stage)
    return before, velocity
