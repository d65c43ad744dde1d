"""What a finished registration shows about its own error, for each block of eight voxels of one level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from doseconfidence.registration.correspondence import REACH_VOXELS, match_statistics
from doseconfidence.registration.kernels.features import INTENSITY, WEIGHT
from doseconfidence.registration.kernels.warp import warped_features
from doseconfidence.registration.network.inference import NetworkEstimate
from doseconfidence.registration.pyramid import Level
from doseconfidence.registration.scan import NOISE
from doseconfidence.registration.similarity import Similarity
from doseconfidence.space import Array, Grid, Transform, Volume

_NEIGHBOURHOODS_MM = (5.0, 15.0)


@dataclass(frozen=True, eq=False)
class Evidence:
    features: dict[str, Array]
    """(k, j, i) logarithms of quantities that grow or fall with the TRE, by name."""
    grid: Grid
    is_in_both: Array
    """For each block, whether both scans show anatomy there."""


def _block_means(values: torch.Tensor) -> Array:
    return torch.nn.functional.avg_pool3d(values[None], 2)[0].numpy()


def _offsets_mm(transform: Transform, grid: Grid) -> Array:
    return grid.evaluate(lambda points_mm: transform.continued(points_mm) - points_mm, (3,))


def _warped(similarity: Similarity, level: Level, found: Transform) -> torch.Tensor:
    in_voxels = _offsets_mm(found, level.grid) @ level.grid.lps_to_index[:3, :3].T.astype(np.float32)
    return warped_features(similarity.moving, torch.nn.functional.pad(torch.from_numpy(in_voxels), (0, 1)))


def evidence_of(
    level: Level, similarity: Similarity, found: Transform, earlier: Sequence[Transform], estimate: NetworkEstimate
) -> Evidence:
    """`found` is the deformation without its affine part; `earlier`, that before its last level and the network's."""
    blocks, voxel_mm = level.grid.window(0.5, tuple(size // 2 for size in level.grid.shape), 2), level.spacing_mm
    warped = _warped(similarity, level, found)
    matches = match_statistics(similarity.fixed, warped)
    in_view = _block_means(similarity.fixed_weight * warped[..., WEIGHT])
    first, second = similarity.fixed[..., INTENSITY], warped[..., INTENSITY]
    moments = [_block_means(each) for each in (first * first, second * second, first * second)]
    offsets_mm = _offsets_mm(found, blocks)
    slopes = np.stack(list(np.gradient(offsets_mm, 2 * voxel_mm, axis=(0, 1, 2))), 3).reshape(*blocks.shape, 9)
    bending_per_mm = np.linalg.norm(np.gradient(slopes, 2 * voxel_mm, axis=(0, 1, 2)), axis=(0, 4))
    # Each with the size below which it says nothing more.
    before_last_level, of_network = (np.linalg.norm(offsets_mm - _offsets_mm(each, blocks), axis=3) for each in earlier)
    imprecision_mm, inconsistency_mm = (
        Volume(each.numpy(), estimate.level.knots).resampled(blocks).values for each in estimate.uncertainties_mm
    )
    local = {
        "spread of the matches": (matches.spread.clip(min=0).sqrt().numpy() / REACH_VOXELS, 0.02),
        "offset of the matches": (matches.offset.norm(dim=3).numpy() * voxel_mm, 0.05),
        "relative cost": (matches.cost_proportion.numpy(), 0.02),
        "change at the last level": (before_last_level, 0.05),
        "distance from the network": (of_network, 0.05),
        "imprecision of the network": (imprecision_mm, 0.05),
        "inconsistency of the network": (inconsistency_mm, 0.05),
        "displacement": (np.linalg.norm(offsets_mm, axis=3), 1.0),
        "strain": (np.linalg.norm(slopes, axis=3), 0.02),
        "bending": (bending_per_mm, 0.0005),
    }
    nearby: dict[float, dict[str, Array]] = {}
    for width_mm in _NEIGHBOURHOODS_MM:

        def blurred(values: Array, width_blocks: float = width_mm / (2 * voxel_mm)) -> Array:
            return ndimage.gaussian_filter(values, width_blocks, mode="nearest", truncate=3)

        seen = blurred(in_view) + 0.01
        fixed_energy, moving_energy, shared = (blurred(each * in_view) / seen for each in moments)
        unlike = 1 - np.abs(shared) / np.sqrt((fixed_energy + NOISE**2) * (moving_energy + NOISE**2))
        nearby[width_mm] = {
            "in view": np.log(seen),
            "covariance": np.log(np.abs(shared) + NOISE**2),
            "mismatch": np.log(unlike + 0.005),
        }
        nearby[width_mm] |= {
            name: np.log(blurred(values * (in_view + 0.01)) / seen + floor) for name, (values, floor) in local.items()
        }
    features = {f"{name} within {mm:g} mm": each for mm, own in nearby.items() for name, each in own.items()}
    features["voxel size"] = np.log(voxel_mm)
    # How hard the pair is as a whole. Edges show that best, since noise does not.
    edges = in_view * np.minimum(np.abs(moments[2]), np.quantile(np.abs(moments[2]), 0.99)) + 1e-12
    for where, weights in (("in all anatomy", in_view + 1e-6), ("at all edges", edges)):
        finest = list(nearby[_NEIGHBOURHOODS_MM[0]].items())[1:]
        features |= {f"{name} {where}": np.average(each, weights=weights) for name, each in finest}
    on_blocks = {name: np.broadcast_to(each, blocks.shape) for name, each in features.items()}
    return Evidence(on_blocks, blocks, in_view >= in_view.max() / 4)
