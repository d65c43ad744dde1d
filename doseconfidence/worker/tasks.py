"""Each job with its inputs as they were copied from their nodes. All work on the voxels happens in `run`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from doseconfidence import export
from doseconfidence.dvh import Constraint
from doseconfidence.errors import concerning
from doseconfidence.io import Source
from doseconfidence.phantom import PelvicCase, pelvic_case
from doseconfidence.progress import Progress
from doseconfidence.settings import AccumulationSettings, PropagationSettings
from doseconfidence.space import IDENTITY, CertaintyMap, Dose, LandmarkPairs, Structure, Transform, Volume
from doseconfidence.space.overlap import united
from doseconfidence.space.placement import Placement
from doseconfidence.uncertainty import Course, Propagation, accumulate, certainty_map, on_grid, propagate

Content = TypeVar("Content", Volume, Dose, list[Structure])


class Exportable(Protocol):
    def write(self, folder: Path, result: Any) -> None: ...


@dataclass(frozen=True, eq=False)
class Placed(Generic[Content]):
    """A node's content, still under its parent transforms."""

    name: str
    local: Content
    placement: Placement

    def in_world(self) -> Content:
        local: Any = self.local
        placed: Any
        with concerning(self.name):
            if isinstance(local, list):
                placed = list(map(self.placement.structure, local))
            else:
                placed = self.placement.dose(local) if isinstance(local, Dose) else self.placement.volume(local)
        return placed


def sources_of(inputs: dict[str, object]) -> list[Source]:
    """A node's name may be the patient's, so it stays out of the checksum too."""
    unnamed = {role: replace(each, name="") if isinstance(each, Placed) else each for role, each in inputs.items()}
    return [Source.of(role, each) for role, each in unnamed.items() if each]


def structures_in(structures: Placed[list[Structure]] | None) -> list[Structure]:
    return structures.in_world() if structures else []


def region_in(mask: Placed[list[Structure]] | None) -> Structure | None:
    return united("mask", mask.in_world()) if mask else None


@dataclass(frozen=True, eq=False)
class PlacedMapping:
    transform: Transform
    certainties: list[CertaintyMap]
    moving_structures: Placed[list[Structure]] | None
    """Placed where `transform` leads."""
    landmarks: LandmarkPairs | None

    def inputs(self, owner: str = "") -> dict[str, object]:
        roles = "transform", "radius", "moving structures", "landmarks"
        return {role + owner: each for role, each in zip(roles, vars(self).values(), strict=True)}


@dataclass(frozen=True, eq=False)
class CertaintyTask:
    mapping: PlacedMapping
    reference: Placed[Volume]
    structures: Placed[list[Structure]] | None
    settings: PropagationSettings

    def run(self, progress: Progress) -> CertaintyMap:
        progress(0, "Making the certainty map")
        grid, own = self.reference.placement.grid(self.reference.local.grid), self.mapping
        inputs = own.certainties, own.transform, structures_in(self.structures), self.settings
        return on_grid(certainty_map(grid, *inputs, structures_in(own.moving_structures), own.landmarks), grid)

    def write(self, folder: Path, result: CertaintyMap) -> None:
        sources = sources_of(self.mapping.inputs() | {"reference": self.reference, "structures": self.structures})
        export.write_certainty(
            folder, result, self.settings, self.reference.in_world(), structures_in(self.structures), sources
        )


@dataclass(frozen=True, eq=False)
class PropagationTask:
    """Of one dose, or with `AccumulationSettings` of a sum."""

    courses: list[tuple[Dose, PlacedMapping, float | None]]
    """Each with its weight."""
    reference: Placed[Volume]
    structures: Placed[list[Structure]] | None
    constraints: list[Constraint]
    settings: PropagationSettings

    def run(self, progress: Progress) -> Propagation:
        grid, structures = self.reference.placement.grid(self.reference.local.grid), structures_in(self.structures)
        courses = [
            Course(dose, own.certainties, own.transform, structures_in(own.moving_structures), own.landmarks, weight)
            for dose, own, weight in self.courses
        ]
        if isinstance(self.settings, AccumulationSettings):
            return accumulate(courses, grid, structures, self.constraints, self.settings, progress)
        (only,) = courses
        inputs = only.dose, grid, only.certainty, only.transform, structures, self.constraints, self.settings, progress
        return propagate(*inputs, moving_structures=only.moving_structures, landmarks=only.landmarks)

    def write(self, folder: Path, result: Propagation) -> None:
        inputs: dict[str, object] = {}
        for number, (dose, mapping, _) in enumerate(self.courses, 1):
            role = f"dose {number}" if result.terms else "dose"
            inputs |= {role: dose} | mapping.inputs(f" of {role}" * bool(result.terms))
        inputs |= {"reference": self.reference, "structures": self.structures, "constraints": self.constraints}
        export.write_propagation(folder, result, self.reference.in_world(), sources=sources_of(inputs))


@dataclass(frozen=True, eq=False)
class ExportTask:
    source: Exportable
    result: Any
    folder: str

    def run(self, progress: Progress) -> None:
        progress(0, "Writing the report")
        self.source.write(Path(self.folder), self.result)


@dataclass(frozen=True)
class PhantomTask:
    voxel_mm: float

    def run(self, progress: Progress) -> PelvicCase:
        progress(0, "Making the phantom")
        return replace(pelvic_case(self.voxel_mm), daily_to_planning=IDENTITY)  # the true one is no dataclass
