"""The point that truly corresponds to a reference point x is Y = transform(x) + r(x) Z. Its dose is D(Y)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from doseconfidence.dvh import named
from doseconfidence.settings import AccumulationSettings, PropagationSettings
from doseconfidence.space import (
    IDENTITY,
    Affine,
    Array,
    CertaintyMap,
    Dose,
    Grid,
    LandmarkPairs,
    Structure,
    Transform,
)
from doseconfidence.space.grid import require_same_frame
from doseconfidence.uncertainty.ball import PackedDose, missing_gy
from doseconfidence.uncertainty.confinement import Confinement
from doseconfidence.uncertainty.kernels import Kernel, kernel_for
from doseconfidence.uncertainty.maps import Certainties, certainty_map
from doseconfidence.uncertainty.points import ReferencePoints
from doseconfidence.uncertainty.sampling import Pattern


@dataclass(frozen=True, eq=False)
class Course:
    """A dose, and how the reference maps into it. It may be a whole course or a single fraction."""

    dose: Dose
    certainty: Certainties = ()
    transform: Transform = IDENTITY
    moving_structures: Sequence[Structure] = ()
    """On the dose's anatomy, for the in/out rule and for boundary mismatch."""
    landmarks: LandmarkPairs | None = None
    """The certainty map is rescaled to hold a proportion of them."""
    weight: float | None = None
    """In a sum: the proportion of the dose's fractions that was given like this. None counts as 1."""

    @property
    def is_exact(self) -> bool:
        """Calculated on the reference itself, so that a sum's further sources of a radius do not concern it."""
        given = [self.certainty] if isinstance(self.certainty, CertaintyMap) else self.certainty
        is_unmoved = isinstance(self.transform, Affine) and np.array_equal(self.transform.matrix, IDENTITY.matrix)
        return is_unmoved and not self.moving_structures and {each.constant_mm for each in given} == {0}

    def require_frames(self, reference: Grid, structures: Sequence[Structure]) -> None:
        dose, transform, remedy = self.dose.grid, self.transform, "give the transform between them"
        if transform is IDENTITY:
            require_same_frame(dose, reference, "the dose and the reference", remedy)
        for each in structures:
            require_same_frame(each.grid, reference, f"{each.name} and the reference")
            if transform is IDENTITY:
                require_same_frame(each.grid, dose, f"{each.name} and the dose", remedy)
        for each in self.moving_structures:
            require_same_frame(each.grid, dose, f"the moving {each.name} and the dose")
        transform.metadata.require_frames(reference, dose, ("reference", "dose"))


class Balls(NamedTuple):
    """Where the corresponding points of some reference points may be."""

    centres: Array
    """(n, 3) indices into the dose."""
    radii_mm: Array
    """Negative where the centre or the radius is unknown."""
    memberships: Array
    nominal_gy: Array
    """0 where unknown."""
    nominal_coverage: Array


class Shortfall(NamedTuple):
    """What unknown dose may add to some balls."""

    nominal_gy: Array
    """At their centres, at most."""
    gy: Array
    """Anywhere in them, at most."""
    is_partial_at_centre: Array
    is_partial: Array
    """These two tell where a partial sum is not whole, though the balls take it as known."""


@dataclass(frozen=True, eq=False)
class ErrorModel:
    dose: Dose
    packed: PackedDose
    transform: Transform
    certainty: CertaintyMap
    kernel: Kernel
    rule: Confinement

    @classmethod
    def of(
        cls, course: Course, reference: Grid, structures: Sequence[Structure], settings: PropagationSettings
    ) -> "ErrorModel":
        course.require_frames(reference, structures)
        if isinstance(settings, AccumulationSettings) and course.is_exact:
            settings = replace(settings, confined=(), structure_radii_mm=(), boundary_mismatch=False)
        dose, transform, moving = course.dose, course.transform, course.moving_structures
        certainty = certainty_map(
            reference, course.certainty, transform, structures, settings, moving, course.landmarks
        )
        counterparts = [named(name, moving, "the in/out rule", "moving structures") for name in settings.confined]
        rule = Confinement.of(counterparts, dose.grid)
        return cls(
            dose, PackedDose.of(dose), transform, certainty, kernel_for(settings.kernel, certainty.containment), rule
        )

    @cached_property
    def voxels_per_mm(self) -> Array:
        """3x3, from an LPS vector to one along the dose's (i, j, k)."""
        return np.ascontiguousarray(self.dose.grid.lps_to_index[:3, :3], np.float32)

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern.of(self.kernel.offsets, self.kernel.spares, self.voxels_per_mm)

    def nominal_at(self, points_mm: Array) -> tuple[Array, Array]:
        return self.dose.known_part.at(self.transform.map_points(points_mm))

    def balls_at(self, places: ReferencePoints) -> Balls:
        centres = self.dose.grid.to_index(self.transform.map_points(places.points_mm))
        radii_mm = self.certainty.at(places.points_mm) * np.float32(self.kernel.widening(self.certainty.containment))
        radii_mm[np.isnan(radii_mm) | np.isnan(centres[:, 0])] = -1
        gy, coverage = self.dose.known_part.at_indices(centres)
        return Balls(centres, radii_mm, places.memberships, np.fmax(gy, 0), coverage)

    def shortfall_of(self, balls: Balls) -> Shortfall:
        dose = self.dose
        at_centre, within = (
            missing_gy(self.packed, dose.outer_bounds_gy, dose.inner_bound_gy, balls.centres, each, self.pattern.reach)
            for each in (np.zeros_like(balls.radii_mm), balls.radii_mm)
        )
        is_partial = [(each >= 0) & dose.is_partial_sum for each in (at_centre, within)]
        return Shortfall(at_centre.clip(min=0), within.clip(min=0), *is_partial)
