"""The job `evaluate_folder`, whose command is `report`."""

from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from doseconfidence.errors import InputError, concerning
from doseconfidence.findings import Code
from doseconfidence.jobs.evaluate import DEFAULT_METRICS, EvaluateJob, Metrics
from doseconfidence.jobs.inputs import Constraints, FileName, Input, Kind, Plan, StructuresInput
from doseconfidence.jobs.job import Job, as_function
from doseconfidence.runtime.progress import Progress, span
from doseconfidence.settings import DvhSettings

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.io.dicom.catalogue import Entry
    from doseconfidence.results.folder import FolderResult, PlanDose
    from doseconfidence.space import Volume


@dataclass(frozen=True, eq=False)
class EvaluateFolderJob(Job["FolderResult"], DvhSettings):
    """Write one dose-volume report for all doses of a DICOM export."""

    command = "report"

    folder: Annotated[FileName, Input(Kind.FOLDER, "one patient's DICOM export", is_positional=True)]
    metrics: Metrics = DEFAULT_METRICS
    constraints: Constraints = None
    _: KW_ONLY
    structures: Annotated[
        "StructuresInput | None", Input(Kind.STRUCTURES, "in place of the set that each dose was planned on")
    ] = None
    plan: Plan = None

    def compute(self, read: "Inputs", progress: Progress) -> "FolderResult":
        from doseconfidence.io.files import reading
        from doseconfidence.results.folder import FolderResult

        with reading(self.folder) as path, read.archive.parsing():
            entries = read.archive.all_doses(path, self.plan)
            contoured = read.archive.contoured(path, entries) if self.structures is None else entries
        scans: dict[Entry, Volume] = {}
        doses = [
            self._evaluated(entry, read, scans, span(progress, n / len(contoured), (n + 1) / len(contoured)))
            for n, entry in enumerate(contoured)
        ]
        read.paths.extend(path for each in doses for path in each.evaluation.provenance.paths)
        return FolderResult(doses, [Code.DOSE_LEFT_OUT(dose=each.summary) for each in entries if each not in contoured])

    def _evaluated(
        self, entry: "Entry", search: "Inputs", scans: dict["Entry", "Volume"], progress: Progress
    ) -> "PlanDose":
        from doseconfidence.io import Inputs
        from doseconfidence.results.folder import PlanDose

        read, structures = Inputs(search.archive), self.folder if self.structures is None else self.structures
        read.entries["dose"] = entry
        job = EvaluateJob(
            self.folder, structures, self.metrics, self.constraints, plan=self.plan, **vars(self.settings(DvhSettings))
        )
        with concerning(entry.files[0].name):
            result = job.compute(read, progress)
        ct = None
        if series := read.archive.backdrop(Path(self.folder), result.dose.grid.frame, read.entries.get("structures")):
            read.entries["CT"] = series
            try:
                ct = scans[series] = scans.get(series) or read.image(self.folder, "CT")
                read.files["CT"] = series.files
            except InputError:  # nobody asked for it, so it must not stop the report
                read.findings["CT"].append(Code.CT_UNREADABLE())
        plan = read.entries.get("plan of the dose")
        result = replace(result, ct=ct, provenance=read.provenance(job.command))
        return PlanDose(result, plan.label if plan else "", bool(plan and plan.has_plain_label))


evaluate_folder = as_function(EvaluateFolderJob)
