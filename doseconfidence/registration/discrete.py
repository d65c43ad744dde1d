"""A discrete search for large and sliding motion, and where it beats the descent."""

import torch
from torch import Tensor
from torch.nn import functional

from doseconfidence.numerics.learning.devices import sent
from doseconfidence.registration.kernels.exponential import exponential
from doseconfidence.registration.kernels.features import DESCRIPTORS, WEIGHT, blurred
from doseconfidence.registration.kernels.portable import edge_padded, neighbours, pooled
from doseconfidence.registration.kernels.semiglobal import cube_costs, cube_offsets, path_costs
from doseconfidence.registration.kernels.warp import warped_features
from doseconfidence.registration.pyramid import Level, at_knots
from doseconfidence.registration.similarity import Similarity

REACH_BLOCKS = 5
_STEP_COST, _JUMP_COST = 0.03, 0.15
"""Between neighbouring blocks. A jump costs the same however large it is, which lets tissue slide."""
_UNSEEN_COST = 0.6
"""Of a block's mean cost. A good match costs less, so nothing is gained by leaving the field of view."""
_LEAST_GAIN, _GAIN_RAMP = 0.03, 0.04
"""The proportion by which the search must lower the mismatch to be preferred."""
_GAIN_BLUR_KNOTS = 1.5


def _between_offsets(costs: Tensor) -> Tensor:
    """The cheapest offset of each block, refined by a parabola along each axis."""
    best = costs.argmin(3, keepdim=True)
    steps = (2 * REACH_BLOCKS + 1) ** torch.arange(3, device=costs.device)
    before, at, after = (costs.gather(3, (best + side * steps).clamp(0, costs.shape[3] - 1)) for side in (-1, 0, 1))
    offsets = sent(cube_offsets(REACH_BLOCKS), costs.device)[best[..., 0]]
    return offsets + (offsets.abs() < REACH_BLOCKS) * (before - after) / (2 * (before + after - 2 * at) + 1e-6)


def searched(similarity: Similarity) -> Tensor:
    """The displacement on the level's knots, in their units. It owes nothing to coarser levels."""
    excess = (len(similarity.moving) - len(similarity.fixed)) // 2 - 2 * REACH_BLOCKS
    moving = functional.pad(similarity.moving, (0, 0, *[-excess] * 6))
    costs = cube_costs(pooled(similarity.fixed).contiguous(), pooled(moving).contiguous(), _UNSEEN_COST)
    offsets = _between_offsets(path_costs(costs, _STEP_COST, _JUMP_COST))
    for axis in range(3):  # the median of three
        padded = edge_padded(offsets, 1)
        before, after = (neighbours(padded, side)[2 - axis] for side in (-1, 1))
        offsets = offsets.clamp(before.minimum(after), before.maximum(after))
    return functional.pad(at_knots(offsets), (0, 1))


def fused(similarity: Similarity, level: Level, descended: Tensor, found: Tensor) -> Tensor:
    """Of two velocities the first, but the second wherever it differs and matches clearly better."""
    fixed, mismatches, weight = similarity.fixed, [], similarity.fixed_weight
    for each in (descended, found):
        warped = warped_features(similarity.moving, level.spline_at_voxels()(exponential(each, 5)))
        weight = torch.minimum(weight, similarity.fixed_weight * warped[..., WEIGHT])
        mismatches.append(warped.sub_(fixed).square_()[..., :DESCRIPTORS].mean(3))
    first, second = (at_knots(pooled((weight * each)[..., None]))[..., 0] for each in mismatches)
    differs = (descended - found).square().sum(3).clamp(max=1)
    gain, whole = (blurred(differs * each, _GAIN_BLUR_KNOTS) for each in (first - second, first + 0.01))
    choice = ((gain / (whole + 1e-6) - _LEAST_GAIN) / _GAIN_RAMP + 0.5).clamp(0, 1)
    return descended.lerp(found, choice[..., None])
