"""The job `evaluate`, whose command is `dvh`."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from doseconfidence.errors import InputError
from doseconfidence.jobs.inputs import Constraints, DoseInput, ImageInput, Input, Kind, Plan, StructuresInput
from doseconfidence.jobs.job import Job, as_function
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import DvhSettings, Option
from doseconfidence.settings.option import Names

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.evaluation import EvaluationResult


Metrics = Annotated[
    Names,
    Option(
        "a metric",
        "in TG-263's syntax, such as 'D95%[Gy]' or 'V20Gy[cc]'",
        flag="metric",
        is_listed=True,
        outlives_scene=True,
    ),
]
DEFAULT_METRICS = ("Volume[cc]", "Min[Gy]", "Mean[Gy]", "Max[Gy]", "D95%[Gy]", "D2%[Gy]", "D0.03cc[Gy]")


@dataclass(frozen=True, eq=False)
class EvaluateJob(Job["EvaluationResult"], DvhSettings):
    """Measure each structure's DVH and metrics under one dose, and judge any constraints."""

    command = "dvh"
    only_for_report = ("constraints", "ct")

    dose: Annotated[DoseInput, Input(Kind.DOSE, "to measure")]
    structures: Annotated[StructuresInput, Input(Kind.STRUCTURES, "on the dose's anatomy")]
    metrics: Metrics = DEFAULT_METRICS
    constraints: Constraints = None
    _: KW_ONLY
    ct: Annotated["ImageInput | None", Input(Kind.IMAGE, "the backdrop of the report's pictures")] = None
    plan: Plan = None

    def compute(self, read: "Inputs", progress: Progress) -> "EvaluationResult":
        from doseconfidence import dvh
        from doseconfidence.results.evaluation import EvaluationResult

        metrics, dose = list(map(dvh.Metric.parse, self.metrics)), read.dose(self.dose, "dose", self.plan, self)
        structures = read.structures(self.structures, frame=dose.grid.frame, of="dose")
        if not structures:
            raise InputError("there are no structures to measure")
        constraints, ct = read.constraints(self.constraints), read.ct_of(dose, self.ct)
        found = dvh.evaluate(dose, structures, metrics, constraints, self.settings(DvhSettings), progress)
        return EvaluationResult(**vars(found), ct=ct, typed_metrics=self.metrics)


evaluate = as_function(EvaluateJob)
