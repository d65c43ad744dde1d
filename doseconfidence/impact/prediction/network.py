"""A cascade of two 3D U-Nets: one at half resolution, and one that sharpens its answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from doseconfidence.errors import concerning
from doseconfidence.impact.prediction.anatomy import GENERAL_CHANNELS, PLANNED_CHANNEL, NetworkInputs
from doseconfidence.impact.prediction.site import Site, mirrored_channels
from doseconfidence.numerics.learning.convolution import with_none
from doseconfidence.numerics.learning.layers import Residual, zeroed
from doseconfidence.numerics.learning.voxels import Voxels
from doseconfidence.numerics.learning.weights import fill, read_tensors
from doseconfidence.space import Array

KIND = "weights of the dose network"
_DEEPEST_STRIDE = 8
_COARSE_WIDTHS = (32, 64, 96)
_FINE_WIDTHS = (16, 32)
_OUTPUT_SCALE = 0.25
_TYPICAL_LOG_ERROR = -3.5


@dataclass(frozen=True, eq=False)
class Patient:
    """`NetworkInputs` on a device."""

    mask: Tensor
    channels: Tensor

    @classmethod
    def of(cls, inputs: NetworkInputs, device: torch.device) -> "Patient":
        return cls(*(torch.from_numpy(each).to(device) for each in (inputs.mask, inputs.channels)))

    @classmethod
    def stacked(cls, patients: Sequence["Patient"]) -> "Patient":
        """One above another, too far apart for the network to see one from the next. This keeps a GPU busy."""
        _, rows, columns = np.max([each.mask.shape for each in patients], 0).tolist()
        masks = []
        for each in (each.mask for each in patients):
            gap = -len(each) % _DEEPEST_STRIDE + _DEEPEST_STRIDE
            masks.append(functional.pad(each, (0, columns - each.shape[2], 0, rows - each.shape[1], 0, gap)))
        return cls(torch.cat(masks), torch.cat([each.channels for each in patients]))

    @property
    def numbers(self) -> Tensor:
        """(k, j, i): each voxel's place in `channels`, or -1."""
        return (self.mask.ravel().cumsum(0, dtype=torch.int32) - 1).view(self.mask.shape).where(self.mask, -1)

    def rearranged(self, numbers: Tensor, mirrored_channels: Sequence[int] | None) -> "Patient":
        """With its voxels where `numbers` has them. `mirrored_channels` is for a mirror image."""
        channels = self.channels.index_select(0, numbers[mask := numbers >= 0])
        return Patient(mask, channels[:, mirrored_channels] if mirrored_channels else channels)


class _UNet(nn.Module):
    def __init__(self, widths: Sequence[int], blocks: Sequence[int]) -> None:
        super().__init__()
        self.before = nn.ModuleList(Residual(widths[0]) for _ in range(blocks[0]))
        self.inner = _UNet(widths[1:], blocks[1:]) if len(widths) > 1 else None
        if self.inner:
            self.down, self.up = nn.Conv3d(widths[0], widths[1], 2, 2), nn.Conv3d(widths[1], widths[0], 1)
            self.after = Residual(widths[0])

    def forward(self, features: Tensor, voxels: Voxels) -> Tensor:
        for each in self.before:
            features = each(features, voxels.convolved)
        if not self.inner:
            return features
        inner = self.inner(voxels.halved(self.down, features), voxels.coarser)
        return self.after(features + voxels.doubled(voxels.coarser.convolved(self.up, inner)), voxels.convolved)


class DoseNetwork(nn.Module):
    """Both stages correct the beam model's dose, so an untrained network returns that."""

    def __init__(self, organs: Sequence[str]) -> None:
        super().__init__()
        self.mirrored_channels = mirrored_channels(organs)
        self.is_calibrated = False
        """Whether its stated error was scaled to patients that it had not learnt from."""
        self.sees_whole_box = False
        """Weights in version 1 of the format were trained on the air around the body too."""
        inputs, coarse, fine = GENERAL_CHANNELS + len(organs), _COARSE_WIDTHS[0], _FINE_WIDTHS[0]
        self.coarse = nn.ModuleList([nn.Conv3d(inputs, coarse, 2, 2), _UNet(_COARSE_WIDTHS, (1, 1, 2))])
        self.coarse_head, self.handed_on = zeroed(nn.Conv3d(coarse, 1, 1)), nn.Conv3d(coarse, fine, 1)
        self.entry, self.fine = nn.Conv3d(inputs, fine, 1), _UNet(_FINE_WIDTHS, (0, 1))
        self.fine_head = zeroed(nn.Conv3d(fine, 1, 1))
        self.error_head = nn.Sequential(nn.Linear(fine, fine), nn.SiLU(), zeroed(nn.Linear(fine, 1)))

    def forward(self, patient: Patient) -> tuple[Tensor, Tensor, Tensor]:
        """Each stage's dose in the patient's voxels, and the logarithm of the second's error.

        All are proportions of the highest prescription.
        """
        voxels, channels, (halving, unet) = Voxels(patient.mask), patient.channels.float(), self.coarse
        blocks, planned = voxels.coarser, channels[:, PLANNED_CHANNEL]
        coarse = functional.silu(unet(voxels.halved(halving, channels), blocks))
        handed_on = voxels.doubled(blocks.convolved(self.handed_on, coarse))
        fine = self.fine(voxels.convolved(self.entry, channels) + handed_on, voxels)
        first = planned + _OUTPUT_SCALE * voxels.doubled(blocks.convolved(self.coarse_head, coarse))[:, 0].float()
        second = planned + _OUTPUT_SCALE * voxels.convolved(self.fine_head, fine)[:, 0].float()
        return first, second, _TYPICAL_LOG_ERROR + self.error_head(fine)[:, 0].float()

    def _seen(self, patient: Patient, is_mirrored: bool) -> Tensor:
        """(2, k, j, i)."""
        shape, numbers = patient.mask.shape, patient.numbers.flip(2) if is_mirrored else patient.numbers
        if self.sees_whole_box:  # padded with empty voxels, to a multiple of the deepest stride
            padding = [count for size in shape[::-1] for count in (0, -size % _DEEPEST_STRIDE)]
            numbers = functional.pad(numbers, padding, value=len(patient.channels))
            patient = Patient(patient.mask, with_none(patient.channels))
        patient = patient.rearranged(numbers, self.mirrored_channels if is_mirrored else None)
        found = torch.zeros(2, *numbers.shape, device=numbers.device)
        found[:, patient.mask] = torch.stack(self(patient)[1:])
        found = found[:, : shape[0], : shape[1], : shape[2]]
        return found.flip(3) if is_mirrored else found

    @torch.no_grad()
    def dose_and_error(self, inputs: NetworkInputs, device: torch.device) -> tuple[Array, Array]:
        """(k, j, i), and 0 outside the inputs' mask: the means for the patient and for their mirror image."""
        patient = Patient.of(inputs, device)
        dose, log_error = ((self._seen(patient, False) + self._seen(patient, True)) / 2).cpu().numpy()
        return dose, np.exp(log_error) * inputs.mask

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
        network.sees_whole_box = True
    fill(network, tensors, path)
    network.is_calibrated = "held_out" in card
    return network, site
