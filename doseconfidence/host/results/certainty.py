"""A certainty map as a node."""

from dataclasses import dataclass, field

from slicer.i18n import tr as _

from doseconfidence.findings.outcomes import Conclusion, Severity
from doseconfidence.host.results.call import Call, ResultNodes
from doseconfidence.host.scene import Node
from doseconfidence.results.certainty import CertaintyResult, radius_sentences


@dataclass(frozen=True)
class CertaintyNodes(ResultNodes):
    result: CertaintyResult = field(repr=False)
    radius: Node


def certainty(call: Call, result: CertaintyResult) -> CertaintyNodes:
    reference = call.given.reference
    with call.outputs(reference, call.given.transform) as outputs:
        title = _("Certainty map on {reference}").format(reference=reference.GetName())
        summary = " ".join(radius_sentences(result.certainty, result.settings))
        outputs.describe(title, Conclusion(Severity.NEUTRAL, title, summary), summary, reference)
        return CertaintyNodes(outputs.run, result, outputs.radius(result.certainty, result.reference))
