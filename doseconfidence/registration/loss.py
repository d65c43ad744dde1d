"""The loss of a velocity field for one pair. Training and refinement share it."""

import torch
from torch import Tensor

from doseconfidence.registration.correspondence import Correspondence
from doseconfidence.registration.kernels.exponential import exponential
from doseconfidence.registration.kernels.regularity import jacobian_barrier, roughness
from doseconfidence.registration.pyramid import VOXELS_PER_KNOT, Level
from doseconfidence.registration.similarity import Similarity

DIFFUSION_WEIGHT = 0.3
BENDING_WEIGHT = 3.0
KINETIC_WEIGHT_PER_MM2 = 1e-6
BARRIER_WEIGHT = 1.0
BONE_WEIGHT = 3.0
# The stored field gets ten. The last five hardly move it, and would slow every step.
_SQUARINGS = 5


class PairLoss:
    """Velocities and displacements are coefficients on the level's knots, in knot units."""

    def __init__(self, similarity: Similarity, level: Level, stiffness: float = 1, bone: Tensor | None = None) -> None:
        """`stiffness` scales the bending energy. `bone` is its proportion at each knot."""
        self.similarity, self._stiffness = similarity, stiffness
        self.at_voxels, self.at_blocks = level.spline_at_voxels(), level.spline_at_voxels(stride=2)
        anatomy = similarity.anatomy_at_knots
        self._bone = torch.zeros_like(anatomy) if bone is None else BONE_WEIGHT * bone
        self._kinetic = (1 - anatomy[..., None]) * KINETIC_WEIGHT_PER_MM2 * (VOXELS_PER_KNOT * level.spacing_mm) ** 2

    def __call__(self, velocity: Tensor) -> tuple[Tensor, Tensor]:
        """The image terms and penalties, and the displacement."""
        displacement = exponential(velocity, _SQUARINGS)
        penalty = (
            roughness(velocity, DIFFUSION_WEIGHT, self._stiffness * BENDING_WEIGHT, self._bone)
            + (self._kinetic * velocity * velocity).sum()
        )
        penalty = penalty + BARRIER_WEIGHT * jacobian_barrier(displacement)
        per_knot = VOXELS_PER_KNOT**3 / self.similarity.total_weight
        return self.similarity(self.at_voxels(displacement)) + per_knot * penalty, displacement

    def correspondence(self, velocity: Tensor) -> Correspondence:
        """The matches near where `velocity` leads."""
        displacement = exponential(velocity.detach(), _SQUARINGS)
        return Correspondence(self.similarity, self.at_voxels(displacement), self.at_blocks(displacement))
