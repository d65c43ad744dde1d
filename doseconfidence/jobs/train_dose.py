"""The job `train_dose`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from doseconfidence.errors import InputError, concerning
from doseconfidence.jobs.inputs import (
    FileName,
    Input,
    Kind,
)
from doseconfidence.jobs.job import as_function
from doseconfidence.jobs.training import TrainingJob
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import Option, PredictionSettings, TrainingSettings
from doseconfidence.settings.methods import PRESCRIPTION
from doseconfidence.settings.option import Names

if TYPE_CHECKING:
    from doseconfidence.impact.prediction.examples import Example
    from doseconfidence.io import Inputs
    from doseconfidence.space import Structure


_MOST_OARS = 16
_LEAST_PROPORTION_WITH_OAR = 0.25


def _named_file(patient: Path, stem: str) -> Path | None:
    from doseconfidence.io.folder import scans_in

    return next((each for each in scans_in(patient) if each.name.lower().partition(".")[0] == stem), None)


def _structures_of(patient: Path, read: "Inputs") -> list["Structure"]:
    return read.structures(_named_file(patient, "structures") or patient, of="dose")


def _common_oars(patients: list[Path]) -> list[str]:
    from doseconfidence.dvh import matching
    from doseconfidence.io import Inputs
    from doseconfidence.space import Structure

    counts: Counter[Structure] = Counter()
    for patient in patients:
        for each in _structures_of(patient, Inputs()):
            if each.volume_cc and not each.is_target:
                counts[next(iter(matching(each.name, list(counts))), Structure.empty(each.name))] += 1
    least = _LEAST_PROPORTION_WITH_OAR * len(patients)
    return [each.name for each, count in counts.most_common(_MOST_OARS) if count >= least]


@dataclass(frozen=True, eq=False)
class TrainDoseJob(TrainingJob):
    """Train or fine-tune the dose network on planned patients of one site."""

    command = "train dose"

    folder: Annotated[
        FileName,
        Input(
            Kind.FOLDER,
            "with a folder for each patient: a DICOM export, or ct, dose, structures and optionally dose_mask",
            is_positional=True,
        ),
    ]
    _: KW_ONLY
    oars: Annotated[
        Names,
        Option(
            "an OAR", "one for the network to know (default: those that a quarter of the patients have)", flag="organ"
        ),
    ] = ()
    prescription_gy: Annotated[
        float | None, replace(PRESCRIPTION, help="of targets whose name and plan do not give it")
    ] = None

    def _examples(self, patients: list[Path], oars: Sequence[str], progress: Progress) -> Iterator["Example"]:
        from doseconfidence.impact.prediction.examples import Example
        from doseconfidence.impact.prediction.job import prescribed_targets
        from doseconfidence.io import Inputs

        for number, patient in enumerate(patients):
            progress(number / len(patients), f"Preparing {patient.name}")
            read = Inputs()
            dose = read.dose(_named_file(patient, "dose") or patient)
            ct = read.image(_named_file(patient, "ct") or patient, "CT", dose.grid.frame)
            structures, mask = _structures_of(patient, read), read.region(_named_file(patient, "dose_mask"), "mask")
            with concerning(patient):
                stated = PredictionSettings(prescription_gy=self.prescription_gy or dose.metadata.prescription_gy)
                yield Example.of(ct, structures, prescribed_targets(structures, stated), dose, oars, mask)

    def train(self, progress: Progress) -> Path:
        from doseconfidence.impact.prediction import training
        from doseconfidence.impact.prediction.job import WEIGHTS_FILE
        from doseconfidence.impact.prediction.network import read_network
        from doseconfidence.io.folder import scans_in

        if not (patients := list(filter(Path.is_dir, self.without_output(scans_in(Path(self.folder)))))):
            raise InputError(f"{self.folder}: it holds no folders of patients")
        if (start := self.start_file(WEIGHTS_FILE)) and self.oars:
            raise InputError("a network that is fine-tuned keeps its OARs; leave out --organ or --from")
        oars = read_network(start)[1].organs if start else self.oars or _common_oars(patients)
        examples, settings = self._examples(patients, oars, progress), self.settings(TrainingSettings)
        return training.train_dose(examples, oars, Path(self.output), settings, start, progress)


train_dose = as_function(TrainDoseJob)
