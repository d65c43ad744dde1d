"""Training the dose network on planned patients."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from doseconfidence.errors import InputError
from doseconfidence.impact.prediction.anatomy import Anatomy
from doseconfidence.impact.prediction.network import KIND, DoseNetwork, read_network
from doseconfidence.impact.prediction.site import Site, mirrored, organs_named, places_mm
from doseconfidence.learning.loop import fingerprint, train
from doseconfidence.progress import Progress, silent
from doseconfidence.settings import TrainingSettings
from doseconfidence.space import Array, Dose, Structure, Volume

_CROP = np.array([40, 56, 56])
_FIRST_STAGE_WEIGHT = 0.25
_PLAUSIBLE_COVERAGE = (0.8, 1.25)
"""The targets' median dose, over their prescription."""


@dataclass(frozen=True, eq=False)
class Example:
    channels: Array
    dose: Array
    """As a share of the highest prescription; NaN where it is not known."""
    top_gy: float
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
        shares = anatomy.lattice.evaluate(lambda points_mm: dose.at(points_mm)[0]) / np.float32(anatomy.top_gy)
        shares[~(mask.mask_on(anatomy.lattice) if mask else anatomy.body)] = np.nan
        treated = (anatomy.aims > 0) & ~np.isnan(shares)
        coverage = float(np.median(shares[treated] / anatomy.aims[treated])) if treated.any() else 0.0
        if not _PLAUSIBLE_COVERAGE[0] <= coverage <= _PLAUSIBLE_COVERAGE[1]:
            raise InputError(f"the dose is not the whole plan's: the targets get {coverage:.0%} of their prescription")
        return cls(anatomy.channels(masks), shares.astype(np.float16), anatomy.top_gy, places_mm(anatomy, masks))

    def cropped(self, random: np.random.Generator) -> tuple[Array, Array]:
        """Around a voxel whose dose is known."""
        shape = np.array(self.dose.shape)
        centre = np.unravel_index(random.choice(np.flatnonzero(~np.isnan(self.dose))), self.dose.shape)
        first = (np.array(centre) - _CROP // 2).clip(0, np.maximum(shape - _CROP, 0))
        box = tuple(slice(start, start + size) for start, size in zip(first, _CROP, strict=True))
        padding = [(0, missing) for missing in np.maximum(_CROP - shape, 0)]
        return np.pad(self.channels[box], [*padding, (0, 0)]), np.pad(self.dose[box], padding, constant_values=np.nan)


def train_dose(
    examples: Iterable[Example],
    organs: Sequence[str],
    folder: Path,
    settings: TrainingSettings = TrainingSettings(),
    start: Path | None = None,
    progress: Progress = silent,
) -> Path:
    """`start` is a file of weights for the same organs, to fine-tune. Returns the new file."""
    torch.manual_seed(settings.seed)
    network, patients = read_network(start)[0] if start else DoseNetwork(len(organs)), list(examples)
    tops_gy, places = [each.top_gy for each in patients], np.array([each.places_mm for each in patients])
    if unseen := [name for name, seen in zip(organs, np.isfinite(places).any((0, 2)), strict=True) if not seen]:
        raise InputError(f"no patient has {unseen[0]} near the targets")
    ends_mm = [extreme(places, 0).round().tolist() for extreme in (np.nanmin, np.nanmax)]
    site = Site(list(organs), [min(tops_gy), max(tops_gy)], ends_mm)

    def loss(random: np.random.Generator, device: torch.device) -> torch.Tensor:
        channels, dose = patients[random.integers(len(patients))].cropped(random)
        if random.integers(2):
            channels, dose = mirrored(channels, organs), dose[:, :, ::-1]
        inputs, wanted = (
            torch.from_numpy(np.ascontiguousarray(each)).to(device).float()[None] for each in (channels, dose)
        )
        known, wanted = ~wanted.isnan(), wanted.nan_to_num()
        first, second = (((each - wanted).abs() * known).sum() / known.sum() for each in network(inputs))
        return second + _FIRST_STAGE_WEIGHT * first

    card = {"site": asdict(site), "patients": len(patients), "is_fine_tuned": start is not None}
    card["fingerprint"] = fingerprint((each.dose for each in patients), network)
    return train(network, loss, KIND, card, folder, settings, progress)
