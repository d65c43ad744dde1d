"""The job `check`."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from doseconfidence.errors import InputError
from doseconfidence.jobs.inputs import (
    Input,
    Kind,
    TransformInput,
)
from doseconfidence.jobs.job import Job, as_function
from doseconfidence.jobs.pair import Pair
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import Guided

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.registration import CheckResult


def _is_beside_as_inverse(read: "Inputs") -> bool:
    own, reverse = (read.files.get(role) for role in ("transform", "reverse transform"))
    return bool(own and reverse and reverse[0].resolve() == own[0].resolve().with_name("inverse.nrrd"))


@dataclass(frozen=True, eq=False)
class CheckJob(Job["CheckResult"], Guided, Pair):
    """Check any transform from the fixed scan to the moving one against the tolerances of TG-132."""

    command = "check"

    transform: Annotated[TransformInput, Input(Kind.TRANSFORM, "from the fixed scan to the moving one")]
    _: KW_ONLY
    reverse: Annotated[
        "TransformInput | None", Input(Kind.TRANSFORM, "a second registration, from the moving scan to the fixed one")
    ] = None
    known: Annotated[
        "TransformInput | None", Input(Kind.TRANSFORM, "the true transform, as of a digital phantom, to compare with")
    ] = None

    def compute(self, read: "Inputs", progress: Progress) -> "CheckResult":
        from doseconfidence import registration
        from doseconfidence.results.registration import CheckResult
        from doseconfidence.space import Inverse

        fixed, moving, counterparts = self.read_pair(read)
        frames, reverse = (fixed.grid.frame, moving.grid.frame), None
        transform = read.transform(self.transform, *frames)
        if self.reverse is not None:
            reverse = read.transform(self.reverse, frames[1], frames[0], "reverse transform")
            is_marked = transform.metadata.fixed.checksum and reverse.metadata == transform.metadata.inverted
            is_inverse = isinstance(reverse, Inverse) and reverse.forward is transform
            if is_marked or is_inverse or _is_beside_as_inverse(read):
                raise InputError(
                    "a transform's own inverse cannot check it; register the scans the other way for the reverse"
                )
        truth = None if self.known is None else read.transform(self.known, *frames, "known transform")
        guided = self.settings(Guided)
        found = registration.check(fixed, moving, transform, counterparts, reverse, guided, progress, truth)
        return CheckResult(**vars(found), fixed=fixed, moving=moving, checked=transform)


check = as_function(CheckJob)
