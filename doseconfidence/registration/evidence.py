"""What a finished registration shows about its own error, for each block of eight voxels of the searched level."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from doseconfidence.numerics.learning.devices import sent
from doseconfidence.registration.correspondence import match_statistics
from doseconfidence.registration.kernels.features import WEIGHT
from doseconfidence.registration.kernels.portable import pooled
from doseconfidence.registration.kernels.warp import warped_features
from doseconfidence.registration.refinement import Refinement
from doseconfidence.space import Array, Grid, Transform, Volume

_BLUR_BLOCKS = 0.7
_SHARP_SPREAD_VOXELS, _SHARP_OFFSET_VOXELS = 1.5, 1.0


@dataclass(frozen=True, eq=False)
class Evidence:
    lengths_mm: dict[str, Array]
    """(k, j, i) quantities that grow with the TRE, by name."""
    grid: Grid
    change_mm: Volume
    """Of the displacement from one voxel of that level to the next. A match is no better placed than its voxel."""
    displacement_mm: Array
    """How far the deformation leads from the alignment."""
    unrefined_mm: Array | None
    """How far from the refined deformation the result lies, where that is another one."""
    is_anatomy: Array
    """Of the fixed scan."""
    is_in_both: Array
    """For each block, whether both scans show anatomy there."""


def _offsets_mm(transform: Transform, grid: Grid) -> Array:
    return grid.evaluate(lambda points_mm: transform.continued(points_mm) - points_mm, (3,))


def _blurred(values: Array) -> Array:
    return ndimage.gaussian_filter(values, _BLUR_BLOCKS, mode="nearest", truncate=3, axes=(0, 1, 2))


def evidence_of(refined: Refinement, found: Transform, of_network: Transform, result: Transform | None) -> Evidence:
    """The deformations are without their affine part. `result` is the one to report, if it is not `found`."""
    level, similarity = refined.searched.level, refined.searched.similarity
    device = similarity.fixed.device
    voxel_mm, to_voxels = level.spacing_mm, level.grid.lps_to_index[:3, :3].T.astype(np.float32)
    displacement = sent(np.pad(offsets := _offsets_mm(found, level.grid) @ to_voxels, [(0, 0)] * 3 + [(0, 1)]), device)
    warped = warped_features(similarity.moving, displacement)
    matches, own = match_statistics(similarity.fixed, warped), pooled(displacement).cpu().numpy()[..., :3]
    weights = torch.stack([similarity.fixed_weight, similarity.fixed_weight * warped[..., WEIGHT]], 3)
    anatomy, in_view = np.moveaxis(pooled(weights).cpu().numpy(), 3, 0)
    others = {name: level.spline_at_voxels(2)(each).cpu().numpy()[..., :3] for name, each in refined.opinions.items()}
    others["network"] = _offsets_mm(of_network, level.blocks) @ to_voxels
    squares = {f"distance from the {name}": np.square(own - each).sum(3) for name, each in others.items()}
    squares["offset of the local matches"] = offset = matches.offset.square().sum(3).cpu().numpy()
    is_in_both = in_view >= in_view.max() / 4
    is_matched = (
        is_in_both & (matches.spread.cpu().numpy() < _SHARP_SPREAD_VOXELS**2) & (offset < _SHARP_OFFSET_VOXELS**2)
    )
    lengths = {name: np.sqrt(_blurred(each)) for name, each in squares.items()}
    lengths["distance to a sharp match"] = 2 * ndimage.distance_transform_edt(~is_matched)
    lengths_mm = {name: each * voxel_mm for name, each in lengths.items()}
    displacement_mm = np.linalg.norm(own, axis=3) * voxel_mm
    slopes = np.array(np.gradient(offsets, axis=(0, 1, 2)))
    change_mm = Volume(voxel_mm * np.sqrt(np.einsum("akjic,akjic->kji", slopes, slopes)), level.grid)
    apart = own - _offsets_mm(result, level.blocks) @ to_voxels if result else None
    unrefined_mm = None if apart is None else np.linalg.norm(apart, axis=3) * voxel_mm
    return Evidence(
        lengths_mm, level.blocks, change_mm, displacement_mm, unrefined_mm, anatomy >= anatomy.max() / 4, is_in_both
    )
