"""Planned patients as the dose network learns from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from doseconfidence.errors import InputError
from doseconfidence.impact.prediction.anatomy import Anatomy
from doseconfidence.impact.prediction.site import organs_named, places_mm
from doseconfidence.numerics.learning.devices import full_precision, sent
from doseconfidence.space import Array, Dose, Structure, Volume

_PLAUSIBLE_COVERAGE = (0.8, 1.25)
"""The targets' median dose, over their prescription."""
_DISTORTED_PROPORTION = 0.75
_TURN_DEG = (4.0, 3.0, 12.0)
"""Standard deviations about L, P and S."""
_ZOOM = 0.14


@dataclass(frozen=True, eq=False)
class Example:
    channels: Array
    dose: Array
    """As a proportion of the highest prescription; NaN where it is not known."""
    top_gy: float
    spacing_mm: Array
    places_mm: Array

    @classmethod
    def of(
        cls,
        ct: Volume,
        structures: Sequence[Structure],
        targets_gy: Mapping[Structure, float],
        dose: Dose,
        organs: Sequence[str],
        mask: Structure | None = None,
    ) -> "Example":
        """Only the dose inside `mask` is learnt, or without one, that inside the body."""
        anatomy = Anatomy.of(ct, targets_gy, mask)
        masks = anatomy.occupancies(organs_named(organs, structures))
        relative_dose = anatomy.lattice.evaluate(lambda points_mm: dose.at(points_mm)[0]) / np.float32(anatomy.top_gy)
        relative_dose[~(mask.mask_on(anatomy.lattice) if mask else anatomy.body)] = np.nan
        treated = (anatomy.aims > 0) & ~np.isnan(relative_dose)
        coverage = float(np.median(relative_dose[treated] / anatomy.aims[treated])) if treated.any() else 0.0
        if not _PLAUSIBLE_COVERAGE[0] <= coverage <= _PLAUSIBLE_COVERAGE[1]:
            raise InputError(f"the dose is not the whole plan's: the targets get {coverage:.0%} of their prescription")
        channels, spacing_mm = anatomy.channels(masks), anatomy.lattice.spacing_mm
        return cls(channels, relative_dose.astype(np.float16), anatomy.top_gy, spacing_mm, places_mm(anatomy, masks))


def _distortion(spacing_mm: Array, random: np.random.Generator) -> Array:
    """A matrix that turns and zooms (i, j, k) offsets."""
    if random.uniform() > _DISTORTED_PROPORTION:
        return np.eye(3)
    turn = Rotation.from_rotvec(random.normal(0, _TURN_DEG), degrees=True).as_matrix()
    return turn * spacing_mm / spacing_mm[:, None] * random.uniform(1 - _ZOOM, 1 + _ZOOM, 3)


class Crops:
    """Of one example, cut on the device that holds it."""

    def __init__(self, example: Example, mirrored_channels: Sequence[int], device: torch.device) -> None:
        self._spacing_mm, self._size = example.spacing_mm, np.array(example.dose.shape[::-1])
        self._centres = np.argwhere(~np.isnan(example.dose))[::16, ::-1].copy()
        self._channels, self._dose = (torch.from_numpy(each).to(device) for each in (example.channels, example.dose))
        self._mirrored_channels = torch.tensor(mirrored_channels, device=device)

    def draw(self, size: Array, random: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """The channels and the dose in a box of that (i, j, k) size: turned, zoomed and maybe mirrored.

        Each voxel is its nearest one, since interpolation would blur the edges that the dose follows.
        """
        device, is_mirrored = self._dose.device, bool(random.integers(2))
        reach = np.minimum(size, self._size) // 2 - random.integers(8, size=3)  # any phase of the strides
        centre = random.choice(self._centres).clip(reach, self._size - reach)
        matrix = _distortion(self._spacing_mm, random) * (-1 if is_mirrored else 1, 1, 1)
        steps = [torch.arange(count, device=device).float() - count // 2 for count in size[::-1].tolist()]
        offsets = torch.stack(torch.meshgrid(*steps, indexing="ij")[::-1], 3)
        with full_precision(device):
            indices = (offsets @ sent(matrix.T, device) + sent(centre, device)).round_()
        held = indices.clamp(min=0).minimum(sent(self._size - 1, device))
        (i, j, k), is_inside = held.long().unbind(3), (held == indices).all(3)
        channels, dose = self._channels[k, j, i] * is_inside[..., None], self._dose[k, j, i].where(is_inside, np.nan)
        return (channels[..., self._mirrored_channels] if is_mirrored else channels).float(), dose.float()
