"""The job `train_registration`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from doseconfidence.errors import InputError
from doseconfidence.jobs.inputs import (
    FileName,
    Input,
    Kind,
)
from doseconfidence.jobs.job import as_function
from doseconfidence.jobs.training import TrainingJob
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import Option, TrainingSettings
from doseconfidence.settings.option import Names

if TYPE_CHECKING:
    from doseconfidence.space import Volume


@dataclass(frozen=True, eq=False)
class TrainRegistrationJob(TrainingJob):
    """Train or fine-tune the QueryPhi network on scans, without labels."""

    command = "train registration"

    folders: Annotated[
        "FileName | Sequence[FileName]",
        Input(Kind.FOLDERS, "each of volumes or DICOM folders of one kind", is_positional=True),
    ]
    _: KW_ONLY
    include: Annotated[Names, Option("a pattern", "such as '*/ct.nrrd'")] = ("*",)

    def train(self, progress: Progress) -> Path:
        from doseconfidence.io import read_volume
        from doseconfidence.io.folder import scans_in
        from doseconfidence.registration.network import training
        from doseconfidence.registration.network.examples import Group
        from doseconfidence.registration.network.inference import WEIGHTS_FILE

        def scans(paths: list[Path]) -> Iterator[tuple[str, "Volume"]]:
            for number, path in enumerate(paths):
                progress(number / len(paths), f"Reading {path.name}")
                yield str(path), read_volume(path)

        groups = []
        for folder in [self.folders] if isinstance(self.folders, str | os.PathLike) else self.folders:
            found = [each for pattern in self.include for each in scans_in(Path(folder), pattern)]
            if not (paths := self.without_output(found)):
                raise InputError(f"{folder}: it holds no scans")
            groups.append(Group.of(scans(paths)))
        settings, start = self.settings(TrainingSettings), self.start_file(WEIGHTS_FILE)
        return training.train_registration(groups, Path(self.output), settings, start, progress)


train_registration = as_function(TrainRegistrationJob)
