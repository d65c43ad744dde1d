"""How unlike the fixed image and the displaced moving image are."""

import numpy as np
import torch

from doseconfidence.registration.kernels.features import INTENSITY, WEIGHT
from doseconfidence.registration.kernels.intensity import block_moments, edge_alignment, squared_correlation
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.kernels.warp import compare
from doseconfidence.registration.pyramid import Level
from doseconfidence.registration.scan import NOISE, Scan
from doseconfidence.space import Affine

MIND_WEIGHT = 4.0
CORRELATION_WEIGHT = 3.0
EDGE_WEIGHT = 1.5
WINDOW_BLOCKS = (2, 4)
"""Correlation windows, in blocks of two voxels."""
_REACH_MM = 40


class Similarity:
    """MIND-SSC, multi-window local correlation and the normalised gradient field, at one level."""

    def __init__(self, fixed: torch.Tensor, moving: torch.Tensor) -> None:
        """Of two images' features. The moving ones have the same margin on every side."""
        self.fixed, self.moving = fixed, moving
        # Displacements past the margin then read a weight of 0 from the repeated border.
        for axis in range(3):
            self.moving[..., WEIGHT].index_fill_(axis, torch.tensor([0, self.moving.shape[axis] - 1]), 0)
        self.fixed_weight = self.fixed[..., WEIGHT].contiguous()
        self._fixed_intensity = self.fixed[..., INTENSITY].contiguous()
        self.total_weight = max(float(self.fixed_weight.sum()), 1.0)
        blocks = [size // 2 for size in fixed.shape[:3]]
        self._windows = [Separable.convolution(blocks, np.full(width, 1 / width)) for width in WINDOW_BLOCKS]

    @classmethod
    def of(cls, fixed: Scan, moving: Scan, affine: Affine, level: Level) -> "Similarity":
        margin = min(int(_REACH_MM / level.spacing_mm) + 2, 16)
        return cls(fixed.features(level.grid, anatomy_only=True), moving.features(level.padded(margin), affine))

    def __call__(self, displacement: torch.Tensor) -> torch.Tensor:
        """The loss for a displacement in voxels, as a mean over the fixed anatomy."""
        mismatch, warped, weight = compare(displacement, self.fixed, self.fixed_weight, self.moving)
        moments = block_moments(self._fixed_intensity, warped, weight)
        correlation = sum(squared_correlation(window(moments), NOISE) for window in self._windows) / len(self._windows)
        edges = edge_alignment(self._fixed_intensity, warped, weight, 4 * NOISE)
        return (MIND_WEIGHT * mismatch - CORRELATION_WEIGHT * correlation - EDGE_WEIGHT * edges) / self.total_weight
