"""The tests of TG-132 as a table node."""

from slicer.i18n import tr as _

from doseconfidence.host.results.call import Call, TableNodes
from doseconfidence.results.commissioning import CommissioningResult


def commission(call: Call, result: CommissioningResult) -> TableNodes:
    with call.outputs(scan := call.given.fixed) as outputs:
        title = _("Commissioning on {scan}").format(scan=scan.GetName())
        outputs.describe(title, result.conclusion, result.conclusion.remarks, scan)
        return TableNodes(outputs.run, result, outputs.table("details", _("commissioning"), result.table()))
