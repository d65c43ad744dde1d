"""The confidence-weighted correspondence term, which sees farther than a gradient does."""

import torch

from doseconfidence.registration.kernels.cost_volume import cost_volume, offsets_within
from doseconfidence.registration.kernels.features import WEIGHT
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.kernels.warp import warped_features
from doseconfidence.registration.similarity import Similarity

REACH_VOXELS = 3
TEMPERATURE = 0.05
"""Of the softmax, as a share of a block's mean cost."""
_CHARBONNIER_VOXELS = 0.5


class Correspondence:
    """Each block's best match near its present displacement, from a softmax over the MIND cost volume.

    Its precision is the inverse spread of that distribution, so ambiguous blocks pull little.
    """

    def __init__(self, similarity: Similarity, displacement: torch.Tensor, at_blocks: torch.Tensor) -> None:
        warped = warped_features(similarity.moving, displacement)
        offsets = offsets_within(REACH_VOXELS)
        costs = cost_volume(similarity.fixed, warped, offsets)
        costs = Separable.convolution(costs.shape[:3], (1 / 3, 1 / 3, 1 / 3))(costs)[..., : len(offsets)]
        matches = torch.softmax(costs * (-1 / (TEMPERATURE * costs.mean(3, keepdim=True) + 1e-4)), 3)
        candidates = torch.nn.functional.pad(torch.from_numpy(offsets).float(), (0, 1))
        expected = matches @ candidates
        spread = matches @ candidates.square().sum(1) - expected.square().sum(3)
        in_view = torch.nn.functional.avg_pool3d((similarity.fixed_weight * warped[..., WEIGHT])[None], 2)[0]
        self.target = at_blocks + expected
        self.precision = in_view / (1 + spread) ** 2 * (8 / similarity.total_weight)

    def __call__(self, at_blocks: torch.Tensor) -> torch.Tensor:
        """The loss for a displacement in voxels at the block centres."""
        return (self.precision * ((at_blocks - self.target).square().sum(3) + _CHARBONNIER_VOXELS**2).sqrt()).sum()
