"""Planned patients as the dose network learns from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from doseconfidence.errors import InputError
from doseconfidence.impact.prediction.anatomy import Anatomy, NetworkInputs
from doseconfidence.impact.prediction.network import Patient
from doseconfidence.impact.prediction.site import organs_named, places_mm
from doseconfidence.numerics.learning.devices import sent
from doseconfidence.space import Array, Dose, Structure, Volume

_PLAUSIBLE_COVERAGE = (0.8, 1.25)
"""The targets' median dose, over their prescription."""
_DISTORTED_PROPORTION = 0.75
_TURN_DEG = (4.0, 3.0, 12.0)
"""Standard deviations about L, P and S."""
_ZOOM = 0.14
_MARGIN_VOXELS = 4


@dataclass(frozen=True, eq=False)
class Example:
    inputs: NetworkInputs
    dose: Array
    """In the inputs' voxels, as a proportion of the highest prescription; NaN where it is not known."""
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
        in_body, spacing_mm = relative_dose[anatomy.body].astype(np.float16), anatomy.lattice.spacing_mm
        return cls(anatomy.inputs(masks), in_body, anatomy.top_gy, spacing_mm, places_mm(anatomy, masks))


def _distortion(spacing_mm: Array, random: np.random.Generator) -> Array:
    """A matrix that turns and zooms (i, j, k) offsets."""
    if random.uniform() > _DISTORTED_PROPORTION:
        return np.eye(3)
    turn = Rotation.from_rotvec(random.normal(0, _TURN_DEG), degrees=True).as_matrix()
    return turn * spacing_mm / spacing_mm[:, None] * random.uniform(1 - _ZOOM, 1 + _ZOOM, 3)


class Variations:
    """Of one example, made on the device that holds it."""

    def __init__(self, example: Example, mirrored_channels: Sequence[int], device: torch.device) -> None:
        self._spacing_mm, self._mirrored_channels = example.spacing_mm, mirrored_channels
        self._patient, self._dose = Patient.of(example.inputs, device), torch.from_numpy(example.dose).to(device)
        self._numbers = functional.pad(self._patient.numbers, (1, 1) * 3, value=-1)
        body = np.argwhere(example.inputs.mask)[:, ::-1] + 1
        self._body, self._known = body[::13].copy(), body[~np.isnan(example.dose)][::13].copy()

    def draw(self, crop_voxels: int | None, random: np.random.Generator) -> tuple[Patient, torch.Tensor]:
        """The patient and their dose: turned, zoomed and maybe mirrored.

        Each voxel is its nearest one, since interpolation would blur the edges that the dose follows. A body is
        not cut where its dose ends, or the network would learn to expect that.
        """
        device, is_mirrored = self._dose.device, bool(random.integers(2))
        matrix = _distortion(self._spacing_mm, random) * (-1 if is_mirrored else 1, 1, 1)
        body, centre = (
            np.rint(each @ np.linalg.inv(matrix).T).astype(int) for each in (self._body, random.choice(self._known))
        )
        low, high = body.min(0) - _MARGIN_VOXELS, body.max(0) + _MARGIN_VOXELS
        if crop_voxels:
            low = np.maximum(centre - crop_voxels // 2, low)
            high = np.minimum(low + crop_voxels, high)
        low -= random.integers(8, size=3)  # any phase of the strides
        along_i, along_j, along_k = (
            sent(np.outer(step, np.arange(first, last)), device)
            for step, first, last in zip(matrix.T, low, high, strict=True)
        )
        indices = (along_k[..., None, None] + along_j[:, None, :, None] + along_i[:, None, None]).round_().long()
        i, j, k = (each.clamp_(0, size - 1) for each, size in zip(indices, self._numbers.shape[::-1], strict=True))
        numbers = self._numbers[k, j, i]
        patient = self._patient.rearranged(numbers, self._mirrored_channels if is_mirrored else None)
        return patient, self._dose[numbers[patient.mask]].float()
