"""The confidence-weighted correspondence term, which sees farther than a gradient does."""

from typing import NamedTuple

import torch

from doseconfidence.numerics.learning.devices import sent
from doseconfidence.registration.kernels.cost_volume import cost_volume, offsets_within
from doseconfidence.registration.kernels.features import WEIGHT
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.kernels.warp import warped_features
from doseconfidence.registration.similarity import Similarity

REACH_VOXELS = 3
TEMPERATURE = 0.05
"""Of the softmax, as a proportion of a block's mean cost."""
_CHARBONNIER_VOXELS = 0.5


def charbonnier(vectors: torch.Tensor, softness: float) -> torch.Tensor:
    """Their lengths, rounded off below `softness`."""
    return (vectors.square().sum(-1) + softness**2).sqrt()


class Matches(NamedTuple):
    """For each block of 2x2x2 voxels, from a softmax over its MIND cost volume."""

    offset: torch.Tensor
    """The expected one, in voxels."""
    spread: torch.Tensor
    """Its variance."""


def match_statistics(fixed: torch.Tensor, warped: torch.Tensor) -> Matches:
    offsets = offsets_within(REACH_VOXELS)
    costs = cost_volume(fixed, warped, offsets)
    costs = Separable.convolution(costs.shape[:3], (1 / 3, 1 / 3, 1 / 3))(costs)[..., : len(offsets)]
    mean_cost = costs.mean(3, keepdim=True)
    matches = torch.softmax(costs * (-1 / (TEMPERATURE * mean_cost + 1e-4)), 3)
    candidates = torch.nn.functional.pad(sent(offsets, fixed.device), (0, 1))
    expected = matches @ candidates
    spread = matches @ candidates.square().sum(1) - expected.square().sum(3)
    return Matches(expected, spread)


class Correspondence:
    """Each block's best match near its present displacement. Ambiguous blocks count little."""

    def __init__(self, similarity: Similarity, displacement: torch.Tensor, at_blocks: torch.Tensor) -> None:
        warped = warped_features(similarity.moving, displacement)
        expected, spread = match_statistics(similarity.fixed, warped)
        in_view = torch.nn.functional.avg_pool3d((similarity.fixed_weight * warped[..., WEIGHT])[None], 2)[0]
        self.target = at_blocks + expected
        self.precision = in_view / (1 + spread) ** 2 * (8 / similarity.total_weight)

    def __call__(self, at_blocks: torch.Tensor) -> torch.Tensor:
        """The loss for a displacement in voxels at the block centres."""
        return (self.precision * charbonnier(at_blocks - self.target, _CHARBONNIER_VOXELS)).sum()
