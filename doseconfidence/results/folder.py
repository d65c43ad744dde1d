"""The DVHs of all doses of a DICOM export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from doseconfidence.findings import Finding
from doseconfidence.report.document import Report, as_section, data_of, tag
from doseconfidence.report.tables import Table
from doseconfidence.results.evaluation import EvaluationResult
from doseconfidence.results.result import Result


@dataclass(frozen=True, eq=False)
class PlanDose:
    evaluation: EvaluationResult
    plan_label: str
    is_label_plain: bool
    """Made only of words that name nobody."""

    def title(self, number: int, identify: bool) -> str:
        stated = self.evaluation.dose.metadata
        parts = [
            f"plan '{self.plan_label}'" if self.plan_label and (identify or self.is_label_plain) else "",
            f"{stated.prescription_gy:g} Gy prescribed" if stated.prescription_gy else "",
            stated.summation if stated.is_partial else "",
            stated.label,
        ]
        return ", ".join(filter(None, [f"Dose {number}", *parts]))


@dataclass(frozen=True, eq=False, repr=False)
class FolderResult(Result):
    doses: list[PlanDose]
    left_out: list[Finding]

    def table(self) -> Table:
        rows = [[n, *row] for n, each in enumerate(self.doses, 1) for row in each.evaluation.table().rows]
        return Table(["dose", "structure", "metric", "value"], rows)

    def parts(self) -> Mapping[str, Result]:
        return {f"dose_{n}": each.evaluation for n, each in enumerate(self.doses, 1)}

    @property
    def summary(self) -> str:
        return "\n".join(each.title(n, identify=True) for n, each in enumerate(self.doses, 1))

    def own_findings(self, in_dicom: bool = False) -> Sequence[Finding]:
        return self.left_out

    def page(self) -> Report:
        return self.report()

    def report(self, identify: bool = False) -> Report:
        reports = [
            replace(each.evaluation.report(identify), title=each.title(n, identify))
            for n, each in enumerate(self.doses, 1)
        ]
        data = {
            "doses": [{"title": each.title} | data_of(each) for each in reports],
            "left_out": list(map(str, self.left_out)),
        }
        body = [*(tag("p", each.sentence, class_="caution") for each in self.left_out), *map(as_section, reports)]
        return Report("report", "Dose-volume report", data, body, findings=self.left_out)
