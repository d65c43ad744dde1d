"""The `train` command. Its folder holds a checkpoint, so it is not an output folder like the others."""

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from doseconfidence.cli.session import region_from, settings_from
from doseconfidence.dvh import is_target, matching
from doseconfidence.errors import InputError, concerning
from doseconfidence.impact.prediction import job as prediction
from doseconfidence.io import Inputs
from doseconfidence.io.images import image_suffix
from doseconfidence.progress import Progress, silent
from doseconfidence.settings import PredictionSettings, TrainingSettings
from doseconfidence.space import Structure, Volume

_MOST_ORGANS = 16
_LEAST_ORGAN_SHARE = 0.25


def _entries(folder: Path, pattern: str) -> list[Path]:
    """Volumes, and folders, which may hold DICOM."""
    if not folder.is_dir() or Path(pattern).is_absolute():
        raise InputError(f"{folder}: there is no such folder to look for '{pattern}' in")
    found = [each for each in folder.glob(pattern) if each.is_dir() or image_suffix(each)]
    return sorted(each for each in found if not each.name.startswith("."))


def _start(options: Namespace, shipped: Path) -> Path | None:
    return shipped if str(options.start) == "shipped" else options.start


def _train_registration(options: Namespace, settings: TrainingSettings, progress: Progress) -> Path:
    from doseconfidence.registration.network.examples import Group
    from doseconfidence.registration.network.inference import WEIGHTS_FILE
    from doseconfidence.registration.network.training import train_registration

    def scans(paths: list[Path]) -> Iterator[tuple[str, Volume]]:
        for number, path in enumerate(paths):
            progress(number / len(paths), f"Reading {path.name}")
            yield str(path), Inputs().image(path)

    groups = []
    for folder in options.folders:
        paths = [each for pattern in options.include or ["*"] for each in _entries(folder, pattern)]
        if not (paths := [each for each in paths if each.resolve() != options.output.resolve()]):
            raise InputError(f"{folder}: it holds no scans")
        groups.append(Group.of(scans(paths)))
    return train_registration(groups, options.output, settings, _start(options, WEIGHTS_FILE), progress)


def _named_file(patient: Path, stem: str) -> Path | None:
    return next((each for each in _entries(patient, "*") if each.name.lower().partition(".")[0] == stem), None)


def _structures_of(patient: Path, read: Inputs) -> list[Structure]:
    return read.structures(_named_file(patient, "structures") or patient, of="dose")


def _common_organs(patients: list[Path]) -> list[str]:
    counts: Counter[Structure] = Counter()
    for patient in patients:
        for each in _structures_of(patient, Inputs()):
            if each.volume_cc and not is_target(each.name):
                counts[next(iter(matching(each.name, list(counts))), Structure.empty(each.name))] += 1
    return [
        each.name for each, count in counts.most_common(_MOST_ORGANS) if count >= _LEAST_ORGAN_SHARE * len(patients)
    ]


def _train_dose(options: Namespace, settings: TrainingSettings, progress: Progress) -> Path:
    from doseconfidence.impact.prediction.examples import Example
    from doseconfidence.impact.prediction.network import read_network
    from doseconfidence.impact.prediction.training import train_dose

    patients = [
        each for each in _entries(options.folder, "*") if each.is_dir() and each.resolve() != options.output.resolve()
    ]
    if not patients:
        raise InputError(f"{options.folder}: it holds no folders of patients")
    start = _start(options, prediction.WEIGHTS_FILE)
    if start and options.organs:
        raise InputError("a network that is fine-tuned keeps its organs; leave out --organ or --from")
    organs = read_network(start)[1].organs if start else options.organs or _common_organs(patients)

    def examples() -> Iterator[Example]:
        for number, patient in enumerate(patients):
            progress(number / len(patients), f"Preparing {patient.name}")
            read = Inputs()
            dose = read.dose(_named_file(patient, "dose") or patient)
            ct = read.image(_named_file(patient, "ct") or patient, "CT", dose.grid.frame)
            structures = _structures_of(patient, read)
            mask = region_from(read, _named_file(patient, "dose_mask"), "mask")
            with concerning(patient):
                stated = PredictionSettings(prescription_gy=options.prescription_gy or dose.delivery.prescription_gy)
                yield Example.of(ct, structures, prediction.prescribed_targets(structures, stated), dose, organs, mask)

    return train_dose(examples(), organs, options.output, settings, start, progress)


def run_train(options: Namespace, progress: Progress) -> None:
    if options.output.exists() and not options.output.is_dir():
        raise InputError(f"{options.output}: the output must be a folder")
    run = _train_dose if options.network == "dose" else _train_registration
    is_first = os.environ.get("RANK", "0") == "0"  # torchrun starts several
    weights = run(options, settings_from(options, TrainingSettings), progress if is_first else silent)
    if is_first:
        print(f"Wrote {weights}")
