"""The search for how two scans lie to each other, and whether they match at all."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from doseconfidence.registration.kernels.features import DESCRIPTORS, WEIGHT
from doseconfidence.registration.kernels.portable import pooled
from doseconfidence.registration.kernels.semiglobal import cube_costs, cube_offsets
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.pyramid import Level
from doseconfidence.registration.scan import Scan
from doseconfidence.space import IDENTITY, Affine, Array, Grid

FLIPS = [Affine(np.diag([*signs, 1])) for signs in ((-1, -1, 1), (-1, 1, -1), (1, -1, -1))]
"""Prone, feet first, and both."""
_USUAL_OVERLAP, _LEAST_OVERLAP = 0.2, 0.05
"""Of the most that any shift gives."""
_SMALL_OVERLAP_SHIFTS = 5
_REACH_BLOCKS = 5
_APART_BLOCKS = 3
"""Blocks this far apart share no voxel, so they agree only by chance or by being right."""
_DISTINCT_PROPORTION = 0.1
_FLAT_DESCRIPTOR = 0.05
_WINDOW_VOXELS = 5


def _centred_descriptors(tensor: torch.Tensor) -> tuple[Array, Array]:
    features = tensor.cpu().numpy()
    weight, descriptors = features[..., WEIGHT], features[..., :DESCRIPTORS]
    # As products of matrices, which are far faster than means over a short axis.
    descriptors = np.tensordot(np.eye(DESCRIPTORS, dtype=np.float32) - 1 / DESCRIPTORS, descriptors, (1, 3))
    descriptors -= (np.tensordot(descriptors, weight, 3) / max(weight.sum(), 1))[:, None, None, None]
    return descriptors * weight, weight


def _spectra(features: torch.Tensor, shape: tuple[int, ...]) -> Array:
    """Of the weight, the descriptors' energy, and each descriptor."""
    field, weight = _centred_descriptors(features)
    return fft.rfftn(np.stack([weight, (field**2).sum(0), *field]), shape, workers=-1)


def turns() -> Iterator[Affine]:
    """All that bring axes onto axes, and those halfway between them about one axis."""
    halfway = Rotation.from_rotvec(np.concatenate([np.eye(3) * each for each in (45, -45, 135, -135)]), degrees=True)
    for rotation in itertools.chain(Rotation.create_group("O"), halfway):
        if rotation.magnitude() > 0.1:
            matrix = np.eye(4)
            matrix[:3, :3] = rotation.as_matrix()
            yield Affine(matrix)


class ShiftSearch:
    """It keeps the fixed scan's spectra from turn to turn."""

    def __init__(self, fixed: Scan, moving: Scan, level: Level) -> None:
        self._moving, self._grid = moving, level.grid
        self._fixed_spectra = lru_cache(1)(lambda shape: _spectra(fixed.own_features(level.grid), shape).conj())

    def after(self, turn: Affine = IDENTITY) -> "Shifts":
        corners = self._grid.moved(turn.matrix).to_index(self._moving.anatomy.grid.corners_mm)
        first, last = corners.min(0) - 1, corners.max(0) + 1
        grid = self._grid.window(first, tuple(np.ceil(last - first + 1).astype(int)[::-1]))
        shape = tuple(fft.next_fast_len(a + b, True) for a, b in zip(self._grid.shape, grid.shape, strict=True))
        own, other = self._fixed_spectra(shape), _spectra(self._moving.features(grid, turn, anatomy_only=True), shape)
        products = own[0] * other[0], own[1] * other[0], own[0] * other[1], (own[2:] * other[2:]).sum(0)
        overlap, fixed_energy, moving_energy, shared = fft.irfftn(np.stack(products), shape, workers=-1)
        correlation = shared / np.sqrt((fixed_energy * moving_energy).clip(min=1e-3))
        return Shifts(correlation, overlap.clip(min=0), grid, self._grid.origin_mm, turn)


