"""What every report about a dose says alike."""

from collections.abc import Sequence
from dataclasses import asdict

from doseconfidence.dvh import Constraint
from doseconfidence.report.document import Html, tag
from doseconfidence.space import Delivery, Structure
from doseconfidence.space.contours import Contours


def constraint_data(constraint: Constraint) -> dict[str, object]:
    return vars(constraint) | {"metric": str(constraint.metric)}


def caution_sentences(delivery: Delivery) -> list[str]:
    return [f"Caution: {each}." for each in delivery.cautions]


def cautions(delivery: Delivery) -> list[Html]:
    return [tag("p", each, class_="caution") for each in caution_sentences(delivery)]


def _end_caps(structures: Sequence[Structure]) -> str | None:
    capped = [each.mask.is_capped for each in structures if isinstance(each.mask, Contours)]
    return ("half-slice" if all(capped) else "none") if capped else None


def dvh_data(structures: Sequence[Structure], delivery: Delivery) -> dict[str, object]:
    return {"delivery": asdict(delivery), "end_caps": _end_caps(structures)}


def dvh_assumptions(structures: Sequence[Structure], delivery: Delivery, stated_gy: float | None) -> list[str]:
    sentences = [
        "Dose is interpolated linearly between voxel centres. Beyond its grid it is unknown, not zero, and a value "
        "that the unknown part could change is not evaluated."
    ]
    if end_caps := _end_caps(structures):
        ends = "continue straight for half a slice past" if end_caps == "half-slice" else "end on"
        sentences.append(
            f"Contours are interpolated between neighbouring slices, and {ends} the first and the last. "
            "A contour inside another is a hole, and a slice without one is empty."
        )
    if any(each.volume_cc and not each.is_contoured for each in structures):
        sentences.append(
            "Masks are sampled at their voxel centres, and more finely where they are coarser than the dose."
        )
    if stated_gy:
        sentences.append(f"100% of dose is {stated_gy:g} Gy, as stated.")
    elif delivery.prescription_gy:
        sentences.append(
            f"100% of dose is {delivery.prescription_gy:g} Gy, as planned, except in a target named like PTV70."
        )
    elif structures:
        sentences.append("No prescription is known, except where targets are named like PTV70.")
    if delivery.fractions:
        sentences.append(f"The dose is given in {delivery.fractions} equal fraction{'s' * (delivery.fractions > 1)}.")
    return sentences
