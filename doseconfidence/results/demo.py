"""The whole chain on the phantom."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from doseconfidence import io
from doseconfidence.phantom import PelvicCase
from doseconfidence.report.document import Report, as_section, data_of, tag
from doseconfidence.report.tables import Table
from doseconfidence.results.impact import ImpactResult
from doseconfidence.results.propagation import PropagationResult
from doseconfidence.results.registration import RegistrationResult
from doseconfidence.results.result import Result, Writer


@dataclass(frozen=True, eq=False, repr=False)
class DemoResult(Result):
    case: PelvicCase
    registration: RegistrationResult
    propagation: PropagationResult
    impact: ImpactResult
    tre_before_mm: float
    tre_after_mm: float
    """Their means in the bladder and the rectum."""

    def table(self) -> Table:
        return Table(
            ["mean_tre_before_mm", "mean_tre_after_mm", "verdict"],
            [[self.tre_before_mm, self.tre_after_mm, self.impact.verdict]],
        )

    def parts(self) -> Mapping[str, Result]:
        return {each.provenance.command: each for each in (self.registration, self.propagation, self.impact)}

    def files(self) -> Mapping[str, Writer]:
        return {"phantom": self._write_inputs}

    def _write_inputs(self, folder: Path) -> None:
        case, grid = self.case, self.case.planning_ct.grid
        folder.mkdir()
        io.write_volume(folder / "planning_ct.nrrd", case.planning_ct)
        io.write_volume(folder / "daily_ct.nrrd", case.daily_ct)
        io.write_dose(folder / "dose.nrrd", case.dose)
        io.write_structures(folder / "structures.seg.nrrd", case.structures, grid)
        io.write_structures(folder / "daily_structures.seg.nrrd", case.daily_structures, grid)
        io.write_structures(folder / "edited_rectum.seg.nrrd", [case.edited_rectum], grid)
        io.write_constraints(folder / "constraints.csv", case.constraints)

    @property
    def summary(self) -> str:
        return (
            f"Registration brings the mean TRE in bladder and rectum from {self.tre_before_mm:.1f} to "
            f"{self.tre_after_mm:.1f} mm. The rectum edit is judged {self.impact.verdict}."
        )

    def page(self) -> Report:
        introduction = tag(
            "p",
            "A synthetic prostate patient arrives with a fuller bladder and a wider rectum than at planning. The "
            "planned dose falls on that day's anatomy and is mapped back to the planning CT. Separately, a reviewer "
            f"draws the rectum's front wall up to 5 mm further forward. {self.summary}",
        )
        reports = [each.report() for each in self.parts().values()]
        data: dict[str, object] = {"mean_error_before_mm": self.tre_before_mm, "mean_error_after_mm": self.tre_after_mm}
        data |= {each.job: data_of(each) for each in reports}
        return Report(
            "demo", "DoseConfidence on a pelvic phantom", data, [introduction], list(map(as_section, reports))
        )