@dataclass(frozen=True, eq=False)
class Shifts:
    """How the descriptors correlate at every translation of the moving scan, after a turn."""

    _correlation: Array
    _overlap: Array
    _grid: Grid
    """On which the moving scan was sampled."""
    _origin_mm: Array
    """Of the fixed scan's grid."""
    _turn: Affine

    def _scores(self, power: float, least_overlap: float) -> Array:
        return self._correlation * self._overlap**power * (self._overlap >= least_overlap * self._overlap.max())

    def _at(self, place: int) -> Affine:
        peak, matrix = np.array(np.unravel_index(place, self._overlap.shape)), np.eye(4)
        shift = np.where(peak < self._grid.shape, peak, peak - self._overlap.shape)[::-1]
        matrix[:3, 3] = self._grid.to_lps(shift)[0] - self._origin_mm
        return Affine(self._turn.matrix @ matrix)

    def best(self) -> tuple[float, Affine]:
        """The most significant, with that significance."""
        scores = self._scores(0.5, _USUAL_OVERLAP)
        return float(scores.max()), self._at(int(scores.argmax()))

    def with_small_overlap(self) -> list[Affine]:
        """The highest peaks, if the size of the overlap hardly counts."""
        scores = self._scores(0.1, _LEAST_OVERLAP)
        peaks = np.flatnonzero((scores == ndimage.maximum_filter(scores, 5, mode="wrap")) & (scores > 0))
        return [self._at(each) for each in peaks[np.argsort(-scores.ravel()[peaks])[:_SMALL_OVERLAP_SHIFTS]]]


@dataclass(frozen=True)
class GlobalMatch:
    correlation: float
    """Of the descriptors, where the two anatomies overlap."""
    overlap: float
    """The proportion of the fixed anatomy that does."""

    @classmethod
    def of(cls, fixed: Scan, moving: Scan, affine: Affine, level: Level) -> "GlobalMatch":
        fixed_field, fixed_weight = _centred_descriptors(fixed.own_features(level.grid))
        moving_field, moving_weight = _centred_descriptors(moving.features(level.grid, affine, anatomy_only=True))
        energy = (fixed_field**2 * moving_weight).sum() * (moving_field**2 * fixed_weight).sum()
        overlap = (fixed_weight * moving_weight).sum() / max(fixed_weight.sum(), 1)
        return cls(float((fixed_field * moving_field).sum() / np.sqrt(energy + 1e-6)), float(overlap))


def best_local_correlation(fixed: Scan, moving: Scan, affine: Affine, level: Level) -> float:
    """The correlation of descriptors that the best-matched tenth of the fixed anatomy reaches."""
    own, weight = _centred_descriptors(fixed.own_features(level.grid))
    other, _ = _centred_descriptors(moving.features(level.grid, affine, anatomy_only=True))
    inside = fixed.anatomy.mask_on(level.grid) & (weight > 0)
    shared, energy = (
        ndimage.uniform_filter(each.sum(0), _WINDOW_VOXELS)[inside] for each in (own * other, own**2 + other**2)
    )
    return float(np.quantile(2 * shared / (energy + 0.01), 0.9)) if inside.any() else 0.0


def agreement(fixed: Scan, moving: Scan, affine: Affine, level: Level) -> tuple[float, float]:
    """How often two blocks each find one distinct match, and the same; and how many blocks were tried.

    Unlike a correlation, this is not lowered by a deformation, nor raised by two outlines that merely run alike.
    """
    reach, offsets = _REACH_BLOCKS, cube_offsets(_REACH_BLOCKS)
    own = pooled(fixed.own_features(level.grid)).contiguous()
    other = pooled(moving.features(level.padded(2 * reach), affine, anatomy_only=True)).contiguous()
    blocks = level.blocks
    is_tried = fixed.anatomy.mask_on(blocks) & (own[..., :DESCRIPTORS].std(3) > _FLAT_DESCRIPTOR).cpu().numpy()
    is_tried &= (own[..., WEIGHT] * other[reach:-reach, reach:-reach, reach:-reach, WEIGHT] > 0.5).cpu().numpy()
    costs = torch.nn.functional.pad(cube_costs(own, other, 1.0), (0, -len(offsets) % 4))
    tried = Separable.convolution(blocks.shape, [1 / 3] * 3)(costs).cpu().numpy()[is_tried, : len(offsets)]
    best, least = tried.argmin(1), tried.min(1)
    is_far = np.abs(offsets[:, None] - offsets).max(2) > 1
    is_distinct = tried.min(1, where=is_far[best], initial=0) > least * (1 - _DISTINCT_PROPORTION)
    found = np.full((*blocks.shape, 3), np.nan)
    found[is_tried] = np.where((is_distinct & (np.abs(offsets[best]).max(1) < reach))[:, None], offsets[best], np.nan)
    agreeing = pairs = 0.0
    for axis in range(3):
        matches, counts = np.moveaxis(found, axis, 0), np.moveaxis(is_tried, axis, 0)
        agreeing += np.count_nonzero(np.abs(matches[_APART_BLOCKS:] - matches[:-_APART_BLOCKS]).max(3, initial=0) <= 1)
        pairs += np.count_nonzero(counts[_APART_BLOCKS:] & counts[:-_APART_BLOCKS])
    return agreeing / max(pairs, 1), len(tried)
