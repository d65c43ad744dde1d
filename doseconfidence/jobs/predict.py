"""The job `predict`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from doseconfidence.jobs.inputs import ImageInput, Input, Kind, StructuresInput
from doseconfidence.jobs.job import Job, as_function
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import PredictionSettings

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.prediction import PredictionResult


@dataclass(frozen=True, eq=False)
class PredictJob(Job["PredictionResult"], PredictionSettings):
    """Predict a dose for a patient who has no plan yet."""

    command = "predict"
    omitted = ("whole_course",)

    ct: Annotated[ImageInput, Input(Kind.IMAGE, "the planning CT")]
    structures: Annotated[StructuresInput, Input(Kind.STRUCTURES, "the targets and OARs")]
    mask: Annotated[
        "StructuresInput | None", Input(Kind.STRUCTURES, "where the dose can be above 0 (default: the body)")
    ] = None

    @property
    def needs_torch(self) -> bool:
        return self.method != "beams"

    def compute(self, read: "Inputs", progress: Progress) -> "PredictionResult":
        from doseconfidence import impact
        from doseconfidence.results.prediction import PredictionResult

        ct = read.image(self.ct, "CT")
        structures, mask = read.structures(self.structures, frame=ct.grid.frame), read.region(self.mask, "mask")
        found = impact.predict(ct, structures, mask, self.settings(PredictionSettings), progress)
        return PredictionResult(**vars(found), ct=ct)


predict = as_function(PredictJob)
