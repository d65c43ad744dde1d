"""Write doseconfidence/uncertainty/offsets.npy. Run it after adding a kernel.

Near a voxel the dose is close to a ramp, so what matters about a point set is its projection on each direction. This
moves the points until their sorted projections match the kernel's exact quantiles (sliced optimal transport). Along
the third axis, which propagation turns to the dose's slope, they are those quantiles exactly.
"""

import numpy as np

from doseconfidence.space import Array
from doseconfidence.uncertainty.kernels import KERNELS, LENGTHS, OFFSET_COUNT, OFFSETS_FILE, Kernel

STEPS = 6000
DIRECTIONS_PER_STEP = 256


def unit_vectors(generator: np.random.Generator, count: int) -> Array:
    vectors = generator.standard_normal((count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def fitted_offsets(kernel: Kernel, generator: np.random.Generator) -> Array:
    half_count = OFFSET_COUNT // 2
    ranks = (np.arange(half_count) + 0.5) / half_count
    # Given its length, a projection of Z is uniform from minus to plus that length.
    lengths = kernel.length_holding((np.arange(20_000) + 0.5) / 20_000)
    wanted = np.interp(ranks, [np.minimum(height / lengths, 1).mean() for height in LENGTHS], LENGTHS)
    room = np.sqrt(1 - wanted**2)[:, None]
    points = np.column_stack([unit_vectors(generator, half_count)[:, :2] * room / 2, wanted])
    for step in range(STEPS):
        directions = unit_vectors(generator, DIRECTIONS_PER_STEP)
        heights = directions @ points.T
        misses = wanted[np.abs(heights).argsort(1).argsort(1)] * np.sign(heights) - heights
        jolts = generator.normal(0, 0.05 * max(0.7 - step / STEPS, 0), (half_count, 2))  # out of poor local optima
        points[:, :2] += 6 * (1.01 - step / STEPS) * misses.T @ directions[:, :2] / DIRECTIONS_PER_STEP + jolts
        points[:, :2] /= np.maximum(np.linalg.norm(points[:, :2], axis=1, keepdims=True) / room, 1)
    return points


if __name__ == "__main__":
    offsets = [fitted_offsets(kernel, np.random.default_rng(0)) for kernel in KERNELS.values()]
    np.save(OFFSETS_FILE, np.array(offsets, np.float32))
