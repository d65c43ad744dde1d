"""The job `register`."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from doseconfidence.jobs.inputs import Input, Kind, StructuresInput, TransformInput
from doseconfidence.jobs.job import Job, as_function
from doseconfidence.jobs.pair import Pair
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import Option, RegistrationSettings

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.registration import RegistrationResult


@dataclass(frozen=True, eq=False)
class RegisterJob(Job["RegistrationResult"], RegistrationSettings, Pair):
    """Find where each point of the fixed scan lies in the moving one, by deformable image registration (DIR)."""

    command = "register"
    dicom_output = "the transform as a deformable REG"

    _: KW_ONLY
    initial: Annotated[
        "TransformInput | None",
        Input(Kind.TRANSFORM, "a linear transform to start from, in place of the search for the shift"),
    ] = None
    fixed_mask: Annotated["StructuresInput | None", Input(Kind.STRUCTURES, "match only what lies in it")] = None
    moving_mask: Annotated["StructuresInput | None", Input(Kind.STRUCTURES, "match only what lies in it")] = None
    spacing_mm: Annotated[
        float | None,
        Option("the spacing", "of the DVF in transform.nrrd (default: the fixed scan's)", "mm", (0.05, 1000)),
    ] = None
    inverse: Annotated[bool, Option("the inverse", "also write inverse.nrrd, on the moving scan's grid")] = False

    @property
    def needs_torch(self) -> bool:
        return True

    @property
    def dicom_roles(self) -> tuple[str, ...]:
        return "fixed image", "moving image"

    def compute(self, read: "Inputs", progress: Progress) -> "RegistrationResult":
        from doseconfidence import registration
        from doseconfidence.io.images import require_size
        from doseconfidence.results.registration import RegistrationResult

        fixed, moving, counterparts = self.read_pair(read)
        frames = fixed.grid.frame, moving.grid.frame
        start = registration.Start(
            None if self.initial is None else read.transform(self.initial, *frames, "initial transform"),
            read.region(self.fixed_mask, "fixed mask"),
            read.region(self.moving_mask, "moving mask"),
        )
        require_size(grid := fixed.grid.with_spacing(self.spacing_mm) if self.spacing_mm else fixed.grid)
        found = registration.register(
            fixed, moving, self.settings(RegistrationSettings), progress, counterparts=counterparts, start=start
        )
        return RegistrationResult(**vars(found), fixed=fixed, moving=moving, dvf_grid=grid, saves_inverse=self.inverse)


register = as_function(RegisterJob)
