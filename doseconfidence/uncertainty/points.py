"""What is known of a reference point besides its position: the structures that confine it, and its α/β."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from doseconfidence.dvh import named
from doseconfidence.numerics.compute import POINTS_PER_BLOCK, in_blocks
from doseconfidence.settings import AccumulationSettings, PropagationSettings
from doseconfidence.settings.methods import BIOLOGICAL_SCALES
from doseconfidence.space import Array, Structure


@dataclass(frozen=True, eq=False)
class ReferencePoints:
    points_mm: Array
    memberships: Array
    """One bit for each confined structure that holds the point."""
    alpha_beta_gy: Array

    def __len__(self) -> int:
        return len(self.points_mm)

    def __getitem__(self, which: slice | Array) -> "ReferencePoints":
        return ReferencePoints(*(each[which] for each in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence["ReferencePoints"]) -> "ReferencePoints":
        return cls(*map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True)))


PointsIn = Callable[[int, int], ReferencePoints]
"""From a start and a stop to that run of some places."""


def gathered(points_in: PointsIn, numbers: Array) -> ReferencePoints:
    """The places of these ascending numbers."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers // POINTS_PER_BLOCK)) + 1)
    return ReferencePoints.joined(
        in_blocks(lambda n, _: points_in(int(runs[n][0]), int(runs[n][-1]) + 1)[runs[n] - runs[n][0]], len(runs), 1)
    )


@dataclass(frozen=True, eq=False)
class PointProperties:
    confined: list[Structure]
    alpha_beta_gy: dict[Structure, float]
    other_alpha_beta_gy: float

    @classmethod
    def of(cls, structures: Sequence[Structure], settings: PropagationSettings) -> "PointProperties":
        confined = [named(name, structures, "the in/out rule") for name in settings.confined]
        if not isinstance(settings, AccumulationSettings) or settings.scale not in BIOLOGICAL_SCALES:
            return cls(confined, {}, np.inf)
        own_gy = {named(name, structures, "an α/β"): gy for name, gy in settings.structure_alpha_beta_gy}
        return cls(confined, own_gy, settings.alpha_beta_gy)

    def at(self, points_mm: Array, within: Structure | None = None) -> ReferencePoints:
        """The lowest α/β of overlapping structures counts. Points that stand for one structure take its own, or else
        at most the general one: an organ must not borrow a target's.
        """
        memberships = np.zeros(len(points_mm), np.uint32)
        for bit, structure in enumerate(self.confined):
            memberships[structure.contains(points_mm)] |= np.uint32(1 << bit)
        alpha_beta_gy = np.full(len(points_mm), self.other_alpha_beta_gy, np.float32)
        if within in self.alpha_beta_gy:
            alpha_beta_gy[:] = self.alpha_beta_gy[within]
        else:
            for structure, gy in sorted(self.alpha_beta_gy.items(), key=lambda item: -item[1]):
                if within is None or gy < self.other_alpha_beta_gy:
                    alpha_beta_gy[structure.contains(points_mm)] = gy
        return ReferencePoints(points_mm, memberships, alpha_beta_gy)
