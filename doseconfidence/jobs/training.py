"""What the two training jobs have in common. Their folder holds a checkpoint, so it is one of their inputs."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from doseconfidence.errors import InputError
from doseconfidence.jobs.inputs import (
    FileName,
    Input,
    Kind,
)
from doseconfidence.jobs.job import Job
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import Option, TrainingSettings

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.training import TrainingResult


Output = Annotated[FileName, Input(Kind.FOLDER, "for the weights and the checkpoint; a run that is there is resumed")]


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingJob(Job["TrainingResult"], TrainingSettings):
    output: Output
    start: Annotated[
        str | None, Option("the weights", "a file of weights to fine-tune, or the word shipped", flag="from")
    ] = None

    @property
    def needs_torch(self) -> bool:
        return True

    def start_file(self, shipped: Path) -> Path | None:
        return shipped if self.start == "shipped" else Path(self.start) if self.start else None

    def without_output(self, paths: list[Path]) -> list[Path]:
        return [each for each in paths if each.resolve() != Path(self.output).resolve()]

    @abstractmethod
    def train(self, progress: Progress) -> Path:
        """Returns the file of weights."""

    def compute(self, read: "Inputs", progress: Progress) -> "TrainingResult":
        from doseconfidence.results.training import TrainingResult

        if Path(self.output).exists() and not Path(self.output).is_dir():
            raise InputError(f"{self.output}: the output must be a folder")
        return TrainingResult(self.settings(TrainingSettings), str(self.train(progress)))
