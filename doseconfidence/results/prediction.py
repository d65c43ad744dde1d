"""A predicted dose as a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from doseconfidence import io
from doseconfidence.dvh import Dvh, Metric
from doseconfidence.findings import Finding
from doseconfidence.impact import Prediction
from doseconfidence.impact.prediction.anatomy import ERROR_CONTAINMENT
from doseconfidence.io.tables import Cell
from doseconfidence.report.document import Report, settings_table, table, tag
from doseconfidence.report.pictures import SPREAD_COLOURS, Framing, Wash, slices
from doseconfidence.report.tables import Table
from doseconfidence.report.wording import cautions, without_folders
from doseconfidence.results.result import Result, Writer
from doseconfidence.space import Volume

_MEAN = Metric.parse("Mean[Gy]")


def _page(result: Prediction, ct: Volume) -> Report:
    wash, settings = Wash.of_dose(result.dose, ct), without_folders(result.settings)
    targets_gy = {each.name: gy for each, gy in result.targets_gy.items()}
    framing, targets = Framing.on_dose(result.dose), list(result.targets_gy)
    summary = [
        *cautions(result.dose.metadata.cautions),
        tag("p", result.reason),
        table(("Target", "Prescription (Gy)"), [(name, f"{gy:g}") for name, gy in targets_gy.items()]),
        slices(wash, framing, "The predicted dose: ", wash.scale, outlined=targets),
    ]
    if result.error_gy:
        error = Wash(wash.backdrop, result.error_gy, float(result.error_gy.values.max()), "Gy", SPREAD_COLOURS)
        caption = f"The half-width of its {ERROR_CONTAINMENT:.0%} interval, for plans like those that it learnt from: "
        summary.append(slices(error, framing, caption, error.scale, outlined=targets))
    data = {"method": result.method, "reason": result.reason, "targets_gy": targets_gy, "settings": settings}
    return Report("predict", "Predicted dose", data, summary, appendix=settings_table(settings))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredictionResult(Result, Prediction):
    ct: Volume

    def table(self) -> Table:
        rows: list[list[Cell]] = [
            [each.name, gy, _MEAN.measure(Dvh.of(self.dose, each)).value, self.method]
            for each, gy in self.targets_gy.items()
        ]
        return Table(["target", "prescription_gy", "mean_gy", "method"], rows)

    def files(self) -> Mapping[str, Writer]:
        error = (
            {"error.nrrd": partial(io.write_volume, volume=self.error_gy, quantity="error")} if self.error_gy else {}
        )
        return {"dose.nrrd": partial(io.write_dose, dose=self.dose), **error}

    @property
    def summary(self) -> str:
        return self.reason

    def own_findings(self, in_dicom: bool = False) -> Sequence[Finding]:
        return self.dose.metadata.cautions

    def page(self) -> Report:
        return _page(self, self.ct)
