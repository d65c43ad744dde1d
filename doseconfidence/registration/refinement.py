"""Optimising the velocity field for one pair at one level, and from level to level."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from doseconfidence.numerics.compute import beside
from doseconfidence.numerics.learning.devices import sent
from doseconfidence.registration import discrete
from doseconfidence.registration.descent import descend
from doseconfidence.registration.gas import transient_gas
from doseconfidence.registration.guidance_loss import GuidanceLoss, Guides
from doseconfidence.registration.kernels.exponential import exponential, velocity_for
from doseconfidence.registration.kernels.regularity import laplacian_and_weight
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.loss import PairLoss
from doseconfidence.registration.presets import Preset, for_levels
from doseconfidence.registration.pyramid import Level
from doseconfidence.registration.scan import Scan
from doseconfidence.registration.similarity import Similarity
from doseconfidence.runtime.progress import Progress, silent, span
from doseconfidence.space import Affine, Grid, SplineDeformation

CORRESPONDENCE_WEIGHT = 1.0
STEP_KNOTS = 0.45
USUAL_BENDING = 0.14
"""The Laplacian of the velocity, in knot units, that a fifth of the anatomy stays under in one patient's scans."""
BENDING_POWER = 10
_SUPPLE_BELOW = 0.1
_SUPPLE_STEPS = 3
"""Times the preset's: a supple field has far more detail to find."""
_SEARCHED_STEPS = 0.75
"""Of those of the descent at the same level."""
_BONE_HU = (150, 350)


@dataclass(frozen=True, eq=False)
class Stage:
    """One level, made ready for descents."""

    level: Level
    similarity: Similarity
    guidance: GuidanceLoss | None
    bone: torch.Tensor | None

    def descended(
        self, start: torch.Tensor, steps: int, progress: Progress, stiffness: float = 1, follows_matches: bool = False
    ) -> torch.Tensor:
        level, similarity, guidance = self.level, self.similarity, self.guidance
        pair_loss = PairLoss(similarity, level, stiffness, self.bone)
        # Steps are taken in a smooth basis, so that neighbouring knots move together where the image is featureless.
        weights = np.array([1, 4, 1] if stiffness < _SUPPLE_BELOW else [1, 4, 6, 4, 1])
        smooth = Separable.convolution(level.knots.shape, weights / weights.sum())
        correspondence = pair_loss.correspondence(start) if follows_matches else None

        def loss(change: torch.Tensor, completion: float) -> torch.Tensor:
            progress(completion, f"Deforming at {level.spacing_mm:.1f} mm")
            total, displacement = pair_loss(start + smooth(change))
            # Whole-voxel matches lead the way, then leave the last fraction of a voxel to the image terms.
            if correspondence is not None and completion < 0.5:
                matching = correspondence(pair_loss.at_blocks(displacement))
                total = total + CORRESPONDENCE_WEIGHT * (1 - 2 * completion) * matching
            return total + guidance(pair_loss.at_blocks(displacement)) / similarity.total_weight if guidance else total

        return start + smooth(descend(loss, torch.zeros_like(start), steps, STEP_KNOTS))

    def searched(self, steps: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The displacement that the discrete search finds, and the velocity that a descent makes of it."""
        matches = discrete.searched(self.similarity)
        return matches, self.descended(velocity_for(matches), steps, silent)

    def stiffness_after(self, velocity: torch.Tensor) -> float:
        """Two people's anatomies differ in fine detail everywhere. One patient's scans bend only in places."""
        anatomy, (laplacians, _) = self.similarity.anatomy_at_knots, laplacian_and_weight(velocity)
        bending = float(laplacians[anatomy >= anatomy.max() / 2].norm(dim=1).quantile(0.2))
        return (USUAL_BENDING / max(bending, USUAL_BENDING)) ** BENDING_POWER


@dataclass(frozen=True, eq=False)
class Refinement:
    velocity: torch.Tensor
    """On the last level's knots."""
    searched: Stage
    opinions: dict[str, torch.Tensor]
    """Other displacements, by the way in which they were found, on the knots of the searched level."""


def _bone(fixed: Scan, level: Level) -> torch.Tensor | None:
    if not (hu := fixed.hounsfield(level.spacing_mm)):
        return None
    return sent(np.interp(hu.resampled(level.knots).values, _BONE_HU, (0, 1)), fixed.device)


def deformation_of(
    velocity: torch.Tensor, level: Level, affine: Affine, domain: Grid, squarings: int
) -> SplineDeformation:
    coefficients = (each.cpu().numpy()[..., :3] for each in (velocity, exponential(velocity, squarings)))
    return SplineDeformation.on_knots(affine, next(coefficients), next(coefficients), level.knots, domain)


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
    steps, stiffness, searched = for_levels(preset.iterations, levels), 1.0, preset.searched_level(levels)
    work = [
        (count + 1) * each.grid.voxel_count * (1 + (each is searched))
        for count, each in zip(steps, levels, strict=True)
    ]
    done, is_alike, gas = np.cumsum([0, *work]) / sum(work), False, None
    for number, level in enumerate(levels):
        velocity, own = level.subdivided(velocity) if number else velocity, span(progress, *done[number : number + 2])
        is_fine = level.spacing_mm < searched.spacing_mm
        if level is searched:
            gas = transient_gas(fixed, moving, deformation_of(velocity, level, affine, level.grid, 3), level.grid)
        similarity = Similarity.of(fixed, moving, affine, level, is_fine and is_alike, gas)
        is_alike = is_alike if number else similarity.shows_like_contrast()
        similarity.has_like_contrast = is_alike
        stage = Stage(level, similarity, GuidanceLoss(guides, affine, level) if guides else None, _bone(fixed, level))
        if level is not searched:
            count = steps[number] * (_SUPPLE_STEPS if stiffness < _SUPPLE_BELOW else 1)
            velocity = stage.descended(velocity, count, own, stiffness, not is_fine)
            continue
        fewer = round(_SEARCHED_STEPS * steps[number])
        descended, of_search = beside(
            partial(stage.descended, velocity, steps[number], span(own, 0, 0.9), follows_matches=True),
            partial(stage.searched, fewer),
        )
        (matches, found), stiffness = of_search, stage.stiffness_after(descended)
        velocity = discrete.fused(similarity, level, descended, found)
        if level is levels[-1]:  # no finer level smooths the seams
            velocity = stage.descended(velocity, fewer, span(own, 0.9, 1), stiffness)
        opinions = {"descent": exponential(descended, 4), "refined search": exponential(found, 4), "search": matches}
        searched_stage = stage
    return Refinement(velocity, searched_stage, opinions)
