"""Contour Impact's tasks. The last patient stays prepared, so that the next edit is judged at once."""

from dataclasses import dataclass, replace
from pathlib import Path

from doseconfidence import export
from doseconfidence.dvh import Constraint
from doseconfidence.impact import DoseBounds, Impact, ImpactMap, Prediction, Review, assess, impact_map, predict
from doseconfidence.impact.edits import editable_copies, editing_grid, paired_edits
from doseconfidence.io import Source
from doseconfidence.io.bounds import Intervals
from doseconfidence.progress import Progress
from doseconfidence.settings import ImpactSettings, PredictionSettings
from doseconfidence.space import Dose, Grid, Structure, Volume
from doseconfidence.worker.tasks import Placed, region_in, sources_of, structures_in

_reviews: dict[tuple[str, ...], Review] = {}
"""At most one, by the checksums of its inputs."""


@dataclass(frozen=True, eq=False)
class Patient:
    dose: Placed[Dose]
    structures: Placed[list[Structure]]
    constraints: list[Constraint]
    ct: Placed[Volume] | None
    bounds: tuple[Placed[Dose], Placed[Dose], Intervals] | None
    settings: ImpactSettings

    @property
    def sources(self) -> list[Source]:
        inputs = {"dose": self.dose, "structures": self.structures, "constraints": self.constraints, "CT": self.ct}
        return sources_of(
            inputs | dict(zip(("lower bound", "upper bound", "intervals"), self.bounds or (), strict=False))
        )

    def scan(self) -> Volume | None:
        return self.ct.in_world() if self.ct else None

    def review(self) -> Review:
        key = (*(each.sha256 for each in self.sources), repr(replace(self.settings, ranks_pieces=True)))
        if key not in _reviews:
            _reviews.clear()
            bounds = self.bounds and DoseBounds(self.bounds[0].in_world(), self.bounds[1].in_world(), self.bounds[2])
            inputs = self.dose.in_world(), self.structures.in_world(), self.constraints, self.settings
            _reviews[key] = Review(*inputs, self.scan(), bounds)
        _reviews[key].settings = self.settings
        return _reviews[key]


@dataclass(frozen=True, eq=False)
class ImpactTask:
    patient: Patient
    edited: Placed[list[Structure]] | None
    replanned_dose: Placed[Dose] | None

    def run(self, progress: Progress) -> tuple[Impact, tuple[Volume, Volume | None] | None]:
        """With its `dose_change`."""
        replanned_dose = self.replanned_dose.in_world() if self.replanned_dose else None
        result = assess(self.patient.review(), structures_in(self.edited), replanned_dose, progress)
        return result, result.dose_change

    def write(self, folder: Path, result: Impact) -> None:
        edit = sources_of({"edited structures": self.edited, "re-planned dose": self.replanned_dose})
        export.write_impact(folder, result, self.patient.scan(), self.patient.sources + edit)


@dataclass(frozen=True, eq=False)
class EditableCopyTask:
    structures: Placed[list[Structure]]
    edited: Placed[list[Structure]] | None
    scan: Grid

    def run(self, progress: Progress) -> tuple[list[Structure], Grid, list[str]]:
        """The copies, their grid, and the names of those that hold an edit."""
        progress(0, "Copying the structures")
        grid = editing_grid(structures := self.structures.in_world(), self.scan)
        edits = paired_edits(structures, structures_in(self.edited), set())
        return editable_copies(structures, edits, grid), grid, [each.before.name for each in edits]


@dataclass(frozen=True, eq=False)
class ImpactMapTask:
    patient: Patient
    target: str | None

    def run(self, progress: Progress) -> ImpactMap:
        return impact_map(self.patient.review(), self.target, progress)

    def write(self, folder: Path, result: ImpactMap) -> None:
        export.write_impact_map(folder, result, self.patient.scan(), self.patient.sources)


@dataclass(frozen=True, eq=False)
class PredictionTask:
    ct: Placed[Volume]
    structures: Placed[list[Structure]]
    mask: Placed[list[Structure]] | None
    settings: PredictionSettings

    def run(self, progress: Progress) -> Prediction:
        return predict(self.ct.in_world(), self.structures.in_world(), region_in(self.mask), self.settings, progress)

    def write(self, folder: Path, result: Prediction) -> None:
        export.write_prediction(
            folder,
            result,
            self.ct.in_world(),
            sources_of({"CT": self.ct, "structures": self.structures, "mask": self.mask}),
        )
