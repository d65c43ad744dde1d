"""What the jobs that map onto a reference have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from doseconfidence.jobs.job import Job
from doseconfidence.settings import (
    Option,
    PropagationSettings,
)
from doseconfidence.settings.numbers import quantity_in
from doseconfidence.settings.option import Names

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.propagation import PropagationResult
    from doseconfidence.space import Grid, Structure, Transform, Volume
    from doseconfidence.uncertainty import Propagation


def frame_of(grid: "Grid", structures: Sequence["Structure"]) -> str:
    """A reference in a format without one takes its structures'."""
    return grid.frame or next((each.grid.frame for each in structures if each.grid.frame), "")


def transform_from(
    reference: "Volume | None", read: "Inputs", given: object, frames: tuple[str, str], role: str = "transform"
) -> "Transform":
    transform = read.transform(given, *frames, role)
    if reference:
        transform.metadata.require_not_leading_to(reference, "reference")
    return transform


@dataclass(frozen=True, eq=False, kw_only=True)
class DistributionJob(Job["PropagationResult"], PropagationSettings):
    dicom_output = "the doses as RTDOSE"

    plotted: Annotated[Names, Option("a plotted structure", "draw only the DVHs of these", flag="plot")] = ()
    typed_thresholds: dict[str, float] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        given: object = self.thresholds_gy
        super().__post_init__()
        typed = [each.strip() for each in given if isinstance(each, str)] if isinstance(given, list) else []
        names = {text: gy for text in typed if (gy := quantity_in(text, "Gy"))}
        names |= {f"{gy:.10g}": gy for gy in self.thresholds_gy if gy not in names.values()}
        object.__setattr__(self, "typed_thresholds", names)

    @property
    def dicom_roles(self) -> tuple[str, ...]:
        return ("reference",)

    def result(self, found: "Propagation", reference: "Volume | None") -> "PropagationResult":
        from doseconfidence.results.propagation import PropagationResult

        return PropagationResult(
            **vars(found), reference=reference, typed_thresholds=self.typed_thresholds, plotted=self.plotted
        )
