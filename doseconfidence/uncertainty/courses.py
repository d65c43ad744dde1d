"""Which doses may be summed, and what each then counts for."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from doseconfidence.dvh.completeness import proportion_of_course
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
_MOST_CONVENTIONAL_GY = 2.7
"""The maximum of a fraction of 2.2 Gy, with its hot spot. A larger one is unlikely to be like one of unknown size."""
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
    containment: float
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
            certainty.containment,
            metadata.cautions + course.transform.metadata.cautions,
        )

    @property
    def highest_gy(self) -> float:
        return self.fingerprint[0]

    @property
    def course_proportion(self) -> float | None:
        """That it adds to the sum. A beam given twice does not stand for another."""
        own, is_of_course_beams = self.metadata, self.metadata.is_of_beams and not self.metadata.is_of_one_session
        proportion = proportion_of_course(own, self.top_gy)
        return proportion and proportion * (min(self.weight, 1) if is_of_course_beams else self.weight)

    @property
    def fraction_top_gy(self) -> float | None:
        own = self.metadata
        count = own.fractions or (own.course_proportion or 0) * (own.course_fractions or 0)
        return own.fraction_top_gy or (self.top_gy / count if count and not own.is_of_beams else None)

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
                raise InputError(
                    f"only one of {both} is that of single beams, which the other may already hold; "
                    "sum the beams first, or give their folder as one dose"
                )
            is_same = all(map(partial(math.isclose, rel_tol=1e-6, abs_tol=1e-4), term.fingerprint, other.fingerprint))
            if is_same and not (term.is_weight_stated and other.is_weight_stated):
                raise InputError(f"{both} are the same dose; if that is meant, give both a weight")


def _courses(terms: Sequence[Term]) -> list[list[Term]]:
    """Plans with one prescription are taken for one course, as its adaptations and phases are."""
    found = defaultdict(list)
    for each in terms:
        own = each.metadata
        found[own.course_gy or own.prescription_gy or (own.course_fractions or own.fractions,)].append(each)
    return list(found.values())


def _add_up(parts: Sequence[Term]) -> bool:
    """To a whole course, or to several."""
    if not all(each.course_proportion for each in parts):
        return False
    courses = sum(each.course_proportion or 0 for each in parts)
    is_counted = all(each.metadata.summation not in (Summation.PLAN, Summation.SOME_FRACTIONS) for each in parts)
    return courses > 1 - _WHOLE_TOLERANCE and (not is_counted or abs(courses - round(courses)) < _WHOLE_TOLERANCE)


def is_one_course(terms: Sequence[Term]) -> bool:
    return abs(sum(each.course_proportion or 0 for each in terms) - 1) < _WHOLE_TOLERANCE


def _is_whole(terms: Sequence[Term]) -> bool:
    """Beside a whole course, a lone weight below 1 may be a recovery."""
    recovered = 0
    for course in _courses(terms):
        parts = [each for each in course if each.metadata.is_partial or (each.course_proportion or 0) < 1]
        if len(parts) == 1 and proportion_of_course(parts[0].metadata, parts[0].top_gy) == 1:
            recovered += not _add_up(parts)
        elif parts and not _add_up(parts):
            return False
    return recovered < len(terms)


def has_unknown_fraction_sizes(terms: Sequence[Term]) -> bool:
    """Among physical doses that are not all one."""
    physical = [each for each in terms if not (each.metadata.is_effective or each.metadata.is_of_beams)]
    return len({each.fingerprint for each in physical}) > 1 and not all(each.fraction_top_gy for each in physical)


def _mixes_fraction_sizes(terms: Sequence[Term]) -> bool:
    counted = [each for each in terms if each.fraction_top_gy and not each.metadata.is_effective]
    sizes_gy = [each.fraction_top_gy or 0 for each in counted]
    if has_unknown_fraction_sizes(terms) and max(sizes_gy, default=0) > _MOST_CONVENTIONAL_GY:
        return True
    if all(each.metadata.prescription_gy and each.metadata.fractions for each in counted):
        sizes_gy = [(each.metadata.prescription_gy or 0) / (each.metadata.fractions or 1) for each in counted]
    is_mixed = bool(sizes_gy) and max(sizes_gy) > _LIKE_FRACTIONS_RATIO * min(sizes_gy)
    return is_mixed or any(each.metadata.mixes_fraction_sizes for each in terms)


def _as_one_course(summed: DoseMetadata, terms: Sequence[Term]) -> DoseMetadata:
    """So that a running total becomes whole with its last fraction, and all beams have their plan's fractions."""
    first, proportions = terms[0].metadata, [each.course_proportion or 0 for each in terms]
    count = first.course_fractions or first.fractions
    if summed.is_partial:
        proportion = sum(proportions) if all(proportions) else None
        course_gy = first.course_gy or first.prescription_gy
        return replace(summed, course_proportion=proportion, course_gy=course_gy, course_fractions=count)
    is_plain = all(each.weight == 1 and each.metadata.course_fractions == count for each in terms)
    is_one_plan = first.is_of_beams and is_plain and is_one_course(terms)
    return replace(summed, fractions=count) if is_one_plan else summed


def summed_metadata(terms: Sequence[Term], settings: AccumulationSettings) -> DoseMetadata:
    own = [each.metadata for each in terms]
    patient = next(filter(None, (each.patient for each in own)), "")
    part = Summation.BEAM if own[0].is_of_beams else Summation.SOME_FRACTIONS
    is_mixed, sizes_gy = _mixes_fraction_sizes(terms), [each.fraction_top_gy or 0 for each in terms]
    summed = DoseMetadata(
        summation=Summation.PLAN if settings.whole_course or _is_whole(terms) else part,
        derivation=Derivation.SUMMED,
        predicted_by=next(filter(None, (each.predicted_by for each in own)), None),
        patient=patient if all(are_one_patient(patient, each.patient) for each in own) else "",
        original_top_gy=sum(each.weight * (each.metadata.original_top_gy or each.top_gy) for each in terms),
        fraction_top_gy=max(sizes_gy) if all(sizes_gy) and not is_mixed else None,
        mixes_fraction_sizes=settings.scale == "auto" and is_mixed,
        has_source_peaks=any(each.has_source_peaks for each in own),
    )
    if len(_courses(terms)) == 1:
        summed = _as_one_course(summed, terms)
    source: DoseMetadata | AccumulationSettings = settings
    if settings.scale not in BIOLOGICAL_SCALES:  # the one that says least, since they agree as far as they say
        source = min(own, key=lambda each: (each.scale is Scale.PHYSICAL, each.alpha_beta_gy is not None))
    return replace(
        summed,
        scale=Scale(source.scale),
        alpha_beta_gy=source.alpha_beta_gy,
        structure_alpha_beta_gy=source.structure_alpha_beta_gy,
    )
