"""How the errors of a sum's fractions go together at one point."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from doseconfidence.space import Array
from doseconfidence.uncertainty.kernels import OFFSET_COUNT, Kernel

_SHUFFLES_TRIED = 400


def unrelated_orders(kernel: Kernel) -> Iterator[Array]:
    """Orders of the kernel's offsets that correlate as little as can be found with the plain order and each other.

    Shuffled at random, 256 offsets would correlate by 0.06, and so would misjudge a sum's spread by 3%.
    """
    generator, offsets = np.random.default_rng(0), kernel.offsets
    earlier = offsets.copy()
    while True:
        orders = generator.permuted(np.tile(np.arange(OFFSET_COUNT), (_SHUFFLES_TRIED, 1)), axis=1)
        products = np.stack([offsets.T, earlier.T])[:, None] @ offsets[orders]
        # The third axis lies along the dose's slope, and so matters most.
        order = orders[(np.square(products).sum((0, 2, 3)) + 10 * np.square(products[..., 2, 2]).sum(0)).argmin()]
        earlier += offsets[order]
        yield order


def partly_shared(kernel: Kernel, proportion: float, order: Array) -> Array:
    """Offsets whose Gaussian vectors have `proportion` of their variance in common with the plain ones'."""
    lengths = np.linalg.norm(kernel.offsets, axis=1)
    gaussian_lengths = np.sqrt(2 * special.gammaincinv(1.5, (lengths.argsort().argsort() + 0.5) / OFFSET_COUNT))
    common = kernel.offsets * (gaussian_lengths / lengths)[:, None]
    mixed = np.sqrt(proportion) * common + np.sqrt(1 - proportion) * common[order]
    mixed_lengths = np.linalg.norm(mixed, axis=1) + 1e-9
    return mixed * (np.sort(lengths)[mixed_lengths.argsort().argsort()] / mixed_lengths)[:, None]
