"""A predicted dose as nodes."""

from dataclasses import dataclass, field

from slicer.i18n import tr as _

from doseconfidence.findings.outcomes import Conclusion, Severity
from doseconfidence.host.results.call import Call, ResultNodes
from doseconfidence.host.scene import Node
from doseconfidence.host.scene.overlays import Look
from doseconfidence.results.prediction import PredictionResult


@dataclass(frozen=True)
class PredictionNodes(ResultNodes):
    result: PredictionResult = field(repr=False)
    dose: Node
    error: Node | None


def predict(call: Call, result: PredictionResult) -> PredictionNodes:
    with call.outputs(ct := call.given.ct, call.given.structures) as outputs:
        summary = " ".join([result.reason, *(each.caution for each in result.dose.metadata.cautions)])
        conclusion = Conclusion(Severity.WARNING, _("A predicted dose, not a plan"), summary)
        focus_mm = next(iter(result.targets_gy)).grid.centre_mm
        outputs.describe(_("Prediction on {ct}").format(ct=ct.GetName()), conclusion, summary, ct, focus_mm)
        dose = outputs.dose("predicted", _("predicted dose"), result.dose, float(result.dose.gy.max()))
        error = None
        if result.error_gy:
            look = Look.up_to("spread", float(result.error_gy.values.max()), "Gy")
            error = outputs.volume("error", _("error of the prediction"), result.error_gy, look)
        return PredictionNodes(outputs.run, result, dose, error)
