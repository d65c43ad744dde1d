"""A cascade of two 3D U-Nets: one at half resolution, and one that sharpens its answer."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from doseconfidence.errors import concerning
from doseconfidence.impact.prediction.anatomy import GENERAL_CHANNELS, PLANNED_CHANNEL
from doseconfidence.impact.prediction.site import Site, mirrored_channels
from doseconfidence.numerics.learning.layers import Residual, zeroed
from doseconfidence.numerics.learning.weights import fill, read_tensors

KIND = "weights of the dose network"
STRIDE = 8
"""Of the deepest level. Sizes must be multiples of it."""
_COARSE_WIDTHS = (32, 64, 96)
_FINE_WIDTHS = (16, 32)
_OUTPUT_SCALE = 0.25
_TYPICAL_LOG_ERROR = -3.5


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

    def __init__(self, organs: Sequence[str]) -> None:
        super().__init__()
        self.mirrored_channels = mirrored_channels(organs)
        self.is_calibrated = False
        """Whether its stated error was scaled to patients that it had not learnt from."""
        inputs, coarse, fine = GENERAL_CHANNELS + len(organs), _COARSE_WIDTHS[0], _FINE_WIDTHS[0]
        self.coarse = nn.Sequential(nn.Conv3d(inputs, coarse, 2, 2), _UNet(_COARSE_WIDTHS, (1, 1, 2)))
        self.coarse_head, self.handed_on = zeroed(nn.Conv3d(coarse, 1, 1)), nn.Conv3d(coarse, fine, 1)
        self.entry, self.fine = nn.Conv3d(inputs, fine, 1), _UNet(_FINE_WIDTHS, (0, 1))
        self.fine_head = zeroed(nn.Conv3d(fine, 1, 1))
        self.error_head = nn.Sequential(nn.Linear(fine, fine), nn.SiLU(), zeroed(nn.Linear(fine, 1)))

    def forward(self, channels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From (n, k, j, i, channels) to each stage's (n, k, j, i) dose, and the logarithm of the second's error.

        All are proportions of the highest prescription.
        """
        inputs, planned = channels.permute(0, 4, 1, 2, 3), channels[..., PLANNED_CHANNEL].float()
        coarse = functional.silu(self.coarse(inputs))
        fine = self.fine(self.entry(inputs) + _doubled(self.handed_on(coarse)))
        first = planned + _OUTPUT_SCALE * _doubled(self.coarse_head(coarse))[:, 0].float()
        second = planned + _OUTPUT_SCALE * self.fine_head(fine)[:, 0].float()
        return first, second, _TYPICAL_LOG_ERROR + self.error_head(fine.movedim(1, 4))[..., 0].float()

    def _whole(self, channels: Tensor) -> Tensor:
        depth, rows, columns, _ = channels.shape
        padded = functional.pad(channels, (0, 0, 0, -columns % STRIDE, 0, -rows % STRIDE, 0, -depth % STRIDE))
        return torch.cat(self(padded[None].float())[1:])[:, :depth, :rows, :columns]

    @torch.no_grad()
    def dose_and_error(self, channels: Tensor) -> tuple[Tensor, Tensor]:
        """Of one (k, j, i, channels) patient of any size: the means for them and for their mirror image."""
        mirrored = self._whole(channels[..., self.mirrored_channels].flip(2)).flip(3)
        dose, log_error = (self._whole(channels) + mirrored) / 2
        return dose, log_error.exp()

    @torch.no_grad()
    def scale_error(self, factor: float) -> None:
        self.error_head.get_parameter("2.bias").add_(math.log(factor))


def read_network(path: Path) -> tuple[DoseNetwork, Site]:
    tensors, card = read_tensors(path, KIND)
    with concerning(path.name):
        site = Site.stated_in(card)
    network = DoseNetwork(site.organs)
    if "error_head.0.bias" not in tensors:  # version 1 of the format, which states no error
        tensors |= network.error_head.state_dict(prefix="error_head.")
    fill(network, tensors, path)
    network.is_calibrated = "held_out" in card
    return network, site
