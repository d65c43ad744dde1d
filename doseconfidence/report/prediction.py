"""The report of a predicted dose."""

from doseconfidence.impact import Prediction
from doseconfidence.impact.prediction.anatomy import ERROR_CONTAINMENT
from doseconfidence.report.document import Report, settings_table, table, tag
from doseconfidence.report.pictures import SPREAD_COLOURS, Framing, Wash, slices
from doseconfidence.report.wording import cautions, without_folders
from doseconfidence.space import Volume


def prediction_report(result: Prediction, ct: Volume) -> Report:
    wash, settings = Wash.of_dose(result.dose, ct), without_folders(result.settings)
    targets_gy = {each.name: gy for each, gy in result.targets_gy.items()}
    framing, targets = Framing.on_dose(result.dose), list(result.targets_gy)
    body = [
        *cautions(result.dose.delivery),
        tag("p", result.reason),
        table(("Target", "Prescription (Gy)"), [(name, f"{gy:g}") for name, gy in targets_gy.items()]),
        slices(wash, framing, "The predicted dose: ", wash.scale, outlined=targets),
    ]
    if result.error_gy:
        error = Wash(wash.backdrop, result.error_gy, float(result.error_gy.values.max()), "Gy", SPREAD_COLOURS)
        caption = f"The half-width of its {ERROR_CONTAINMENT:.0%} interval, for plans like those that it learnt from: "
        body.append(slices(error, framing, caption, error.scale, outlined=targets))
    body += settings_table(settings)
    data = {"method": result.method, "reason": result.reason, "targets_gy": targets_gy, "settings": settings}
    return Report("predict", "Predicted dose", data, body)
