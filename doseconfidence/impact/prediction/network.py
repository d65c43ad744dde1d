"""A cascade of two 3D U-Nets: one at half resolution, and one that sharpens its answer."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from doseconfidence.errors import concerning
from doseconfidence.impact.prediction.anatomy import GENERAL_CHANNELS, PLANNED_CHANNEL
from doseconfidence.impact.prediction.site import Site
from doseconfidence.learning.layers import Residual, zeroed
from doseconfidence.learning.weights import fill, read_tensors

KIND = "weights of the dose network"
STRIDE = 8
"""Of the deepest level. Sizes must be multiples of it."""
_COARSE_WIDTHS = (32, 64, 96)
_FINE_WIDTHS = (16, 32)
_OUTPUT_SCALE = 0.25


class _UNet(nn.Module):
    def __init__(self, widths: Sequence[int], blocks: Sequence[int]) -> None:
        super().__init__()
        self.before = nn.Sequential(*(Residual(widths[0]) for _ in range(blocks[0])))
        self.inner = _UNet(widths[1:], blocks[1:]) if len(widths) > 1 else None
        if self.inner:
            self.down, self.up = nn.Conv3d(widths[0], widths[1], 2, 2), nn.Conv3d(widths[1], widths[0], 1)
            self.after = Residual(widths[0])

    def forward(self, features: Tensor) -> Tensor:
        features = self.before(features)
        if not self.inner:
            return features
        return self.after(features + _doubled(self.up(self.inner(self.down(features)))))


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2)


class DoseNetwork(nn.Module):
    """Both stages correct the beam model's dose, so an untrained network returns that."""

    def __init__(self, organ_count: int) -> None:
        super().__init__()
        inputs, coarse, fine = GENERAL_CHANNELS + organ_count, _COARSE_WIDTHS[0], _FINE_WIDTHS[0]
        self.coarse = nn.Sequential(nn.Conv3d(inputs, coarse, 2, 2), _UNet(_COARSE_WIDTHS, (1, 1, 2)))
        self.coarse_head, self.handed_on = zeroed(nn.Conv3d(coarse, 1, 1)), nn.Conv3d(coarse, fine, 1)
        self.entry, self.fine = nn.Conv3d(inputs, fine, 1), _UNet(_FINE_WIDTHS, (0, 1))
        self.fine_head = zeroed(nn.Conv3d(fine, 1, 1))

    def forward(self, channels: Tensor) -> tuple[Tensor, Tensor]:
        """From (n, k, j, i, channels) to each stage's (n, k, j, i) dose, as a share of the highest prescription."""
        inputs, planned = channels.permute(0, 4, 1, 2, 3), channels[..., PLANNED_CHANNEL].float()
        coarse = functional.silu(self.coarse(inputs))
        fine = self.fine(self.entry(inputs) + _doubled(self.handed_on(coarse)))
        first = planned + _OUTPUT_SCALE * _doubled(self.coarse_head(coarse))[:, 0].float()
        return first, planned + _OUTPUT_SCALE * self.fine_head(fine)[:, 0].float()

    @torch.no_grad()
    def dose(self, channels: Tensor) -> Tensor:
        """Of one (k, j, i, channels) patient of any size."""
        depth, rows, columns, _ = channels.shape
        padded = functional.pad(channels, (0, 0, 0, -columns % STRIDE, 0, -rows % STRIDE, 0, -depth % STRIDE))
        return self(padded[None].float())[1][0, :depth, :rows, :columns]


def read_network(path: Path) -> tuple[DoseNetwork, Site]:
    tensors, card = read_tensors(path, KIND)
    with concerning(path.name):
        site = Site.stated_in(card)
    network = DoseNetwork(len(site.organs))
    fill(network, tensors, path)
    return network, site
