"""How unlike the fixed image and the displaced moving image are."""

from functools import cached_property

import numpy as np
import torch

from doseconfidence.numerics.compute import beside
from doseconfidence.numerics.learning.devices import sent
from doseconfidence.registration.kernels.features import CHANNELS, INTENSITY, WEIGHT
from doseconfidence.registration.kernels.intensity import block_moments, edge_alignment, squared_correlation
from doseconfidence.registration.kernels.separable import Separable
from doseconfidence.registration.kernels.warp import compare, resample
from doseconfidence.registration.pyramid import Level
from doseconfidence.registration.scan import NOISE, Scan
from doseconfidence.space import Affine, Volume

MIND_WEIGHT = 4.0
CORRELATION_WEIGHT = 3.0
EDGE_WEIGHT = 1.5
WINDOW_BLOCKS = (2, 4)
"""Correlation windows, in blocks of two voxels."""
PLAIN_WEIGHT, PLAIN_WINDOW_BLOCKS = 8.0, 3
"""Of the correlation where it stands alone."""
_LIKE_CONTRAST_PROPORTION = 0.89
"""Two CTs reach 0.99, and two noisy MR scans 0.92. A CBCT with its gas and streaks reaches 0.85 against a CT."""


class Similarity:
    """MIND-SSC, multi-window local correlation and the normalised gradient field, at one level."""

    def __init__(self, fixed: torch.Tensor, moving: torch.Tensor) -> None:
        """Of two images' features, or for correlation alone, of their intensity and weight.

        The moving one has the same margin on every side.
        """
        self.fixed, self.moving, self.has_descriptors = fixed, moving, fixed.shape[3] == CHANNELS
        self.has_like_contrast = False
        """Then an inverted match counts against, not for."""
        intensity, weight = (INTENSITY, WEIGHT) if self.has_descriptors else (0, 1)
        # Displacements past the margin then read a weight of 0 from the repeated border.
        for axis in range(3):
            self.moving[..., weight].movedim(axis, 0)[:: self.moving.shape[axis] - 1] = 0
        self.fixed_weight = self.fixed[..., weight].contiguous()
        self._fixed_intensity = self.fixed[..., intensity].contiguous()
        self.total_weight = max(float(self.fixed_weight.sum()), 1.0)
        blocks = [size // 2 for size in fixed.shape[:3]]
        widths = WINDOW_BLOCKS if self.has_descriptors else [PLAIN_WINDOW_BLOCKS]
        self._windows = [Separable.convolution(blocks, np.full(width, 1 / width)) for width in widths]

    @classmethod
    def of(
        cls,
        fixed: Scan,
        moving: Scan,
        affine: Affine,
        level: Level,
        is_plain: bool = False,
        ignored: Volume | None = None,
    ) -> "Similarity":
        if is_plain:
            own, other = beside(
                lambda: fixed.image(level.grid, anatomy_only=True), lambda: moving.image(level.with_margin, affine)
            )
        else:
            own, other = beside(
                lambda: fixed.own_features(level.grid), lambda: moving.features(level.with_margin, affine)
            )
        if ignored:
            own, is_kept = own.clone(), ignored.resampled(level.grid, outside=0).values <= 0.5
            own[..., 1 if is_plain else WEIGHT] *= sent(is_kept, own.device)
        return cls(own, other)

    @cached_property
    def anatomy_at_knots(self) -> torch.Tensor:
        return torch.nn.functional.pad(torch.nn.functional.avg_pool3d(self.fixed_weight[None], 2)[0], (1, 2) * 3)

    def _correlation(self, warped: torch.Tensor, weight: torch.Tensor, inverted: float) -> torch.Tensor:
        moments = block_moments(self._fixed_intensity, warped, weight)
        return torch.stack([squared_correlation(window(moments), NOISE, inverted) for window in self._windows]).mean()

    def shows_like_contrast(self) -> bool:
        """Whether, as the images lie, nearly all that correlates does so with the same sign."""
        _, warped, weight = compare(
            self.fixed.new_zeros(*self.fixed_weight.shape, 4), self.fixed, self.fixed_weight, self.moving
        )
        signed, either = (self._correlation(warped, weight, inverted) for inverted in (-1, 1))
        return bool(signed > _LIKE_CONTRAST_PROPORTION * either)

    def __call__(self, displacement: torch.Tensor) -> torch.Tensor:
        """The loss for a displacement in voxels, as a mean over the fixed anatomy."""
        inverted = -1 if self.has_like_contrast else 1
        if not self.has_descriptors:
            warped, weight = resample(displacement, self.fixed_weight, self.moving)
            return -PLAIN_WEIGHT * self._correlation(warped, weight, inverted) / self.total_weight
        mismatch, warped, weight = compare(displacement, self.fixed, self.fixed_weight, self.moving)
        correlation = self._correlation(warped, weight, inverted)
        edges = edge_alignment(self._fixed_intensity, warped, weight, 4 * NOISE, inverted)
        return (MIND_WEIGHT * mismatch - CORRELATION_WEIGHT * correlation - EDGE_WEIGHT * edges) / self.total_weight
