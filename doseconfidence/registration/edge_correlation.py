"""Whether two registered scans are one image twice, or two acquisitions of a living patient."""

import numpy as np
from scipy import ndimage

from doseconfidence.space import Array, Transform, Volume

_PATCHES, _SIDE = 600, 7
_BLURS_VOXELS = (0.5, 1.0)


def edge_decorrelation(fixed: Volume, moving: Volume, transform: Transform, centres_mm: Array) -> float:
    """1 less the correlation of their finest edges, in patches around some of the `centres_mm`."""
    centres = np.rint(fixed.grid.to_index(np.random.default_rng(0).choice(centres_mm, _PATCHES)))
    points_mm = fixed.grid.to_lps(centres[:, None] + np.indices((_SIDE,) * 3).reshape(3, -1).T - _SIDE // 2)
    patches = np.reshape([fixed.at(points_mm), moving.at(transform.map_points(points_mm))], (2, -1, *(_SIDE,) * 3))
    patches = patches[:, np.isfinite(patches).all((0, 2, 3, 4))]
    sharp, blurred = (ndimage.gaussian_filter(patches, (0, 0, *(each,) * 3)) for each in _BLURS_VOXELS)
    first, second = (sharp - blurred)[..., 1:-1, 1:-1, 1:-1].reshape(2, -1, (_SIDE - 2) ** 3).astype(float)
    energy = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    if not energy.any():
        return 1.0
    correlation = (first * second).sum(1) / (energy + 1e-12)
    return float(1 - np.average(correlation, weights=np.minimum(energy, np.quantile(energy[energy > 0], 0.9))))
