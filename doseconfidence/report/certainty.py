"""The report of a certainty map."""

from collections.abc import Sequence
from dataclasses import asdict

from doseconfidence.report.document import Html, Report, assumptions, settings_table, tag
from doseconfidence.report.pictures import SPREAD_COLOURS, Framing, Wash, grey, slices
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import CertaintyMap, Structure, Volume


def radius_picture(
    certainty: CertaintyMap, scan: Volume | None, framing: Framing, outlined: Sequence[Structure] = ()
) -> Html:
    top_mm, is_blocky = certainty.shown_mm(scan), certainty.is_partly_unknown
    wash = Wash(grey(scan), certainty.volume, top_mm, "mm", SPREAD_COLOURS, is_blocky=is_blocky)
    caption = f"The radius that is taken to hold {certainty.containment:.0%} of true partners: "
    return slices(wash, framing, caption, wash.scale, outlined=outlined)


def radius_sentences(certainty: CertaintyMap | None, settings: PropagationSettings) -> list[str]:
    """Without a `certainty`, those for a sum."""
    share = f"{certainty.containment:.0%} of points" if certainty else "Points"
    radius = f"{certainty.constant_mm:.3g} mm" if certainty and certainty.constant_mm is not None else "the radius"
    sentences = [
        f"{share} are taken to have their true partner within {radius} of where the transform puts it, distributed "
        f"by the {settings.kernel} kernel. All figures are only as right as that radius."
    ]
    if settings.structure_radii_mm:
        own = ", ".join(f"{radius_mm:g} mm in {name}" for name, radius_mm in settings.structure_radii_mm)
        sentences.append(f"Structures have radii of their own, of which the largest counts: {own}.")
    if settings.boundary_mismatch:
        sentences.append(
            f"The radius is at least the mismatch of paired boundaries and {settings.min_radius_mm:g} mm, and grows "
            f"towards {settings.max_radius_mm:g} mm away from them."
        )
    return sentences


def certainty_report(
    certainty: CertaintyMap, settings: PropagationSettings, reference: Volume, structures: Sequence[Structure]
) -> Report:
    framing = Framing.on_anatomy(reference)
    names = ("kernel", "structure_radii_mm", "boundary_mismatch", "min_radius_mm", "max_radius_mm", "landmark_share")
    used = {name: value for name, value in asdict(settings).items() if name in names}
    body = [
        tag("h2", "Radius"),
        radius_picture(certainty, reference, framing, structures),
        *assumptions(radius_sentences(certainty, settings)),
        *settings_table(used),
    ]
    return Report("certainty", "Certainty map", {"settings": used, "containment": certainty.containment}, body)
