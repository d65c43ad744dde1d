"""Which doses may be summed, and what each then counts for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.findings import Finding
from doseconfidence.settings import AccumulationSettings
from doseconfidence.settings.limits import MAX_COURSES, MAX_WEIGHT
from doseconfidence.space import Array, CertaintyMap, Dose, DoseMetadata
from doseconfidence.space.dose_metadata import Scale
from doseconfidence.uncertainty.model import Course


def _fingerprint(dose: Dose) -> tuple[float, ...]:
    """Its maximum, its sum and its centre of mass."""
    profiles = [dose.gy.sum(axes, dtype=float) for axes in ((0, 1), (0, 2), (1, 2))]
    centre = [each @ np.arange(len(each)) / (each.sum() or 1) for each in profiles]
    return float(dose.gy.max()), float(profiles[0].sum()), *dose.grid.to_lps(centre)[0].tolist()


@dataclass(frozen=True)
class Term:
    """What a sum remembers of one course."""

    weight: float
    is_weight_stated: bool
    metadata: DoseMetadata
    fingerprint: tuple[float, ...]
    """The same for a copy in another format."""
    radius_mm: float | None
    """None for a map."""
    cautions: list[Finding]
    """On its dose and its transform."""

    @classmethod
    def of(cls, course: Course, certainty: CertaintyMap, scale: str) -> "Term":
        metadata, weight = course.dose.metadata, 1.0 if course.weight is None else course.weight
        if not 0 < weight <= MAX_WEIGHT:
            raise InputError(f"a weight must be above 0 and at most {MAX_WEIGHT:g}, not {weight:g}")
        if metadata.is_bound:
            raise InputError(f"this is the {metadata.label} of a dose, and bounds do not add; give the dose itself")
        if scale != "physical":
            if metadata.is_effective:
                raise InputError(f"the dose is already biologically effective, so it cannot be converted to {scale}")
            if metadata.is_of_beams:
                raise InputError(f"{scale} needs the whole dose of a fraction, not that of {metadata.summation}")
            if not metadata.fractions:
                raise InputError(f"{scale} needs the number of fractions that the dose is given in")
        return cls(
            weight,
            course.weight is not None,
            metadata,
            _fingerprint(course.dose),
            certainty.constant_mm,
            metadata.cautions + course.transform.metadata.cautions,
        )

    @property
    def highest_gy(self) -> float:
        return self.fingerprint[0]

    def factors(self, scale: str, alpha_beta_gy: Array) -> tuple[Array, Array]:
        """A dose D counts as the first times D plus the second times D squared."""
        linear = np.full(len(alpha_beta_gy), self.weight, np.float32)
        if scale == "EQD2":
            linear /= 1 + 2 / alpha_beta_gy
        return linear, linear / (alpha_beta_gy * np.float32(self.metadata.fractions or 1))


def require_count(count: int) -> None:
    if not 1 <= count <= MAX_COURSES:
        raise InputError(f"a sum takes 1 to {MAX_COURSES} doses, not {count}")


def require_summable(terms: Sequence[Term]) -> None:
    for later, term in enumerate(terms):
        for earlier, other in enumerate(terms[:later]):
            both, first, second = f"doses {earlier + 1} and {later + 1}", other.metadata, term.metadata
            first.require_same_scale(second, both)
            if first.is_of_beams != second.is_of_beams:
                raise InputError(f"only one of {both} is that of single beams, which the other may already hold")
            is_same = all(map(partial(math.isclose, rel_tol=1e-6, abs_tol=1e-4), term.fingerprint, other.fingerprint))
            if is_same and not (term.is_weight_stated and other.is_weight_stated):
                raise InputError(f"{both} are the same dose; if that is meant, give both a weight")


def summed_metadata(terms: Sequence[Term], settings: AccumulationSettings) -> DoseMetadata:
    own = [each.metadata for each in terms]
    patient = min(filter(None, (each.patient for each in own)), key=len, default="")
    summed = DoseMetadata(
        patient=patient if all(each.patient.startswith(patient) for each in own if each.patient) else ""
    )
    if settings.scale != Scale.PHYSICAL:
        return replace(
            summed,
            scale=Scale(settings.scale),
            alpha_beta_gy=settings.alpha_beta_gy,
            structure_alpha_beta_gy=settings.structure_alpha_beta_gy,
        )
    least_known = min(own, key=lambda each: each.alpha_beta_gy is not None)
    return replace(
        summed,
        scale=least_known.scale,
        alpha_beta_gy=least_known.alpha_beta_gy,
        structure_alpha_beta_gy=least_known.structure_alpha_beta_gy,
    )
