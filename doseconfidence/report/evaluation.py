"""The report of one dose's DVHs."""

from dataclasses import asdict
from typing import Any

from doseconfidence.dvh import Evaluation, Measurement, StructureMetric
from doseconfidence.report.document import Html, Report, assumptions, badge, number, table, tag
from doseconfidence.report.dvh_chart import Trace, dvh_chart
from doseconfidence.report.pictures import Framing, Wash, slices
from doseconfidence.report.wording import cautions, constraint_data, dvh_assumptions, dvh_data
from doseconfidence.space import Volume


def _measurement_data(found: Measurement) -> dict[str, Any]:
    return {"value": found.value, "note": found.reason, "covered_part": found.covered_value}


def _shown(found: Measurement) -> str:
    is_partial = found.value is None and found.covered_value is not None
    value = found.covered_value if is_partial else found.value
    text = number(value, 3 if value and value < 1 else 2)
    return f"({text})" if is_partial else text


def _metrics(rows: list[list[StructureMetric]]) -> list[Html]:
    notes = []
    for row in rows:
        notes += [
            f"{row[0].structure}: {reason}."
            for reason in dict.fromkeys(each.measurement.reason for each in row)
            if reason
        ]
    if any(
        each.measurement.value is None and each.measurement.covered_value is not None for row in rows for each in row
    ):
        notes.insert(0, "In brackets: the covered part alone.")
    cells = ([row[0].structure, *(_shown(each.measurement) for each in row)] for row in rows)
    return [
        tag("h2", "Metrics"),
        table(["Structure", *(str(each.metric) for each in rows[0])], cells),
        tag("p", " ".join(notes), class_="note"),
    ]


def evaluation_report(result: Evaluation, ct: Volume | None = None) -> Report:
    """`ct` is the pictures' backdrop."""
    dose, structures = result.dose, [each.structure for each in result.curves]
    count = len(result.metrics) // max(len(structures), 1)
    metric_rows = [result.metrics[number * count : (number + 1) * count] for number in range(len(structures))]
    body, wash = cautions(dose.delivery), Wash.of_dose(dose, ct)
    if result.constraints:
        rows = [
            (each, _shown(found.measurement), badge(found.status), found.measurement.reason)
            for each, found in result.constraints
        ]
        body += [tag("h2", "Constraints"), table(("Constraint", "Value", "Status", ""), rows)]
    body += [
        *(_metrics(metric_rows) if result.metrics else ()),
        *dvh_chart(list(map(Trace, result.curves)), "Cumulative."),
        tag("h2", "Dose"),
        slices(wash, Framing.on_dose(dose), wash.scale, outlined=structures),
        *assumptions(dvh_assumptions(result.prescriptions_gy, dose.delivery)),
    ]
    data = {
        "settings": asdict(result.settings),
        **dvh_data(structures, dose.delivery),
        "structures": [
            {
                "name": curve.structure.name,
                "volume_cc": curve.structure.volume_cc,
                "prescription_gy": result.prescriptions_gy[curve.structure],
                "uncovered_share": curve.uncovered_share,
                "metrics": [{"metric": str(each.metric), **_measurement_data(each.measurement)} for each in row],
            }
            for curve, row in zip(result.curves, metric_rows, strict=True)
        ],
        "constraints": [
            {**constraint_data(each), **_measurement_data(found.measurement), "status": found.status}
            for each, found in result.constraints
        ],
    }
    return Report("dvh", "Dose-volume report", data, body)
