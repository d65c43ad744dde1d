"""One dose's DVHs as nodes."""

from dataclasses import dataclass, field

from slicer.i18n import tr as _

from doseconfidence.host.results.call import Call, ResultNodes
from doseconfidence.host.scene import Node
from doseconfidence.host.scene.plots import curves_chart
from doseconfidence.report.conclusions import evaluation_conclusion
from doseconfidence.report.tables import curves_table, judgements_table
from doseconfidence.results.evaluation import EvaluationResult


@dataclass(frozen=True)
class EvaluationNodes(ResultNodes):
    result: EvaluationResult = field(repr=False)
    metrics: Node
    judged: Node | None
    """A table of the constraints."""
    dvh: Node | None
    chart: Node | None


def evaluate(call: Call, result: EvaluationResult) -> EvaluationNodes:
    dose, curves = call.given.dose, [each for each in result.curves if each.structure.volume_cc]
    with call.outputs(dose, call.given.structures) as outputs:
        title = _("DVH of {dose}").format(dose=dose.GetName())
        remarks = _("{dose} as it lies, with no transform and no uncertainty.").format(dose=dose.GetName())
        remarks = " ".join([remarks, *(each.caution for each in result.cautions)])
        summary = " ".join(each.sentence for each in result.findings)
        outputs.describe(title, evaluation_conclusion(result, remarks), summary or remarks, call.given.ct)
        return EvaluationNodes(
            outputs.run,
            result,
            outputs.table("details", _("metrics"), result.table()),
            outputs.table("table", _("limits"), judgements_table(result)) if result.constraints else None,
            outputs.table("dvh", _("DVH table"), curves_table([(each.structure.name, each) for each in curves]))
            if curves
            else None,
            curves_chart(outputs, curves) if curves else None,
        )
