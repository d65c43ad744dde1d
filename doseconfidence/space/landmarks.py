"""Named points, and how far a transform leaves pairs of them apart."""

from dataclasses import dataclass

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.space.grid import Array, as_points, require_finite
from doseconfidence.space.transform import Transform


@dataclass(frozen=True, eq=False)
class Landmarks:
    labels: tuple[str, ...]
    points_mm: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "points_mm", as_points(self.points_mm))
        if not len(self.points_mm):
            raise InputError("it holds no points")
        require_finite(self.points_mm)


@dataclass(frozen=True, eq=False)
class LandmarkPairs:
    labels: tuple[str, ...]
    fixed_mm: Array
    moving_mm: Array

    @classmethod
    def of(cls, fixed: Landmarks, moving: Landmarks) -> "LandmarkPairs":
        """By label where both use the same ones, each once; else in their order."""
        if len(fixed.labels) != len(moving.labels):
            raise InputError(f"there are {len(fixed.labels)} fixed landmarks but {len(moving.labels)} moving ones")
        places = {label: place for place, label in enumerate(moving.labels) if moving.labels.count(label) == 1}
        if set(fixed.labels) == set(places) and len(places) == len(fixed.labels):
            return cls(fixed.labels, fixed.points_mm, moving.points_mm[[places[label] for label in fixed.labels]])
        if astray := [label for place, label in enumerate(fixed.labels) if places.get(label, place) != place]:
            raise InputError(f"the landmarks agree neither in their labels nor in their order: see '{astray[0]}'")
        return cls(fixed.labels, fixed.points_mm, moving.points_mm)

    def tre_mm(self, transform: Transform) -> Array:
        """The target registration error (TRE) of each pair; NaN where the mapping is unknown."""
        return np.linalg.norm(transform.map_points(self.fixed_mm) - self.moving_mm, axis=1)
