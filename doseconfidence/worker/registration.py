"""QueryPhi Registration's tasks."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from doseconfidence import export
from doseconfidence.io import Source
from doseconfidence.progress import Progress
from doseconfidence.registration import Check, Counterparts, Registration, Start, check, register
from doseconfidence.settings import Guided, RegistrationSettings
from doseconfidence.space import LandmarkPairs, Structure, Transform, Volume
from doseconfidence.worker.tasks import Placed, region_in, sources_of, structures_in


@dataclass(frozen=True, eq=False)
class PlacedPair:
    fixed: Placed[Volume]
    moving: Placed[Volume]
    fixed_structures: Placed[list[Structure]] | None
    moving_structures: Placed[list[Structure]] | None
    landmarks: LandmarkPairs | None

    def scans(self) -> tuple[Volume, Volume]:
        return self.fixed.in_world(), self.moving.in_world()

    def counterparts(self) -> Counterparts:
        return Counterparts(structures_in(self.fixed_structures), structures_in(self.moving_structures), self.landmarks)

    def sources(self, others: Mapping[str, object]) -> list[Source]:
        roles = "fixed image", "moving image", "structures", "moving structures", "landmarks"
        return sources_of(dict(zip(roles, vars(self).values(), strict=True)) | dict(others))


@dataclass(frozen=True, eq=False)
class RegistrationTask:
    pair: PlacedPair
    initial: Transform | None
    masks: tuple[Placed[list[Structure]] | None, ...]
    """The fixed and the moving one."""
    settings: RegistrationSettings

    def run(self, progress: Progress) -> Registration:
        start = Start(self.initial, *map(region_in, self.masks))
        return register(*self.pair.scans(), self.settings, progress, counterparts=self.pair.counterparts(), start=start)

    def write(self, folder: Path, result: Registration) -> None:
        others = {"initial transform": self.initial, "fixed mask": self.masks[0], "moving mask": self.masks[1]}
        export.write_registration(folder, result, *self.pair.scans(), self.pair.sources(others))


@dataclass(frozen=True, eq=False)
class CheckTask:
    pair: PlacedPair
    transform: Transform
    reverse: Transform | None
    guided: Guided

    def run(self, progress: Progress) -> Check:
        return check(*self.pair.scans(), self.transform, self.pair.counterparts(), self.reverse, self.guided, progress)

    def write(self, folder: Path, result: Check) -> None:
        sources = self.pair.sources({"transform": self.transform, "reverse transform": self.reverse})
        export.write_check(folder, result, *self.pair.scans(), sources)
