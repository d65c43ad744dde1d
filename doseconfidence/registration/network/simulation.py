"""Random anatomies, deformations and scanner faults, made on any device."""

import numpy as np
import torch
from torch import Tensor

from doseconfidence.numerics.learning.devices import sent
from doseconfidence.registration.kernels.features import blurred_in_torch
from doseconfidence.registration.kernels.portable import indices_of, sampled

_ORGANS = 10
_CONTRAST_KNOTS, _BRIGHTEST = 8, 1.2
_TISSUE_ABOVE = 0.2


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
        return torch.stack([values, *[torch.ones_like(values)] * 2], 3)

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

    def _pockets(self, size: int, least_threshold: float) -> Tensor:
        """From 0 outside to 1 inside. They fill less of the image as the threshold rises, in standard deviations."""
        noise = self._smooth(size, self._random.uniform(1.5, 4))[..., 0]
        return (4 * (noise - least_threshold - self._random.uniform())).clamp(0, 1)

    def _with_other_contents(self, values: Tensor) -> Tensor:
        """As in a bowel: pockets of gas, and of tissue from elsewhere."""
        elsewhere = values.roll([len(values) // 8] * 3, (0, 1, 2))
        is_tissue = values.minimum(elsewhere) > _TISSUE_ABOVE
        return values.lerp(elsewhere, self._pockets(len(values), 0.8) * is_tissue) * (
            1 - self._pockets(len(values), 1.5)
        )

    def _streaks(self, size: int) -> Tensor:
        """Noise that is drawn out along one direction."""
        noise, direction = self._smooth(size, self._random.uniform(0.8, 2)), self._random.normal(size=3)
        squeeze = np.eye(3) - 0.9 * np.outer(direction, direction) / (direction @ direction)
        return sampled(noise, (indices_of(noise) - size / 2) @ sent(squeeze, self._device) + size / 2)[..., 0]

    def field_of_view(self, size: int) -> Tensor:
        """Mostly all of the image, or else a cylinder or a slab, as a cone beam or a short scan has."""
        random, in_view = self._random, torch.ones((size,) * 3, device=self._device)
        offsets = (indices_of(in_view) - sent(random.uniform(0.35, 0.65, 3) * size, self._device)) / size
        offsets = offsets.roll(int(random.integers(3)), 3)
        if random.uniform() < 0.15:
            in_view *= offsets[..., :2].norm(dim=3) < random.uniform(0.25, 0.5)
        if random.uniform() < 0.15:
            in_view *= offsets[..., 2].abs() < random.uniform(0.15, 0.45)
        return in_view

    def scanned(self, values: Tensor, is_cone_beam: bool) -> Tensor:
        """As another scanner shows it on another day: with shading, noise, and maybe another contrast or contents."""
        random, size = self._random, len(values)
        severity = random.uniform(0.5 * is_cone_beam, 1)
        if random.uniform() < 0.15:
            values = self._in_other_contrast(values)
        if is_cone_beam or random.uniform() < 0.1:
            values = self._with_other_contents(values)
        shading = self._smooth(size, random.uniform(4, 12)) * 0.15 + self._smooth(size, random.uniform(1, 3)) * 0.05
        values = values * (1 + severity * (shading[..., 0] + (0.06 * self._streaks(size) if is_cone_beam else 0)))
        if random.uniform() < 0.3:  # thick slices
            steps = torch.arange(size, device=self._device)
            across = torch.exp(-0.5 * ((steps[:, None] - steps) / random.uniform(0.4, 1.1)) ** 2)
            axis = int(random.integers(3))
            values = (values.movedim(axis, 2) @ (across / across.sum(0))).movedim(2, axis)
        return values + self._noise(*values.shape) * (0.001 + 0.02 * severity**2)
