"""Writing a result's report and files."""

from dataclasses import dataclass, field
from pathlib import Path

from doseconfidence.io.files import FileName
from doseconfidence.io.folder import output_folder
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.runs import Run
from doseconfidence.worker.tasks import Exportable, ExportTask


@dataclass(frozen=True)
class ResultNodes:
    run: Run
    task: Exportable = field(repr=False)
    """The inputs as they were read, which the report describes."""
    result: object = field(repr=False)


def export_job(nodes: ResultNodes, folder: FileName) -> Job[Path]:
    with output_folder(folder, nodes.run.job) as scratch:
        yield ExportTask(nodes.task, nodes.result, str(scratch))
    return Path(folder) / "report.html"
