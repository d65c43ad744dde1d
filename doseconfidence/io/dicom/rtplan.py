"""What an RTPLAN says of its dose: the prescription, the fractions, and how much of them a dose holds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydicom import Dataset

from doseconfidence.findings import Code, Finding
from doseconfidence.io.dicom.datasets import items, numbers, word
from doseconfidence.settings.limits import MAX_DOSE_GY
from doseconfidence.space import Array, Dose, DoseMetadata
from doseconfidence.space.dose_metadata import Summation

_PARTS = {
    "ReferencedBeamSequence": "ReferencedBeamNumber",
    "ReferencedBrachyApplicationSetupSequence": "ReferencedBrachyApplicationSetupNumber",
}
_LEAST_OF_A_COURSE = 0.75
"""A dose that falls below this proportion of its plan's does not hold all the fractions."""
_ONE_FRACTION = (0.8, 1.6)
"""Of the dose per fraction."""
_LEAST_FRACTION_GY = 0.3
"""A prescription that would give less in a fraction is itself that of one fraction."""
_MOST_COURSE_GY = 90.0
"""Beam doses that add up to more were not stated per fraction."""


def _prescriptions_gy(plan: Dataset, fractions: int) -> list[float]:
    """For the whole course, in ascending order."""
    targets = [
        each
        for each in items(plan, "DoseReferenceSequence")
        if word(each, "DoseReferenceType") == "TARGET" and each.get("TargetPrescriptionDose")
    ]
    # A point's dose is what the plan happens to give there.
    volumes = [each for each in targets if word(each, "DoseReferenceStructureType") in ("SITE", "VOLUME")]
    doses_gy = sorted({round(float(each.TargetPrescriptionDose), 4) for each in volumes or targets})
    is_per_fraction = bool(doses_gy) and doses_gy[-1] < _LEAST_FRACTION_GY * fractions
    return [gy * fractions for gy in doses_gy] if is_per_fraction else doses_gy


def parts_named_by(dose: Dataset) -> list[tuple[str, str]]:
    """The numbers of its fraction groups, each with that of a beam or an application setup if it names any."""
    groups = (
        each
        for plan in items(dose, "ReferencedRTPlanSequence")
        for each in items(plan, "ReferencedFractionGroupSequence")
    )
    return [
        (str(group.get("ReferencedFractionGroupNumber")), number)
        for group in groups
        for number in [str(each.get(key)) for name, key in _PARTS.items() for each in items(group, name)] or [""]
    ]


def part_count(plan: Dataset) -> int:
    """Of its beams and application setups. Fields for imaging give no dose."""
    beams = [*items(plan, "BeamSequence"), *items(plan, "IonBeamSequence")]
    idle = {each.get("BeamNumber") for each in beams if word(each, "TreatmentDeliveryType") not in ("", "TREATMENT")}
    count = 0
    for group in items(plan, "FractionGroupSequence"):
        listed = items(group, "ReferencedBeamSequence")
        giving = [
            each for each in listed if each.get("ReferencedBeamNumber") not in idle and each.get("BeamMeterset") != 0
        ]
        count += len(giving) if listed else int(group.get("NumberOfBeams") or 0)
        count += int(group.get("NumberOfBrachyApplicationSetups") or 0)
    return count


def as_planned(
    metadata: DoseMetadata, doses: Sequence[Dataset], plan: Dataset, findings: list[Finding]
) -> DoseMetadata:
    """Of the sum of `doses`, which are different parts of `plan` if there are several."""
    groups, part = items(plan, "FractionGroupSequence"), metadata.summation
    fractions = int(groups[0].get("NumberOfFractionsPlanned") or 0) if len(groups) == 1 else 0
    if part in (Summation.CONTROL_POINT, Summation.RECORD, Summation.SOME_FRACTIONS) or (
        metadata.is_partial and not groups
    ):
        return metadata
    prescriptions_gy = _prescriptions_gy(plan, fractions)
    metadata = replace(metadata, course_gy=max(prescriptions_gy, default=None), course_fractions=fractions or None)
    proportion = 1.0
    if metadata.is_of_beams:
        proportion = sum(max(len(parts_named_by(each)), 1) for each in doses) / (part_count(plan) or np.inf)
    elif part is Summation.FRACTION:
        proportion = len(doses) / len(groups)
    if metadata.is_of_one_session:
        part = Summation.FRACTION_SESSION if proportion >= 1 else part
        return replace(metadata, summation=part, course_proportion=min(proportion, 1) / (fractions or np.inf) or None)
    if proportion < 1:
        return replace(metadata, course_proportion=proportion or None)
    if len(prescriptions_gy) > 1:
        findings.append(Code.SEVERAL_PRESCRIPTIONS(doses=" and ".join(f"{gy:g}" for gy in prescriptions_gy)))
    return replace(
        metadata,
        summation=Summation.PLAN,
        prescription_gy=metadata.course_gy if len(prescriptions_gy) == 1 else None,
        fractions=metadata.fractions or fractions or None,
    )


