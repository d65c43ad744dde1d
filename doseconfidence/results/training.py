"""A trained network."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from doseconfidence.report.document import Report, settings_table
from doseconfidence.report.tables import Table
from doseconfidence.results.result import Result, Writer
from doseconfidence.settings import TrainingSettings


@dataclass(frozen=True, eq=False, repr=False)
class TrainingResult(Result):
    settings: TrainingSettings
    weights: str
    """The file in the run's own folder."""

    def table(self) -> Table:
        return Table(["weights", *vars(self.settings)], [[self.weights, *vars(self.settings).values()]])

    def files(self) -> Mapping[str, Writer]:
        return {Path(self.weights).name: lambda path: shutil.copyfile(self.weights, path)}

    @property
    def summary(self) -> str:
        return f"Wrote {self.weights}"

    def page(self) -> Report:
        settings = asdict(self.settings)
        return Report(self.provenance.command, "A trained network", {"settings": settings}, settings_table(settings))
