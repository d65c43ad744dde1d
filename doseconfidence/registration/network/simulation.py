"""Random anatomies, deformations and scanner faults, made on any device. Images are (k, j, i, 2): intensity, weight."""

import numpy as np
import torch
from torch import Tensor

from doseconfidence.numerics.learning.devices import sent
from doseconfidence.registration.kernels.features import blurred_in_torch
from doseconfidence.registration.kernels.portable import indices_of

_ORGANS = 10
_CONTRAST_KNOTS, _BRIGHTEST = 8, 1.2
_VOXELS_PER_GAS_POCKET = 50_000


class Simulator:
    def __init__(self, random: np.random.Generator, device: torch.device) -> None:
        self._random, self._device = random, device
        self._generator = torch.Generator(device).manual_seed(int(random.integers(2**63)))

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device)

    def _smooth(self, size: int, width: float, channels: int = 1) -> Tensor:
        """(k, j, i, channels) noise of unit variance, blurred over `width` voxels."""
        knots = np.arange(-2 * width, size + 2 * width, max(1.5 * width, 1))
        basis = np.exp(-0.5 * ((np.arange(size)[:, None] - knots) / width) ** 2)
        unit = sent(np.where(basis > 1e-4, basis, 0) / np.linalg.norm(basis, axis=1, keepdims=True), self._device)
        noise = self._noise(channels, *[len(knots)] * 3)
        for _ in range(3):
            noise = torch.tensordot(noise, unit, ([1], [1]))
        return noise.movedim(0, 3)

    def anatomy(self, size: int) -> Tensor:
        """Random organs, each with its own brightness and texture, and some with vessels or folds."""
        uniform = self._random.uniform
        organs = (self._smooth(size, uniform(4, 9), _ORGANS) + 0.3 * self._smooth(size, 2, _ORGANS)).argmax(3)
        vessels = self._smooth(size, uniform(2, 4), 2).square().sum(3) < 0.12
        folds = torch.tanh(3 * self._smooth(size, uniform(1, 2.5))[..., 0])
        looks = sent(uniform((0, -0.5, -0.2), (1, 0.4, 0.15), (_ORGANS, 3)).clip(min=0), self._device)
        brightness, branched, folded = looks[organs].unbind(3)
        values = blurred_in_torch(brightness + branched * vessels + folded * folds, 0.6)
        return torch.stack([values, torch.ones_like(values)], 3)

    def displacement(self, size: int, scale: float) -> Tensor:
        """(k, j, i, 3), in voxels. Folds are rare up to a `scale` of 1."""
        uniform = self._random.uniform
        # The rms along one axis is given as a proportion of the width.
        widths, proportions = uniform((9, 3.5, 1.6), (20, 7, 3)), uniform((0.05, 0, 0), (0.28, 0.3, 0.22))
        parts = [
            self._smooth(size, width, 3) * (proportion * width)
            for width, proportion in zip(widths, proportions, strict=True)
        ]
        offsets = torch.stack(parts).sum(0)
        if uniform() < 0.2:  # a cylinder slides along its axis
            away = indices_of(offsets)[..., :2] - sent(uniform(0.2, 0.8, 2) * size, self._device)
            offsets[..., 2] += (away.norm(dim=3) < uniform(0.15, 0.5) * size) * uniform(-5, 5)
        return scale * offsets

    def _in_other_contrast(self, values: Tensor) -> Tensor:
        levels = sent([0, *self._random.uniform(0.1, 1, _CONTRAST_KNOTS - 1)], self._device)
        knots = (values / _BRIGHTEST).clamp(0, 1 - 1e-6) * (_CONTRAST_KNOTS - 1)
        return torch.lerp(levels[knots.long()], levels[knots.long() + 1], knots.frac())

    def _with_gas(self, values: Tensor) -> Tensor:
        is_tissue = np.ones(values.shape, bool)
        for _ in range(self._random.integers(values.numel() // _VOXELS_PER_GAS_POCKET + 2)):
            pocket = tuple(slice(start, start + 8) for start in self._random.integers(0, len(values) - 8, 3))
            is_tissue[pocket] &= np.linalg.norm(np.indices((8, 8, 8)) - 3.5, axis=0) > self._random.uniform(1.5, 4)
        return values * torch.from_numpy(is_tissue).to(self._device, non_blocking=True)

    def scanned(self, image: Tensor) -> Tensor:
        """As another scanner shows it: with shading, noise, and maybe another contrast, gas or a short view."""
        random, (values, weight), size = self._random, image.unbind(3), len(image)
        severity = random.uniform()
        if random.uniform() < 0.15:
            values = self._in_other_contrast(values)
        if random.uniform() < 0.2:
            values = self._with_gas(values)
        shading = self._smooth(size, 12) * 0.15 + self._smooth(size, random.uniform(1, 3)) * 0.05
        values = values * (1 + severity * shading[..., 0])
        steps = torch.arange(size, device=self._device)
        if random.uniform() < 0.3:  # thick slices
            across = torch.exp(-0.5 * ((steps[:, None] - steps) / random.uniform(0.4, 1.1)) ** 2)
            axis = int(random.integers(3))
            values = (values.movedim(axis, 2) @ (across / across.sum(0))).movedim(2, axis)
        values = values + self._noise(*values.shape) * (0.001 + 0.02 * severity**2)
        if random.uniform() < 0.1:
            is_seen = steps > random.uniform(0.1, 0.4) * size
            weight = weight * is_seen.view(*np.roll([-1, 1, 1], random.integers(3)))
        return torch.stack([values, weight], 3)
