"""Two scans and what is marked on both, as a registration and its check take them."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from doseconfidence.errors import InputError
from doseconfidence.jobs.inputs import (
    ImageInput,
    Input,
    Kind,
    LandmarksInput,
    OnMoving,
    StructuresInput,
)

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.registration import Counterparts
    from doseconfidence.space import Volume


Fixed = Annotated[ImageInput, Input(Kind.IMAGE, "the scan that the transform leads from", is_positional=True)]
Moving = Annotated[ImageInput, Input(Kind.IMAGE, "the scan that it leads to", is_positional=True, is_moving=True)]


@dataclass(frozen=True, eq=False)
class Pair:
    fixed: Fixed
    moving: Moving
    _: KW_ONLY
    structures: Annotated[
        "StructuresInput | None", Input(Kind.STRUCTURES, "on the fixed scan, to check the transform on")
    ] = None
    moving_structures: OnMoving = None
    landmarks: Annotated["LandmarksInput | None", Input(Kind.LANDMARKS, "pairs to measure the TRE on")] = None

    def read_pair(self, read: "Inputs") -> tuple["Volume", "Volume", "Counterparts"]:
        from doseconfidence.registration import Counterparts

        if self.structures is not None and self.moving_structures is None:
            raise InputError("the structures are compared with the moving structures; give those too")
        landmarks = read.landmarks(self.landmarks)
        fixed, moving = read.image(self.fixed, "fixed image"), read.image(self.moving, "moving image")
        own = read.structures(self.structures, "structures", fixed.grid.frame)
        other = read.structures(self.moving_structures, "moving structures", moving.grid.frame)
        return fixed, moving, Counterparts(own, other, landmarks)
