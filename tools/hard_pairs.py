"""Image pairs with a known mapping and the faults of real ones: sliding, gas, shading, thick slices, a short view."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from doseconfidence.space import Array, DisplacementField, Volume


@dataclass(frozen=True, eq=False)
class Pair:
    fixed: Volume
    moving: Volume
    truth: DisplacementField
    body: Array
    """On the fixed grid."""


class _Spoiler:
    """`image` has air at -1000 and soft tissue near 0."""

    def __init__(self, image: Volume, seed: int) -> None:
        self.image, self.random = image, np.random.default_rng(seed)
        self.body = ndimage.binary_fill_holes(image.values > -800)
        self.points_mm = image.grid.points_mm().reshape(*image.grid.shape, 3).astype(np.float32)
        self.severity = max(self.random.uniform(-0.2, 1), 0)

    def has(self, chance: float = 1) -> bool:
        return bool(self.random.uniform() < chance * self.severity)

    def smooth(self, width_mm: float) -> Array:
        """With an rms of 1 in the body."""
        shape, sigmas = self.body.shape, width_mm / self.image.grid.spacing_mm[::-1]
        spectrum = ndimage.fourier_gaussian(np.fft.rfftn(self.random.standard_normal(shape)), sigmas, shape[2])
        values = np.fft.irfftn(spectrum, shape, (0, 1, 2)).astype(np.float32)
        return values / np.sqrt(np.mean(values[self.body] ** 2))

    def offsets_mm(self, width_mm: float, rms_mm: float) -> Array:
        return np.stack([self.smooth(width_mm) for _ in range(3)], 3) * np.float32(rms_mm / np.sqrt(3))

    def from_somewhere_mm(self) -> Array:
        return self.points_mm - self.random.choice(self.points_mm[self.body])

    def truth(self) -> DisplacementField:
        offsets_mm = self.offsets_mm(self.random.uniform(25, 50), self.random.uniform(2, 9))
        offsets_mm += self.offsets_mm(self.random.uniform(8, 15), self.random.uniform(0, 3.5) * self.severity)
        offsets_mm += self.offsets_mm(self.random.uniform(3, 6), self.random.uniform(0, 1.5) * self.has())
        if self.has():  # an upright cylinder slides along its axis
            away_mm = self.from_somewhere_mm()
            inside = np.hypot(away_mm[..., 0], away_mm[..., 1]) < self.random.uniform(20, 50)
            offsets_mm[..., 2] += inside * self.random.uniform(-12, 12) * np.exp(-((away_mm[..., 2] / 70) ** 2))
        return DisplacementField(offsets_mm, self.image.grid)

    def scanned(self, image: Volume, is_truncated: bool) -> Volume:
        hu, grid = image.values.astype(np.float32), image.grid
        tissue = (hu / 1000 + 1).clip(0, 1)
        for _ in range(6 * self.has()):
            hu[np.linalg.norm(self.from_somewhere_mm(), axis=3) < self.random.uniform(4, 14)] = -1000
        hu += tissue * self.smooth(40) * self.random.uniform(0, 120) * self.has()
        hu += tissue * self.smooth(self.random.uniform(2, 6)) * self.random.uniform(0, 50) * self.has(1.5)
        hu += self.random.normal(0, self.random.uniform(5, 20 + 30 * self.severity), hu.shape)
        if self.has(0.6):
            hu, grid = ndimage.uniform_filter1d(hu, 2, 0)[1::2], grid.window((0, 0, 0.5), hu[1::2].shape, (1, 1, 2))
        if is_truncated:
            slices = np.flatnonzero((hu > -500).any((1, 2)))
            first, last = slices[(len(slices) * self.random.uniform((0.1, 0.7), (0.3, 0.9))).astype(int)]
            hu, grid = hu[first:last], grid.window((0, 0, first), hu[first:last].shape)
        return Volume(np.ascontiguousarray(hu), grid)


def hard_pair(image: Volume, seed: int, is_clean: bool = False) -> Pair:
    """Each seed draws its own severity, from none to all faults. A clean pair has only noise."""
    spoiler = _Spoiler(image, seed)
    spoiler.severity *= not is_clean
    truth = spoiler.truth()
    fixed = spoiler.scanned(image.resampled(image.grid, truth), False)
    moving = spoiler.scanned(image, spoiler.has(0.6))
    body = replace(image, values=spoiler.body).resampled(fixed.grid, truth).values > 0.5
    return Pair(fixed, moving, truth, body)
