"""The job `commission`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from doseconfidence.jobs.inputs import ImageInput, Input, Kind
from doseconfidence.jobs.job import Job, as_function
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import RegistrationSettings

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.commissioning import CommissioningResult


@dataclass(frozen=True, eq=False)
class CommissionJob(Job["CommissioningResult"], RegistrationSettings):
    """Run the translation, rotation and deformation tests of TG-132 on one scan."""

    command = "commission"
    omitted = ("guided_by", "guided_by_landmarks")

    fixed: Annotated[ImageInput, Input(Kind.IMAGE, "a scan like those that will be registered", is_positional=True)]

    @property
    def needs_torch(self) -> bool:
        return True

    def compute(self, read: "Inputs", progress: Progress) -> "CommissioningResult":
        from doseconfidence.registration.commissioning import commission as run_tests
        from doseconfidence.results.commissioning import CommissioningResult

        found = run_tests(read.image(self.fixed, "scan"), self.settings(RegistrationSettings), progress)
        return CommissioningResult(**vars(found))


commission = as_function(CommissionJob)
