"""The report of a predicted dose."""

from doseconfidence.impact import Prediction
from doseconfidence.report.document import Report, settings_table, table, tag
from doseconfidence.report.pictures import Framing, Wash, slices
from doseconfidence.report.wording import cautions, without_folders
from doseconfidence.space import Volume


def prediction_report(result: Prediction, ct: Volume) -> Report:
    wash, settings = Wash.of_dose(result.dose, ct), without_folders(result.settings)
    targets_gy = {each.name: gy for each, gy in result.targets_gy.items()}
    body = [
        *cautions(result.dose.delivery),
        tag("p", result.reason),
        table(("Target", "Prescription (Gy)"), [(name, f"{gy:g}") for name, gy in targets_gy.items()]),
        slices(
            wash, Framing.on_dose(result.dose), "The predicted dose: ", wash.scale, outlined=list(result.targets_gy)
        ),
        *settings_table(settings),
    ]
    data = {"method": result.method, "reason": result.reason, "targets_gy": targets_gy, "settings": settings}
    return Report("predict", "Predicted dose", data, body)
