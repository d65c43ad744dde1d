"""The tests of TG-132 as a result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from doseconfidence.findings import Conclusion, Finding, Severity
from doseconfidence.registration import commissioning
from doseconfidence.registration.commissioning import Commissioning
from doseconfidence.registration.tolerances import failures_among
from doseconfidence.report import tables
from doseconfidence.report.document import Report, assumptions, banner, settings_table
from doseconfidence.report.tables import Table
from doseconfidence.report.wording import without_folders
from doseconfidence.results.registration import checks_html
from doseconfidence.results.result import Result

_TESTS = (
    f"Translation: by {commissioning.SHIFT_MM} mm along L, P and S.",
    f"With rotation: by {commissioning.TURNED_SHIFT_MM} mm, and {commissioning.TURN_DEG} degrees about those axes.",
    f"Deformation: a B-spline with knots every {commissioning.KNOT_SPACING_MM:g} mm, and a displacement of "
    f"{commissioning.DEFORMATION_RMS_MM:g} mm rms.",
    "Errors are measured in the anatomy that stays in view.",
)
_CAVEAT = "A moved copy is easier than a second scan: check each patient's registration too."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CommissioningResult(Result, Commissioning):
    @property
    def conclusion(self) -> Conclusion:
        if failed := dict.fromkeys(each.subject for each in self.checks if failures_among([each])):
            return Conclusion(Severity.ALARM, f"Failed: {'; '.join(failed).lower()}", _CAVEAT)
        return Conclusion(Severity.FINE, "All three tests passed", _CAVEAT)

    def table(self) -> Table:
        return tables.checks_table(self.checks)

    def tables(self) -> Mapping[str, Table]:
        return {"checks": self.table()}

    @property
    def summary(self) -> str:
        return f"{self.conclusion.headline}."

    def own_findings(self, in_dicom: bool = False) -> Sequence[Finding]:
        return failures_among(self.checks)

    def page(self) -> Report:
        settings = without_folders(self.settings)
        data = {"settings": settings, "passed": not self.own_findings(), "checks": list(map(asdict, self.checks))}
        summary = [banner(self.conclusion), checks_html(self.checks)]
        appendix = [*assumptions(_TESTS), *settings_table(settings)]
        return Report("commission", "Commissioning of the registration", data, summary, appendix=appendix)
