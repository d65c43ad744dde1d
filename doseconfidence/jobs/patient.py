"""A planned patient, as the jobs on contour edits take one."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from doseconfidence.errors import InputError
from doseconfidence.findings import Code
from doseconfidence.jobs.inputs import REQUIRED, Constraints, DoseInput, ImageInput, Input, Kind, Plan, StructuresInput
from doseconfidence.jobs.job import Job, Outcome
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import ImpactSettings, PredictionSettings

if TYPE_CHECKING:
    from doseconfidence.impact import DoseBounds, Review
    from doseconfidence.io import Inputs
    from doseconfidence.io.bounds import Intervals
    from doseconfidence.space import Dose, Structure, Volume
    from doseconfidence.uncertainty import Propagation


_prepared: dict[str, "Review"] = {}
"""A scene's last patient, by its checksum, so that the next stroke of the brush is judged at once."""


@dataclass(frozen=True, eq=False)
class PatientJob(Job[Outcome], ImpactSettings, PredictionSettings):
    dose: Annotated["DoseInput | None", Input(Kind.DOSE, "the plan (default: predicted from the CT)")] = None
    structures: Annotated[StructuresInput, Input(Kind.STRUCTURES, "before any edit")] = REQUIRED
    constraints: Constraints = REQUIRED
    _: KW_ONLY
    ct: Annotated[
        "ImageInput | None", Input(Kind.IMAGE, "the planning CT, which beams are traced through (default: water)")
    ] = None
    plan: Plan = None
    bounds: Annotated[
        "Propagation | tuple[DoseInput, DoseInput, Intervals] | None",
        Input(Kind.BOUNDS, "the result of propagate or accumulate that the dose is from"),
    ] = None

    @property
    def needs_torch(self) -> bool:
        return self.dose is None and self.method != "beams"

    def _bounds(self, read: "Inputs") -> "DoseBounds | None":
        from doseconfidence.impact import DoseBounds
        from doseconfidence.io.bounds import bounds_beside, intervals_in
        from doseconfidence.report.tables import metrics_table
        from doseconfidence.uncertainty import Propagation

        given: Any = self.bounds or (bounds_beside(self.dose) if isinstance(self.dose, str | os.PathLike) else None)
        if isinstance(given, Propagation):
            given = given.lower, given.upper, intervals_in(metrics_table(given).records())
        return given and DoseBounds(read.dose(given[0], "lower bound"), read.dose(given[1], "upper bound"), given[2])

    def _planned(self, read: "Inputs", progress: Progress) -> tuple["Dose", list["Structure"], "Volume | None"]:
        from doseconfidence.impact import predict

        if self.dose is not None:
            dose = read.dose(self.dose, "dose", self.plan, self)
            return dose, read.structures(self.structures, frame=dose.grid.frame, of="dose"), read.ct_of(dose, self.ct)
        if self.ct is None:
            raise InputError("give the plan's dose, or a CT to predict one from")
        ct = read.image(self.ct, "CT")
        structures = read.structures(self.structures, frame=ct.grid.frame)
        prediction = predict(ct, structures, None, self.settings(PredictionSettings), progress)
        read.findings["CT"].append(Code.PREDICTION_METHOD(reason=prediction.reason.rstrip(".")))
        return prediction.dose, structures, ct

    def review(self, read: "Inputs", progress: Progress) -> tuple["Review", "Volume | None"]:
        """With the CT."""
        from doseconfidence.impact import Review
        from doseconfidence.io.provenance import content_sha256
        from doseconfidence.space.placement import Placed

        constraints, settings = read.constraints(self.constraints), self.settings(ImpactSettings)
        (dose, structures, ct), bounds = self._planned(read, progress), self._bounds(read)
        if not isinstance(self.dose, Placed):
            return Review(dose, structures, constraints, settings, ct, bounds), ct
        key = content_sha256([dose, structures, constraints, replace(settings, ranks_pieces=True), ct, bounds])
        if key not in _prepared:
            _prepared.clear()
            _prepared[key] = Review(dose, structures, constraints, settings, ct, bounds)
        _prepared[key].settings = settings
        return _prepared[key], ct
