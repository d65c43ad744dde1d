"""An impact map as nodes."""

from dataclasses import dataclass, field

from slicer.i18n import tr as _

from doseconfidence.host.results.call import Call, ResultNodes
from doseconfidence.host.scene import Node
from doseconfidence.host.scene.overlays import Look
from doseconfidence.host.scene.surfaces import coloured_surface
from doseconfidence.impact.expansion import FARTHEST_MM, LEAST_SHOWN_MM
from doseconfidence.report.conclusions import expansion_conclusion
from doseconfidence.report.tables import patches_table
from doseconfidence.results.expansion import ImpactMapResult


@dataclass(frozen=True)
class ImpactMapNodes(ResultNodes):
    result: ImpactMapResult = field(repr=False)
    leeway: Node
    surface: Node
    places: Node


def impact_map(call: Call, result: ImpactMapResult) -> ImpactMapNodes:
    with call.outputs(call.given.dose, call.given.structures) as outputs:
        summary = " ".join([result.summary, *(each.caution for each in result.dose.metadata.cautions)])
        title = _("Impact map of {name}").format(name=result.target.name)
        outputs.describe(title, expansion_conclusion(result), summary, call.given.ct, result.patches[0].centre_mm)
        look = Look("leeway", 0, FARTHEST_MM, "mm", is_blocky=True)
        surface = outputs.node("vtkMRMLModelNode", "surface", _("impact map"))
        mesh = coloured_surface(
            result.partial_volumes,
            lambda points_mm: result.expansion_mm(points_mm).clip(min=LEAST_SHOWN_MM),
            "Expansion",
        )
        outputs.later(surface.SetAndObservePolyData, mesh)
        outputs.later(look.apply_to_model, surface, "Expansion")
        volume = outputs.volume("leeway", _("allowed expansion"), result.volume, look)
        return ImpactMapNodes(
            outputs.run, result, volume, surface, outputs.table("details", _("places"), patches_table(result))
        )
