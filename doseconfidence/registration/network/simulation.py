"""Training pairs: crops of real pairs, and one image against itself under a known deformation and another contrast."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from doseconfidence.space import Array
from doseconfidence.space.interpolation import trilinear

SIZE = 48
MARGIN = 2
"""Of the moving crop."""
_WIDE = SIZE + 2 * MARGIN
_VOXELS = np.moveaxis(np.indices((_WIDE,) * 3, np.float32)[::-1], 0, 3) - (_WIDE - 1) / 2
INNER = (slice(MARGIN, -MARGIN),) * 3
_SYNTHETIC_SIZE = 72


@dataclass(frozen=True, eq=False)
class Pair:
    """Images are (k, j, i, 2): intensity and weight, on isotropic voxels."""

    fixed: Array
    moving: Array
    truth: Array | None = None
    """The displacement of each fixed voxel."""


def _smooth(random: np.random.Generator, width: float, channels: int = 1, size: int = _WIDE) -> Array:
    """(k, j, i, channels) noise of unit variance, blurred over `width` voxels."""
    knots = np.arange(-2 * width, size + 2 * width, max(1.5 * width, 1))
    basis = np.exp(-0.5 * ((np.arange(size)[:, None] - knots) / width) ** 2)
    unit = torch.from_numpy(np.where(basis > 1e-4, basis, 0) / np.linalg.norm(basis, axis=1, keepdims=True)).float()
    noise = torch.from_numpy(random.standard_normal((channels, *[len(knots)] * 3), np.float32))
    with torch.autocast("cpu", enabled=False):
        for _ in range(3):
            noise = torch.tensordot(noise, unit, ([1], [1]))
    return np.moveaxis(noise.numpy(), 0, 3)


def synthetic_anatomy(random: np.random.Generator) -> Array:
    """Random organs, each with its own brightness and texture, and some with vessels or folds."""
    size = _SYNTHETIC_SIZE
    shapes = _smooth(random, random.uniform(4, 9), 10, size) + 0.3 * _smooth(random, 2, 10, size)
    organs = shapes.argmax(3)
    vessels = np.square(_smooth(random, random.uniform(2, 4), 2, size)).sum(3) < 0.12
    folds = np.tanh(3 * _smooth(random, random.uniform(1, 2.5), 1, size)[..., 0])
    brightness, branched, folded = random.uniform((0, -0.5, -0.2), (1, 0.4, 0.15), (10, 3)).clip(min=0).T
    values = brightness[organs] + branched[organs] * vessels + folded[organs] * folds
    return np.stack([ndimage.gaussian_filter(values, 0.6), np.ones_like(values)], 3).astype(np.float32)


def _crop_indices(image: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """The centre of a crop in the anatomy, and the matrix that turns, mirrors and zooms it."""
    last = np.array(image.shape[2::-1]) - 1
    inside = np.argwhere(image[::3, ::3, ::3, 1] > 0.5)[:, ::-1] * 3
    centre = (random.choice(inside) + inside.mean(0)) / 2 if len(inside) else last / 2
    turn = np.linalg.qr(np.eye(3) + random.normal(0, 0.15, (3, 3)))[0][random.permutation(3)]
    return centre, (turn * random.choice((-1, 1), 3) * random.uniform(0.75, 1.25)).astype(np.float32)


def _read(image: Array, centre: Array, matrix: Array, voxels: Array) -> Array:
    indices = voxels.reshape(-1, 3) @ matrix + centre
    held = indices.clip(0, np.array(image.shape[2::-1]) - 1)
    values = trilinear(image, held)
    values[(held != indices) @ np.ones(3, bool), 1] = 0
    return values.reshape(*voxels.shape[:3], 2)


def _displacement(random: np.random.Generator) -> Array:
    # The rms along one axis is given as a share of the width, which keeps folds rare.
    scale = random.uniform(0.15, 1)
    widths, shares = random.uniform((9, 3.5, 1.6), (20, 7, 3)), random.uniform((0.05, 0, 0), (0.28, 0.3, 0.22))
    offsets = np.sum(
        [
            _smooth(random, width, 3) * np.float32(scale * share * width)
            for width, share in zip(widths, shares, strict=True)
        ],
        0,
    )
    if random.uniform() < 0.2:  # a cylinder slides along its axis
        away = _VOXELS - random.uniform(-16, 16, 3).astype(np.float32)
        offsets[..., 2] += (np.hypot(away[..., 0], away[..., 1]) < random.uniform(8, 25)) * random.uniform(-4, 4)
    return offsets


def _scanned(image: Array, random: np.random.Generator, is_other_modality: bool) -> Array:
    values, weight, severity = image[..., 0], image[..., 1], random.uniform()
    size = len(values)
    if is_other_modality:
        values = np.interp(values, np.linspace(0, 1.2, 8), [0, *random.uniform(0.1, 1, 7)]).astype(np.float32)
    for _ in range(random.integers(4) * (random.uniform() < 0.3)):  # gas
        first = random.integers(0, size - 8, 3)
        pocket = values[tuple(slice(start, start + 8) for start in first)]
        pocket *= np.linalg.norm(np.indices((8, 8, 8)) - 3.5, axis=0) > random.uniform(1.5, 4)
    shading = _smooth(random, 12, 1, size) * 0.15 + _smooth(random, random.uniform(1, 3), 1, size) * 0.05
    values = values * (1 + np.float32(severity) * shading[..., 0])
    if random.uniform() < 0.3:  # thick slices
        values = ndimage.gaussian_filter1d(values, random.uniform(0.4, 1.1), random.integers(3))
    values += random.standard_normal(values.shape, np.float32) * np.float32(0.001 + 0.02 * severity**2)
    if random.uniform() < 0.15:  # a short view
        weight = weight * (np.arange(size) > random.integers(4, 20)).reshape(np.roll([-1, 1, 1], random.integers(3)))
    return np.stack([values, weight], 3)


def simulated_pair(image: Array, random: np.random.Generator) -> Pair:
    placement, truth = _crop_indices(image, random), _displacement(random)[INNER]
    fixed, moving = _read(image, *placement, _VOXELS[INNER] + truth), _read(image, *placement, _VOXELS)
    fixed, moving = (_scanned(each, random, random.uniform() < 0.2) for each in (fixed, moving))
    return Pair(fixed, moving, truth)


def cropped_pair(pair: Pair, random: np.random.Generator) -> Pair:
    fixed, moving = random.permutation([pair.fixed, pair.moving])
    placement = _crop_indices(fixed, random)
    return Pair(_read(fixed, *placement, _VOXELS[INNER]), _read(moving, *placement, _VOXELS))
