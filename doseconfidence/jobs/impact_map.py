"""The job `impact_map`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from doseconfidence.jobs.job import as_function
from doseconfidence.jobs.patient import PatientJob
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import Option

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.expansion import ImpactMapResult


@dataclass(frozen=True, eq=False)
class ImpactMapJob(PatientJob["ImpactMapResult"]):
    """Map how far a target can be expanded before an OAR's limit is crossed."""

    command = "impact-map"
    omitted = ("ranks_pieces", "accepts_overwriting", "same_patient")

    target: Annotated[
        str | None, Option("the target", "the target to expand (default: that with the highest dose)", flag="of")
    ] = None

    def compute(self, read: "Inputs", progress: Progress) -> "ImpactMapResult":
        from doseconfidence import impact
        from doseconfidence.results.expansion import ImpactMapResult

        review, ct = self.review(read, progress)
        return ImpactMapResult(**vars(impact.impact_map(review, self.target, progress)), ct=ct)


impact_map = as_function(ImpactMapJob)
