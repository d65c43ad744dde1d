"""The distributions of Z, the error in units of the radius. Z lies in the unit ball with density k(|Z|)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from doseconfidence.space import Array

HEAVY_TAILED = "heavy-tailed"
"""The kernel of a registration's own errors."""
OFFSET_COUNT = 256
OFFSETS_FILE = Path(__file__).with_name("offsets.npy")
"""Half of each kernel's offsets, in the order of `KERNELS`; the rest are their opposites. See tools/fit_offsets.py."""

LENGTHS = np.linspace(0, 1, 2049)


@dataclass(frozen=True)
class Kernel:
    name: str
    density: Callable[[Array], Array]
    shared_proportion: float = 0
    """Of the variance of an error field: what all its points have in common."""
    scale_spread: float = 0
    """The standard deviation of the logarithm of a whole field's size. With it, large errors come together."""

    @cached_property
    def _proportion_within(self) -> Array:
        middles = (LENGTHS[1:] + LENGTHS[:-1]) / 2
        mass = np.concatenate([[0], np.cumsum(self.density(middles) * middles**2)])
        return mass / mass[-1]

    def length_holding(self, proportion: Array | float) -> Array:
        """The quantile function of |Z|."""
        return np.asarray(np.interp(proportion, self._proportion_within, LENGTHS))

    @cached_property
    def rms_length(self) -> float:
        return float(np.sqrt(np.diff(self._proportion_within) @ LENGTHS[1:] ** 2))

    def widening(self, containment: float) -> float:
        """From a radius that holds only this proportion of the TREs to that of the kernel's whole ball."""
        return 1 / float(self.length_holding(containment))

    @cached_property
    def spares(self) -> Array:
        """Eight times as many values of Z, in no order."""
        generator = np.random.default_rng(0)
        turns = np.linalg.qr(generator.standard_normal((8, 3, 3)))[0]
        return generator.permutation((self.offsets @ turns).reshape(-1, 3))

    @cached_property
    def offsets(self) -> Array:
        """(256, 3) equally likely values of Z. Their third components are its exact quantiles along one axis."""
        half = np.load(OFFSETS_FILE)[list(KERNELS).index(self.name)]
        return np.concatenate([half, -half])


def _cubic_bspline(s: Array) -> Array:
    return np.where(s < 0.5, 1 - 6 * s**2 + 6 * s**3, 2 * (1 - s) ** 3)


KERNELS = {
    kernel.name: kernel
    for kernel in (
        Kernel("uniform", np.ones_like),
        Kernel("linear", lambda s: 1 - s),
        Kernel("quadratic", lambda s: 1 - s**2),
        Kernel("cubic", _cubic_bspline),
        Kernel("gaussian", lambda s: np.exp(-4.5 * s**2)),
        # The lengths of real and simulated TREs follow a gamma distribution of shape 2. The ball holds 99% of it.
        Kernel(HEAVY_TAILED, lambda s: np.exp(-6.6 * s) / np.maximum(s, 1e-4), 0.1, 0.55),
    )
}


def kernel_for(name: str, containment: float) -> Kernel:
    return KERNELS[("uniform" if containment == 1 else HEAVY_TAILED) if name == "auto" else name]