def _points_of(plan: Dataset, setups: Sequence[Dataset], fraction_gy: float) -> Array:
    """Where an implant's plan says that one fraction gives `fraction_gy`."""
    stated = [(each, "BrachyApplicationSetupDoseSpecificationPoint") for each in setups] + [
        (each, "DoseReferencePointCoordinates")
        for each in items(plan, "DoseReferenceSequence")
        if 0.75 < float(each.get("TargetPrescriptionDose") or 0) / fraction_gy < 1.25
    ]
    return np.reshape([numbers(each, keyword, 3) for each, keyword in stated if each.get(keyword)], (-1, 3))


def _of_implant(dose: Dose, plan: Dataset, count: int) -> tuple[DoseMetadata, float]:
    """With the number of fractions that it holds; NaN if nothing tells, since its maximum does not."""
    setups = items(plan.FractionGroupSequence[0], "ReferencedBrachyApplicationSetupSequence")
    if not (fraction_gy := sum(float(each.get("BrachyApplicationSetupDose") or 0) for each in setups)):
        return dose.metadata, np.nan
    levels_gy = dose.at(_points_of(plan, setups, fraction_gy))[0]
    if not (levels_gy := levels_gy[levels_gy > 0]).size and dose.top_gy < _LEAST_OF_A_COURSE * count * fraction_gy:
        levels_gy = np.array([dose.top_gy])
    held = float(np.median(levels_gy)) / fraction_gy if levels_gy.size else np.nan
    course_gy = min(count * fraction_gy, MAX_DOSE_GY)
    return replace(dose.metadata, prescription_gy=course_gy, course_gy=course_gy), held


def _of_beams(dose: Dose, plan: Dataset, count: int) -> tuple[DoseMetadata, float]:
    beams, prescribed_gy = items(plan.FractionGroupSequence[0], "ReferencedBeamSequence"), dose.metadata.course_gy
    course_gy = count * sum(float(each.get("BeamDose") or 0) for each in beams)
    # The plan of one phase may state the prescription of all, and some plans state that of one fraction.
    stated_gy = [course_gy] if 0 < course_gy < _MOST_COURSE_GY else []
    if prescribed_gy and prescribed_gy > _ONE_FRACTION[1] * sum(stated_gy) / count:
        stated_gy.append(prescribed_gy)
    return dose.metadata, count * dose.top_gy / min(stated_gy) if stated_gy else count


def as_found(dose: Dose, plan: Dataset, findings: list[Finding]) -> Dose:
    """Some planning systems store one fraction, or a few, as the whole plan's dose."""
    count = dose.metadata.fractions or 0
    if dose.metadata.is_partial or dose.metadata.derivation or count < 2:
        return dose
    metadata, held = (_of_implant if word(plan, "BrachyTreatmentType") else _of_beams)(dose, plan, count)
    if np.isnan(held):
        findings.append(Code.FRACTIONS_UNCLEAR(fractions=count))
        metadata = replace(metadata, summation=Summation.UNKNOWN_FRACTIONS, fractions=None)
    elif held < _LEAST_OF_A_COURSE * count:
        findings.append(Code.FEWER_FRACTIONS(held=held, fractions=count))
        metadata = replace(metadata, summation=Summation.SOME_FRACTIONS, fractions=None, course_proportion=held / count)
        if _ONE_FRACTION[0] <= held <= _ONE_FRACTION[1]:
            one = Summation.FRACTION_SESSION
            metadata = replace(metadata, summation=one, fractions=1, prescription_gy=None, course_proportion=1 / count)
    return dose if metadata == dose.metadata else replace(dose, metadata=metadata)
