"""The report of a contour edit."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from doseconfidence.impact import ConstraintChange, Edit, Impact
from doseconfidence.report.document import Html, Report, assumptions, badge, number, settings_table, table, tag
from doseconfidence.report.dvh_chart import Trace, dvh_chart
from doseconfidence.report.pictures import Framing, Wash, central_point_mm, slices
from doseconfidence.report.wording import cautions, constraint_data, dvh_assumptions, dvh_data
from doseconfidence.space import Volume

_MOST_PICTURES = 6


def _change_data(each: ConstraintChange) -> dict[str, Any]:
    before, after = each.before.measurement, each.after.measurement
    return {
        **constraint_data(replace(each.constraint, structure=each.structure)),
        "before": before.value,
        "after": after.value,
        "margin": each.margin,
        "change": each.change,
        "note": each.note,
        "is_target": each.is_target,
        "uncovered_share_before": before.uncovered_share,
        "uncovered_share_after": after.uncovered_share,
    }


def _picture(edit: Edit, wash: Wash) -> Html:
    before_mm, after_mm = edit.before.points_mm(), edit.after.points_mm()
    changed_mm = np.concatenate([after_mm[~edit.before.contains(after_mm)], before_mm[~edit.after.contains(before_mm)]])
    if not len(changed_mm):  # the change is smaller than a sample
        changed_mm = np.concatenate([after_mm, before_mm, [edit.before.grid.centre_mm]])
    framing = Framing(central_point_mm(changed_mm), max(1.5 * float(np.ptp(changed_mm, axis=0).max()), 150))
    outlined = [
        replace(edit.after, name=f"edited ({edit.after.volume_cc:.1f} cc)", colour=(1, 0.2, 1)),
        replace(edit.before, name=f"original ({edit.before.volume_cc:.1f} cc)", colour=(0.85, 0.85, 0.85)),
    ]
    return slices(wash, framing, f"{edit.before.name}, over the dose after the edit: ", wash.scale, outlined=outlined)


def impact_report(result: Impact, ct: Volume | None = None) -> Report:
    """`ct` is the pictures' backdrop."""
    rows = [
        (
            replace(each.constraint, structure=each.structure),
            number(each.before.measurement.value),
            number(each.after.measurement.value),
            number(each.margin),
            badge(each.change),
            each.note,
        )
        for each in result.changes
    ]
    dose = result.dose_after
    wash, structures = Wash.of_dose(dose, ct), [after.structure for _, after in result.curves]
    pictures = [_picture(edit, wash) for edit in result.edits[:_MOST_PICTURES]] or [
        slices(wash, Framing.on_dose(dose), "The dose after the edit: ", wash.scale, outlined=structures)
    ]
    traces = [Trace(after, dashed_percent=before.percent) for before, after in result.curves]
    body = [
        *cautions(dose.delivery),
        tag("p", tag("strong", "Verdict: ", badge(result.verdict)), " ", result.reason),
        tag("p", f"The dose after the edit is {result.dose_source}."),
        table(("Constraint", "Before", "After", "Margin", "Outcome", ""), rows),
        tag(
            "p",
            f"By the contour-edit study's rules: {result.constraint_rule} by the summed score ({result.score:+d}), "
            f"and {result.relative_rule} by a 10% change in an organ's maximum.",
            class_="note",
        ),
        *dvh_chart(traces, "Solid: after the edit. Dashed: before."),
        tag("h2", "Dose"),
        *pictures,
        *assumptions(dvh_assumptions(result.prescriptions_gy, dose.delivery)),
        *settings_table(asdict(result.settings)),
    ]
    data = {
        "verdict": result.verdict,
        "reason": result.reason,
        "score": result.score,
        "study_verdicts": {"constraint": result.constraint_rule, "relative": result.relative_rule},
        "dose_source": result.dose_source.name.lower(),
        "organs": list(map(_change_data, result.changes)),
        "absent": result.absent,
        "edits": [
            {
                "structure": edit.before.name,
                "is_target": edit.is_target,
                "before_cc": edit.before.volume_cc,
                "after_cc": edit.after.volume_cc,
            }
            for edit in result.edits
        ],
        **dvh_data(structures, dose.delivery),
        "settings": asdict(result.settings),
    }
    return Report("impact", "Impact of a contour edit", data, body)
