"""Which doses may be summed, and what each then counts for."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.findings import Finding
from doseconfidence.settings import AccumulationSettings
from doseconfidence.settings.limits import MAX_COURSES, MAX_WEIGHT
from doseconfidence.settings.methods import BIOLOGICAL_SCALES
from doseconfidence.space import Array, CertaintyMap, Dose, DoseMetadata
from doseconfidence.space.dose_metadata import Derivation, Scale, Summation, are_one_patient
from doseconfidence.uncertainty.model import Course

_LIKE_FRACTIONS_RATIO = 1.2
"""Between the largest and the smallest dose per fraction. Those of 1.8 and 2 Gy are alike."""
_WHOLE_TOLERANCE = 0.015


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
    top_gy: float
    """See `Dose.top_gy`."""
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
        if scale in BIOLOGICAL_SCALES:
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
            course.dose.top_gy,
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


def _is_whole(terms: Sequence[Term]) -> bool:
    """Whether they make up whole courses. Beside another dose, a single weight below 1 may be a recovery."""
    if parts := [each for each in terms if each.metadata.is_partial]:
        if not all(each.metadata.course_proportion for each in parts):
            return False
        courses = sum(each.weight * (each.metadata.course_proportion or 0) for each in parts)
        is_estimated = any(each.metadata.summation is Summation.SOME_FRACTIONS for each in parts)
        if courses < 1 - _WHOLE_TOLERANCE or not (is_estimated or abs(courses - round(courses)) < _WHOLE_TOLERANCE):
            return False
    repeated = defaultdict(list)
    for each in (each for each in terms if not each.metadata.is_partial):
        repeated[f"{each.fingerprint[0]:.6g} {each.fingerprint[1]:.6g}"].append(each.weight)
    totals = [sum(weights) for weights in repeated.values() if weights[1:]]
    return min([sum(each.weight for each in terms), *totals]) > 1 - _WHOLE_TOLERANCE


def _mixes_fraction_sizes(terms: Sequence[Term]) -> bool:
    counted = [each for each in terms if each.metadata.physical_fractions and not each.metadata.is_of_beams]
    are_prescribed = all(each.metadata.prescription_gy for each in counted)
    sizes_gy = [
        ((are_prescribed and each.metadata.prescription_gy) or each.top_gy) / (each.metadata.fractions or 1)
        for each in counted
    ]
    is_mixed = bool(sizes_gy) and max(sizes_gy) > _LIKE_FRACTIONS_RATIO * min(sizes_gy)
    return is_mixed or any(each.metadata.mixes_fraction_sizes for each in terms)


def summed_metadata(terms: Sequence[Term], settings: AccumulationSettings) -> DoseMetadata:
    own = [each.metadata for each in terms]
    patient = next(filter(None, (each.patient for each in own)), "")
    part = Summation.BEAM if own[0].is_of_beams else Summation.SOME_FRACTIONS
    summed = DoseMetadata(
        summation=Summation.PLAN if settings.whole_course or _is_whole(terms) else part,
        derivation=Derivation.SUMMED,
        predicted_by=next(filter(None, (each.predicted_by for each in own)), None),
        patient=patient if all(are_one_patient(patient, each.patient) for each in own) else "",
        mixes_fraction_sizes=settings.scale == "auto" and _mixes_fraction_sizes(terms),
        has_source_peaks=any(each.has_source_peaks for each in own),
    )
    source: DoseMetadata | AccumulationSettings = settings
    if settings.scale not in BIOLOGICAL_SCALES:  # the one that says least, since they agree as far as they say
        source = min(own, key=lambda each: (each.scale is Scale.PHYSICAL, each.alpha_beta_gy is not None))
    return replace(
        summed,
        scale=Scale(source.scale),
        alpha_beta_gy=source.alpha_beta_gy,
        structure_alpha_beta_gy=source.structure_alpha_beta_gy,
    )
