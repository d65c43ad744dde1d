"""What a user knows about a pair beyond its images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from doseconfidence.dvh import matching, named
from doseconfidence.errors import InputError
from doseconfidence.settings import RegistrationSettings
from doseconfidence.space import Affine, Grid, LandmarkPairs, Structure, Transform
from doseconfidence.space.grid import require_same_frame


@dataclass(frozen=True, eq=False)
class Counterparts:
    """The same anatomy, marked on both scans. It checks a transform, and guides one only if the settings say so."""

    fixed_structures: Sequence[Structure] = ()
    moving_structures: Sequence[Structure] = ()
    landmarks: LandmarkPairs | None = None

    def pair(self, name: str, purpose: str) -> tuple[Structure, Structure]:
        fixed = named(name, self.fixed_structures, purpose, "fixed structures")
        return fixed, named(name, self.moving_structures, purpose, "moving structures")

    def guiding(self, settings: RegistrationSettings) -> tuple[list[tuple[Structure, Structure]], LandmarkPairs | None]:
        if settings.guided_by_landmarks and not self.landmarks:
            raise InputError("guidance by landmarks needs pairs of them")
        pairs = [self.pair(name, "guidance") for name in settings.guided_by]
        return pairs, self.landmarks if settings.guided_by_landmarks else None

    def require_on(self, fixed: Grid, moving: Grid) -> None:
        for grid, structures, side in (
            (fixed, self.fixed_structures, "fixed"),
            (moving, self.moving_structures, "moving"),
        ):
            for each in structures:
                require_same_frame(grid, each.grid, f"the {side} image and {each.name}")
        self.split_names()

    def split_names(self) -> tuple[list[str], list[str]]:
        """Those that both scans have, and those that only one has."""
        fixed, moving = self.fixed_structures, self.moving_structures
        shared = [each.name for each in fixed if matching(each.name, moving)]
        if fixed and moving and not shared:
            raise InputError("the fixed and the moving structures share no name")
        lone = [
            each.name
            for own, other in ((fixed, moving), (moving, fixed))
            for each in own
            if not matching(each.name, other)
        ]
        return shared, lone if shared else []


@dataclass(frozen=True, eq=False)
class Start:
    """Where a registration begins, and where it looks."""

    transform: Transform | None = None
    """Linear. It takes the place of the search for the shift."""
    fixed_mask: Structure | None = None
    moving_mask: Structure | None = None

    def __post_init__(self) -> None:
        if self.transform and not (isinstance(self.transform, Affine) and np.linalg.det(self.transform.matrix) > 0):
            raise InputError("the initial transform must be linear, and must not mirror")
