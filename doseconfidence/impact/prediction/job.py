"""The prediction job."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from doseconfidence.dvh import as_capped, named, prescriptions_gy_of
from doseconfidence.dvh.naming import is_helper
from doseconfidence.errors import InputError
from doseconfidence.impact.beams.lattice import occupancy, require_hounsfield
from doseconfidence.impact.prediction.anatomy import Anatomy
from doseconfidence.impact.prediction.site import organs_named
from doseconfidence.runtime.progress import Progress, silent
from doseconfidence.settings import PredictionSettings
from doseconfidence.space import Array, Dose, DoseMetadata, Structure, Volume
from doseconfidence.space.dose_metadata import Predictor
from doseconfidence.space.grid import require_same_frame

WEIGHTS_FILE = Path(__file__).with_name("head_and_neck.safetensors")
_BODY_PROPORTION = 0.3


@dataclass(frozen=True, eq=False)
class Prediction:
    settings: PredictionSettings
    dose: Dose
    """On the CT's grid."""
    method: str
    """`network` or `beams`."""
    reason: str
    targets_gy: dict[Structure, float]
    error_gy: Volume | None = None
    """The half-width of each voxel's 90% interval. Only a calibrated network states one, and only for its own site."""


def prescribed_targets(structures: Sequence[Structure], settings: PredictionSettings) -> dict[Structure, float]:
    """Those with a stated dose and the PTVs; without any PTV, all targets."""
    stated = {named(name, structures, "a target's dose"): gy for name, gy in settings.target_doses_gy}
    targets = [each for each in structures if each.volume_cc and each.is_target and not is_helper(each.name)]
    targets = [each for each in targets if each.is_ptv] or targets
    doses_gy = {each: prescriptions_gy_of([each])[each] for each in targets} | stated
    unnamed = [each for each, gy in doses_gy.items() if gy is None]
    if settings.prescription_gy and sum(each.is_ptv for each in unnamed) > 1:
        raise InputError(
            f"one prescription cannot tell {' from '.join(each.name for each in unnamed)}: state each target's dose"
        )
    doses_gy |= dict.fromkeys(unnamed, settings.prescription_gy)
    if not doses_gy:
        raise InputError("a prediction needs a target, such as PTV70")
    if unknown := [each.name for each, gy in doses_gy.items() if gy is None]:
        raise InputError(
            f"the dose of {unknown[0]} is unknown: state the prescription, or put it in the name, as in PTV70"
        )
    return {each: gy for each, gy in doses_gy.items() if gy}


def _by_network(
    anatomy: Anatomy, structures: Sequence[Structure], settings: PredictionSettings
) -> tuple[Array, Array | None] | str:
    """The dose and its error, or why the network does not apply."""
    from doseconfidence.impact.prediction.network import read_network
    from doseconfidence.numerics.learning.devices import on_best_device

    network, site = read_network(Path(settings.weights or WEIGHTS_FILE))
    organs = anatomy.occupancies(organs_named(site.organs, structures))
    if (objection := site.objection(anatomy, organs)) and settings.method != "network":
        return objection
    inputs = anatomy.inputs(organs, network.sees_whole_box)
    dose, error = on_best_device(network, lambda own, device: own.dose_and_error(inputs, device))
    return dose, error if network.is_calibrated and not objection else None


def predict(
    ct: Volume,
    structures: Sequence[Structure],
    mask: Structure | None = None,
    settings: PredictionSettings = PredictionSettings(),
    progress: Progress = silent,
) -> Prediction:
    """The dose is 0 outside `mask`, or without one, outside the body."""
    require_hounsfield(ct)
    structures = as_capped(structures, settings)
    for each in [*structures, *([mask] if mask else [])]:
        require_same_frame(ct.grid, each.grid, f"the CT and {each.name}")
    if mask and not mask.volume_cc:
        raise InputError("the mask is empty")
    progress(0, "Predicting the dose")
    targets_gy = prescribed_targets(structures, settings)
    anatomy = Anatomy.of(ct, targets_gy, mask)
    found = "it was not asked for" if settings.method == "beams" else _by_network(anatomy, structures, settings)
    method, reason = "network", "The network predicted this dose."
    if isinstance(found, str):
        method, reason = "beams", f"The beam model planned this dose from scratch. The network was not used: {found}."
        most_cc = _BODY_PROPORTION * anatomy.body.sum() * anatomy.lattice.voxel_cc
        organs = [
            each for each in structures if not each.is_target and each not in targets_gy and each.volume_cc < most_cc
        ]
        spared = reduce(np.maximum, (occupancy(each, anatomy.lattice) for each in organs), 0 * anatomy.density)
        found = anatomy.finished_plan(spared), None
    progress(0.9, "Predicting the dose")
    wanted = mask.mask_on(ct.grid) if mask else None

    def gy_on_ct(relative_dose: Array) -> Array:
        on_lattice = Volume(relative_dose.clip(min=0) * anatomy.body * np.float32(anatomy.top_gy), anatomy.lattice)
        gy = on_lattice.resampled(ct.grid, outside=0).values
        return gy if wanted is None else gy * wanted

    metadata = DoseMetadata(
        anatomy.top_gy,
        settings.fractions,
        predicted_by=Predictor.NETWORK if method == "network" else Predictor.BEAM_MODEL,
    )
    relative_dose, errors = found
    dose = Dose(gy_on_ct(relative_dose), ct.grid, None, metadata)
    error_gy = None if errors is None else Volume(gy_on_ct(errors), ct.grid)
    progress(1, "Done")
    reason += f" Targets: {', '.join(f'{each.name} {gy:g} Gy' for each, gy in targets_gy.items())}."
    return Prediction(settings, dose, method, reason, targets_gy, error_gy)
