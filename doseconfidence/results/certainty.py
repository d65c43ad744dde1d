"""A certainty map as a result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from doseconfidence import io
from doseconfidence.io.tables import Cell
from doseconfidence.report.document import Html, Report, assumptions, settings_table, tag
from doseconfidence.report.pictures import SPREAD_COLOURS, Framing, Wash, grey, slices
from doseconfidence.report.tables import Table
from doseconfidence.results.result import Result, Writer
from doseconfidence.settings import CertaintySettings
from doseconfidence.settings.limits import MAX_RADIUS_MM
from doseconfidence.space import CertaintyMap, Structure, Volume
from doseconfidence.uncertainty.kernels import kernel_for


def radius_picture(
    certainty: CertaintyMap, scan: Volume | None, framing: Framing, outlined: Sequence[Structure] = ()
) -> Html:
    top_mm, is_blocky = certainty.shown_mm(scan), certainty.is_partly_unknown
    wash = Wash(grey(scan), certainty.volume, top_mm, "mm", SPREAD_COLOURS, is_blocky=is_blocky)
    caption = f"The radius that is taken to hold {certainty.containment:.0%} of the TREs: "
    return slices(wash, framing, caption, wash.scale, outlined=outlined)


def radius_sentences(certainty: CertaintyMap | None, settings: CertaintySettings) -> list[str]:
    """Without a `certainty`, those for a sum."""
    proportion = f"{certainty.containment:.0%} of points" if certainty else "Points"
    radius = f"{certainty.constant_mm:.3g} mm" if certainty and certainty.constant_mm is not None else "the radius"
    kernel = kernel_for(settings.kernel, certainty.containment if certainty else 1)
    sentences = [
        f"{proportion} are taken to have a target registration error (TRE) of at most {radius}, distributed "
        f"by the {kernel.name} kernel. All figures are only as right as that radius."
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CertaintyResult(Result):
    certainty: CertaintyMap
    """On the reference grid."""
    settings: CertaintySettings
    reference: Volume
    structures: list[Structure]

    def table(self) -> Table:
        radii_mm = {"": self.certainty.volume.values.ravel()}
        radii_mm |= {each.name: self.certainty.at(each.points_mm()) for each in self.structures if each.volume_cc}
        known_mm = {name: own[own < MAX_RADIUS_MM] for name, own in radii_mm.items()}
        rows: list[list[Cell]] = [
            [name, *(np.quantile(own, (0.5, 1)).tolist() if len(own) else (None, None))]
            for name, own in known_mm.items()
        ]
        return Table(["structure", "median_radius_mm", "max_radius_mm"], rows)

    def files(self) -> Mapping[str, Writer]:
        return {"radius.nrrd": partial(io.write_certainty, certainty=self.certainty)}

    def page(self) -> Report:
        settings = asdict(self.settings)
        summary = [
            tag("h2", "Radius"),
            radius_picture(self.certainty, self.reference, Framing.on_anatomy(self.reference), self.structures),
        ]
        appendix = [*assumptions(radius_sentences(self.certainty, self.settings)), *settings_table(settings)]
        return Report(
            "certainty",
            "Certainty map",
            {"settings": settings, "containment": self.certainty.containment},
            summary,
            appendix=appendix,
        )
