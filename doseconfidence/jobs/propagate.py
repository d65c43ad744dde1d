"""The job `propagate`."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from doseconfidence.jobs.inputs import (
    Constraints,
    DoseInput,
    Input,
    Kind,
    OnMoving,
    OnReference,
    Plan,
    Radii,
    Reference,
    RescaledTo,
    ToMoving,
)
from doseconfidence.jobs.job import as_function
from doseconfidence.jobs.mapping import DistributionJob, frame_of, transform_from
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import PropagationSettings

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.propagation import PropagationResult


@dataclass(frozen=True, eq=False)
class PropagateJob(DistributionJob):
    """Map a dose onto a reference, with the uncertainty that the registration's error gives it."""

    command = "propagate"

    dose: Annotated[DoseInput, Input(Kind.DOSE, "on the moving anatomy", is_moving=True)]
    reference: Reference
    radius: Radii = ()
    transform: ToMoving = None
    structures: OnReference = None
    constraints: Constraints = None
    _: KW_ONLY
    moving_structures: OnMoving = None
    landmarks: RescaledTo = None
    plan: Plan = None

    def compute(self, read: "Inputs", progress: Progress) -> "PropagationResult":
        from doseconfidence import uncertainty

        given, dose = read.certainties(self.radius), read.dose(self.dose, "dose", self.plan, self)
        # Only without a transform do the reference and its structures belong with the dose.
        frame, owner = (dose.grid.frame, "dose") if self.transform is None else ("", "")
        reference = read.image(self.reference, "reference", frame, geometry_only=True)
        grid = reference.grid
        structures = read.structures(self.structures, frame=grid.frame or frame, of=owner)
        found = uncertainty.propagate(
            dose,
            grid,
            given,
            transform_from(reference, read, self.transform, (frame_of(grid, structures), dose.grid.frame)),
            structures,
            read.constraints(self.constraints),
            self.settings(PropagationSettings),
            progress,
            moving_structures=read.structures(self.moving_structures, "moving structures", dose.grid.frame, "dose"),
            landmarks=read.landmarks(self.landmarks),
        )
        return self.result(found, reference)


propagate = as_function(PropagateJob)
