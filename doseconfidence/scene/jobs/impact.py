"""Contour impact, from nodes to nodes."""

from dataclasses import dataclass, field

import numpy as np
from slicer.i18n import tr as _

from doseconfidence.impact import Impact
from doseconfidence.report.tables import changes_table
from doseconfidence.report.wording import caution_sentences
from doseconfidence.scene import Node
from doseconfidence.scene.freshness import stamps_of
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.jobs.export import ResultNodes
from doseconfidence.scene.outputs import Outputs
from doseconfidence.scene.overlays import Look
from doseconfidence.scene.segments import placed_structures
from doseconfidence.scene.tables import Constraints, constraints_of
from doseconfidence.scene.volumes import placed_backdrop, placed_dose
from doseconfidence.settings import ImpactSettings
from doseconfidence.worker.tasks import ImpactTask


@dataclass(frozen=True)
class ImpactNodes(ResultNodes):
    result: Impact = field(repr=False)
    changes: Node
    """A table, with the verdict and its reason as attributes."""
    dose_after: Node
    dose_change: Node | None
    """The re-plan less the plan."""


def _summary(result: Impact) -> str:
    edits = ", ".join(
        _("{name} ({before:.1f} to {after:.1f} cc)").format(
            name=edit.before.name, before=edit.before.volume_cc, after=edit.after.volume_cc
        )
        for edit in result.edits
    )
    summary = _("{reason} Edited: {edits}. The dose after the edit is {source}.").format(
        reason=result.reason, edits=edits or _("no segment differs"), source=result.dose_source
    )
    return " ".join([summary, *caution_sentences(result.dose_after.delivery)])


def impact_job(
    dose: Node,
    structures: Node,
    constraints: Constraints,
    edited: Node | None,
    replanned_dose: Node | None,
    ct: Node | None,
    settings: ImpactSettings,
    update: bool,
) -> Job[ImpactNodes]:
    task = ImpactTask(
        placed_dose(dose, "dose"),
        placed_structures(structures, "structures"),
        placed_structures(edited, "edited structures") if edited is not None else None,
        constraints_of(constraints),
        placed_dose(replanned_dose, "re-planned dose") if replanned_dose is not None else None,
        placed_backdrop(ct, "CT") if ct is not None else None,
        settings,
    )
    read = stamps_of([dose, structures, constraints, edited, replanned_dose, ct])
    result, change_gy, change_coverage = yield task
    with Outputs("impact", [dose, structures], read, update) as outputs:
        focus_mm = result.edits[0].before.grid.centre_mm if result.edits else None
        outputs.describe(_("Contour impact on {dose}").format(dose=dose.GetName()), _summary(result), ct, focus_mm)
        changes = outputs.table("table", _("edit impact"), changes_table(result))
        outputs.later(changes.SetAttribute, "DoseConfidence.Verdict", str(result.verdict))
        outputs.later(changes.SetAttribute, "DoseConfidence.Reason", result.reason)
        after = outputs.dose("after", _("after the edit"), result.dose_after, float(result.dose_after.gy.max()))
        change = None
        if change_gy:
            coverage = change_coverage and outputs.coverage("known", _("change, coverage"), change_coverage)
            most_gy = float(np.abs(change_gy.values).max()) or 1
            look = Look("change", -most_gy, most_gy, _("Dose change (Gy)"))
            change = outputs.volume("change", _("change"), change_gy, look, coverage)
            outputs.show_first(change)
        return ImpactNodes(outputs.run, task, result, changes, after, change)
