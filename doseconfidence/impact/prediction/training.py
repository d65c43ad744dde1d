"""Training the dose network on planned patients."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from doseconfidence.errors import InputError
from doseconfidence.impact.prediction.anatomy import ERROR_CONTAINMENT
from doseconfidence.impact.prediction.examples import Example, Variations
from doseconfidence.impact.prediction.network import KIND, DoseNetwork, Patient, read_network
from doseconfidence.impact.prediction.site import Site
from doseconfidence.numerics.learning.loop import fingerprint, train
from doseconfidence.numerics.learning.weights import Card
from doseconfidence.runtime.progress import Progress, silent
from doseconfidence.settings import TrainingSettings

_FIRST_STAGE_WEIGHT = 0.25
_ERROR_WEIGHT = 0.002
_LEAST_PATIENTS_TO_HOLD_OUT = 30
_LEAST_HELD_OUT, _PATIENTS_PER_HELD_OUT = 4, 14


def _split(patients: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Those to learn from, and some evenly spaced ones to hold out, if there are enough."""
    count = max(len(patients) // _PATIENTS_PER_HELD_OUT, _LEAST_HELD_OUT)
    if len(patients) < _LEAST_PATIENTS_TO_HOLD_OUT:
        return list(patients), []
    held_out = [patients[int((number + 0.5) * len(patients) / count)] for number in range(count)]
    return [each for each in patients if each not in held_out], held_out


def _site_of(patients: Sequence[Example], organs: Sequence[str]) -> Site:
    tops_gy, places = [each.top_gy for each in patients], np.array([each.places_mm for each in patients])
    if unseen := [name for name, seen in zip(organs, np.isfinite(places).any((0, 2)), strict=True) if not seen]:
        raise InputError(f"no patient has {unseen[0]} near the targets")
    ends_mm = [extreme(places, 0).round().tolist() for extreme in (np.nanmin, np.nanmax)]
    return Site(list(organs), [min(tops_gy), max(tops_gy)], ends_mm)


def _loss_of(network: DoseNetwork, patients: Sequence[Patient], doses: Sequence[Tensor]) -> Tensor:
    """The mean absolute error, and the likelihood of a Laplace distribution for the stated error."""
    shares = torch.cat([known / known.sum().clamp(min=1) for known in (~each.isnan() for each in doses)]) / len(doses)
    dose, (first, second, log_error) = torch.cat([*doses]).nan_to_num(), network(Patient.stacked(patients))
    error = (second - dose).abs()
    surprise = error.detach() * (-log_error).exp() + log_error
    return (shares * (error + _FIRST_STAGE_WEIGHT * (first - dose).abs() + _ERROR_WEIGHT * surprise)).sum()


def _calibrate(network: DoseNetwork, held_out: Sequence[Example], device: torch.device) -> Card:
    """A network errs less on the patients that it has learnt, so its stated error is scaled to others."""
    if not held_out:
        return {}
    scores_gy, ratios = [], []
    for each in held_out:
        dose, stated = (own[each.inputs.mask] for own in network.dose_and_error(each.inputs, device))
        errors = np.abs(dose.clip(min=0) - each.dose)
        scores_gy.append(np.nanmean(errors) * each.top_gy)
        ratios.append(np.nanquantile(errors / stated, np.linspace(0.0005, 0.9995, 1000)))  # each patient counts alike
    network.scale_error(float(np.quantile(ratios, ERROR_CONTAINMENT)))
    return {"held_out": {"patients": len(held_out), "dose_score_gy": round(float(np.mean(scores_gy)), 3)}}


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
    network, patients = read_network(start)[0] if start else DoseNetwork(organs), list(examples)
    site, (learnt, held_out) = _site_of(patients, organs), _split(patients)
    network.sees_whole_box = False

    @cache
    def variations_on(device: torch.device) -> list[Variations]:
        return [Variations(each, network.mirrored_channels, device) for each in learnt]

    def loss(random: np.random.Generator, device: torch.device) -> Tensor:
        chosen = random.integers(len(learnt), size=settings.batch)
        drawn = (variations_on(device)[number].draw(settings.crop_voxels, random) for number in chosen)
        return _loss_of(network, *zip(*drawn, strict=True))

    card = {"site": asdict(site), "patients": len(learnt), "is_fine_tuned": start is not None}
    card["fingerprint"] = fingerprint((each.dose for each in patients), network)
    return train(network, loss, KIND, card, folder, settings, progress, partial(_calibrate, network, held_out))
