"""The job `certainty`."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from doseconfidence.jobs.inputs import OnMoving, OnReference, Radii, Reference, RescaledTo, ToMoving
from doseconfidence.jobs.job import Job, as_function
from doseconfidence.jobs.mapping import frame_of, transform_from
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import CertaintySettings

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.certainty import CertaintyResult


@dataclass(frozen=True, eq=False)
class CertaintyJob(Job["CertaintyResult"], CertaintySettings):
    """Make a certainty map, to look at before any dose is mapped."""

    command = "certainty"

    reference: Reference
    radius: Radii = ()
    transform: ToMoving = None
    structures: OnReference = None
    _: KW_ONLY
    moving_structures: OnMoving = None
    landmarks: RescaledTo = None

    def compute(self, read: "Inputs", progress: Progress) -> "CertaintyResult":
        from doseconfidence.results.certainty import CertaintyResult
        from doseconfidence.uncertainty import certainty_map, on_grid

        progress(0, "Making the certainty map")
        given, reference = read.certainties(self.radius), read.image(self.reference, "reference", geometry_only=True)
        grid, settings = reference.grid, self.settings(CertaintySettings)
        moving = read.structures(self.moving_structures, "moving structures")
        structures = read.structures(self.structures, frame=grid.frame)
        frames = frame_of(grid, structures), next((each.grid.frame for each in moving), "")
        transform = transform_from(reference, read, self.transform, frames)
        found = certainty_map(grid, given, transform, structures, settings, moving, read.landmarks(self.landmarks))
        return CertaintyResult(
            certainty=on_grid(found, grid), settings=settings, reference=reference, structures=structures
        )


certainty = as_function(CertaintyJob)
