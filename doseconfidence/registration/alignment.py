"""Rigid and affine alignment: an exhaustive search for the shift, then descent."""

import numpy as np
import torch
from scipy import fft

from doseconfidence.errors import InputError
from doseconfidence.registration.descent import descend
from doseconfidence.registration.kernels.features import DESCRIPTORS, WEIGHT
from doseconfidence.registration.pyramid import Level
from doseconfidence.registration.scan import Scan
from doseconfidence.registration.similarity import Similarity
from doseconfidence.runtime.progress import Progress
from doseconfidence.space import IDENTITY, Affine, Array, Grid

_MAX_VOXELS = 400_000
_MIN_OVERLAP_PROPORTION = 0.2
# Aligned scans of one patient reach 0.4 to 0.9, of two body parts about 0.2, and noise 0.01.
_MIN_CORRELATION = 0.15


def _centred_descriptors(scan: Scan, grid: Grid, affine: Affine = IDENTITY) -> tuple[Array, Array]:
    features = scan.features(grid, affine, anatomy_only=True).numpy()
    weight, descriptors = features[..., WEIGHT], features[..., :DESCRIPTORS]
    descriptors = descriptors - descriptors.mean(3, keepdims=True)
    descriptors -= np.tensordot(weight, descriptors, 3) / max(weight.sum(), 1)
    return np.moveaxis(descriptors, 3, 0) * weight, weight


def best_shift(fixed: Scan, moving: Scan, level: Level) -> Affine:
    """The translation, among all, at which the descriptors correlate most significantly."""
    corners = level.grid.to_index(moving.anatomy.grid.corners_mm)
    first, last = corners.min(0) - 1, corners.max(0) + 1
    moving_grid = level.grid.window(first, tuple(np.ceil(last - first + 1).astype(int)[::-1]))
    fixed_field, fixed_weight = _centred_descriptors(fixed, level.grid)
    moving_field, moving_weight = _centred_descriptors(moving, moving_grid)
    shape = [fft.next_fast_len(a + b, True) for a, b in zip(level.grid.shape, moving_grid.shape, strict=True)]

    def correlated(in_fixed: Array, in_moving: Array) -> Array:
        pairs = zip(in_fixed.reshape(-1, *level.grid.shape), in_moving.reshape(-1, *moving_grid.shape), strict=True)
        return fft.irfftn(sum(fft.rfftn(a, shape).conj() * fft.rfftn(b, shape) for a, b in pairs), shape)

    overlap = correlated(fixed_weight, moving_weight).clip(min=0)
    energy = correlated((fixed_field**2).sum(0), moving_weight) * correlated(fixed_weight, (moving_field**2).sum(0))
    score = correlated(fixed_field, moving_field) * np.sqrt(overlap / energy.clip(min=1e-3))
    score[overlap < _MIN_OVERLAP_PROPORTION * overlap.max()] = -np.inf
    peak = np.array(np.unravel_index(score.argmax(), shape))
    shift = np.where(peak < moving_grid.shape, peak, peak - shape)[::-1]
    matrix = np.eye(4)
    matrix[:3, 3] = moving_grid.to_lps(shift)[0] - level.grid.origin_mm
    return Affine(matrix)


def _refined(fixed: Scan, moving: Scan, affine: Affine, level: Level, rigid: bool, steps: int, step: float) -> Affine:
    similarity = Similarity.of(fixed, moving, affine, level)
    indices = level.grid.to_index(level.grid.points_mm())
    weights = similarity.fixed_weight.numpy().ravel() + 1e-9
    centre = np.average(indices, 0, weights)
    radius = float(np.sqrt(np.average(((indices - centre) ** 2).sum(1), 0, weights)))
    positions = torch.from_numpy(np.column_stack([indices - centre, np.ones(len(indices))])).float()

    def change(parameters: torch.Tensor) -> torch.Tensor:
        """The 4x4 matrix less the identity. A unit of any parameter moves a typical voxel by about one."""
        linear = parameters[:, :3] / radius
        linear = torch.linalg.matrix_exp((linear - linear.T) / 2 if rigid else linear) - torch.eye(3)
        return torch.nn.functional.pad(torch.cat([linear, parameters[:, 3:]], 1), (0, 0, 0, 1))

    def loss(parameters: torch.Tensor, completion: float) -> torch.Tensor:
        return similarity((positions @ change(parameters).T).view(*level.grid.shape, 4))

    found = np.eye(4) + change(descend(loss, torch.zeros(3, 4), steps, step)).double().numpy()
    centred = level.grid.window(centre, level.grid.shape)
    return Affine(affine.matrix @ centred.index_to_lps @ found @ centred.lps_to_index)


def align(
    fixed: Scan, moving: Scan, levels: list[Level], rigid: bool, progress: Progress, start: Affine | None = None
) -> Affine:
    progress(0, "Aligning")
    affine = _refined(fixed, moving, start or best_shift(fixed, moving, levels[0]), levels[0], True, 40, 0.4)
    for number, level in enumerate(levels[:2]):
        progress((number + 1) / 3, "Aligning")
        if level.grid.voxel_count <= _MAX_VOXELS:
            affine = _refined(fixed, moving, affine, level, rigid, 25, 0.15)
    return affine


def require_common_anatomy(fixed: Scan, moving: Scan, affine: Affine, level: Level) -> None:
    """The descriptors must correlate where the two anatomies overlap."""
    fixed_field, fixed_weight = _centred_descriptors(fixed, level.grid)
    moving_field, moving_weight = _centred_descriptors(moving, level.grid, affine)
    if not (fixed_weight * moving_weight).any():
        raise InputError("the two images do not overlap as they are positioned; let them be aligned first")
    energy = (fixed_field**2 * moving_weight).sum() * (moving_field**2 * fixed_weight).sum()
    if (fixed_field * moving_field).sum() < _MIN_CORRELATION * np.sqrt(energy + 1e-6):
        raise InputError("the two images have no anatomy in common, or one holds only noise")
