"""Contour impact, its map and a predicted dose, from nodes to nodes."""

from dataclasses import dataclass, field, replace

import numpy as np
from slicer.i18n import tr as _

from doseconfidence.impact import Impact, ImpactMap, Prediction
from doseconfidence.impact.leeway import FARTHEST_MM, LEAST_SHOWN_MM
from doseconfidence.io.bounds import intervals_in
from doseconfidence.outcomes import Conclusion, Severity
from doseconfidence.report.conclusions import impact_conclusion, leeway_conclusion
from doseconfidence.report.leeway import leeway_summary
from doseconfidence.report.pictures import central_point_mm
from doseconfidence.report.tables import changes_table, patches_table, pieces_table
from doseconfidence.report.wording import caution_sentences, impact_sentences
from doseconfidence.scene import Node
from doseconfidence.scene.freshness import stamps_of
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.jobs.export import ResultNodes
from doseconfidence.scene.nodes import records_of
from doseconfidence.scene.outputs import Outputs
from doseconfidence.scene.overlays import Look
from doseconfidence.scene.plots import change_chart
from doseconfidence.scene.runs import Run
from doseconfidence.scene.segments import placed_edits, placed_structures
from doseconfidence.scene.surfaces import coloured_surface
from doseconfidence.scene.tables import Constraints, constraints_of
from doseconfidence.scene.volumes import placed_backdrop, placed_dose, placed_volume
from doseconfidence.settings import ImpactSettings, PredictionSettings
from doseconfidence.worker.impact import ImpactMapTask, ImpactTask, Patient, PredictionTask

_ADDED, _REMOVED = (1.0, 0.85, 0.0), (0.0, 0.85, 1.0)


@dataclass(frozen=True)
class ImpactNodes(ResultNodes):
    result: Impact = field(repr=False)
    changes: Node
    """A table, with the verdict and its reason as attributes."""
    dose_after: Node
    dose_change: Node | None
    """The re-plan or the estimate, less the plan."""
    ranking: Node | None
    """A table of the connected edits."""
    tissue: Node | None
    """A segmentation of what each of those adds and removes."""
    chart: Node | None
    overwritten: Node | None
    """A segmentation of the tissue that was painted over, for which the verdict is withheld."""


@dataclass(frozen=True)
class ImpactMapNodes(ResultNodes):
    result: ImpactMap = field(repr=False)
    leeway: Node
    surface: Node
    places: Node


@dataclass(frozen=True)
class PredictionNodes(ResultNodes):
    result: Prediction = field(repr=False)
    dose: Node
    error: Node | None


def _patient(
    dose: Node, structures: Node, constraints: Constraints, ct: Node | None, settings: ImpactSettings
) -> Patient:
    placed, bounds = placed_dose(dose, "dose"), None
    for run in Run.all_of(dose.GetScene()):
        lower, upper, table = map(run.output, ("lower", "upper", "table"))
        if lower and upper and dose in (run.output("nominal"), run.output("mean")):
            both = (replace(placed_dose(each, "bound"), placement=placed.placement) for each in (lower, upper))
            bounds = next(both), next(both), intervals_in(records_of(table) if table else [])
    backdrop = placed_backdrop(ct, "CT") if ct is not None else None
    return Patient(
        placed, placed_structures(structures, "structures"), constraints_of(constraints), backdrop, bounds, settings
    )


def _summary(result: Impact) -> str:
    edits = ", ".join(
        _("{name} ({before:.1f} to {after:.1f} cc)").format(
            name=edit.before.name, before=edit.before.volume_cc, after=edit.after.volume_cc
        )
        for edit in result.edits
    )
    summary = _("{reason} Edited: {edits}.").format(reason=result.reason, edits=edits or _("no segment differs"))
    return " ".join([summary, *impact_sentences(result), *caution_sentences(result.planned_delivery)])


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
        patient := _patient(dose, structures, constraints, ct, settings),
        placed_edits(edited, structures, patient.structures) if edited is not None else None,
        placed_dose(replanned_dose, "re-planned dose") if replanned_dose is not None else None,
    )
    read = stamps_of([dose, structures, constraints, edited, replanned_dose, ct])
    result, dose_change = yield task
    with Outputs("impact", [dose, structures], read, update) as outputs:
        focus_mm = result.pieces[0].piece.centre_mm if result.pieces else None
        if result.overwritten:
            focus_mm = central_point_mm(result.overwritten[0].tissue.points_mm())
        title, conclusion = _("Contour impact on {dose}").format(dose=dose.GetName()), impact_conclusion(result)
        remarks = _("{remarks} Planned dose: “{dose}”.").format(remarks=conclusion.remarks, dose=dose.GetName()).strip()
        outputs.describe(title, replace(conclusion, remarks=remarks), _summary(result), ct, focus_mm)
        changes = outputs.table("table", _("edit impact"), changes_table(result))
        outputs.later(changes.SetAttribute, "DoseConfidence.Verdict", str(result.verdict))
        outputs.later(changes.SetAttribute, "DoseConfidence.Reason", result.reason)
        after = outputs.dose("after", _("after the edit"), result.dose_after, float(result.dose_after.gy.max()))
        change = ranking = tissue = chart = overwritten = None
        if not result.has_dose_after:
            outputs.hide(after)
        elif curves := [pair for pair in result.curves if pair[1].structure.volume_cc]:
            chart = change_chart(outputs, curves)
        if result.overwritten:
            lost = [replace(each.tissue, colour=_REMOVED) for each in result.overwritten]
            overwritten = outputs.segmentation("overwritten", _("overwritten tissue"), lost)
        if dose_change:
            change_gy, known = dose_change
            coverage = known and outputs.coverage("known", _("change, coverage"), known)
            look = Look.up_to("change", float(np.abs(change_gy.values).max()), "Gy")
            change = outputs.volume("change", _("change"), change_gy, look, coverage)
            outputs.show_first(change)
        if result.pieces:
            ranking = outputs.table("details", _("ranked edits"), pieces_table(result))
            parts = [
                replace(part, name=f"{rank}: {part.name}", colour=colour)
                for rank, each in enumerate(result.pieces, 1)
                for part, colour in ((each.piece.added, _ADDED), (each.piece.removed, _REMOVED))
                if part.volume_cc
            ]
            tissue = outputs.segmentation("tissue", _("added and removed tissue"), parts)
        return ImpactNodes(outputs.run, task, result, changes, after, change, ranking, tissue, chart, overwritten)


def impact_map_job(
    dose: Node,
    structures: Node,
    constraints: Constraints,
    ct: Node | None,
    target: str | None,
    settings: ImpactSettings,
    update: bool,
) -> Job[ImpactMapNodes]:
    task = ImpactMapTask(_patient(dose, structures, constraints, ct, settings), target)
    read = stamps_of([dose, structures, constraints, ct])
    result: ImpactMap = yield task
    with Outputs("impact-map", [dose, structures], read, update) as outputs:
        summary = " ".join([leeway_summary(result), *caution_sentences(result.dose.delivery)])
        title = _("Impact map of {name}").format(name=result.target.name)
        outputs.describe(title, leeway_conclusion(result), summary, ct, result.patches[0].centre_mm)
        look = Look("leeway", 0, FARTHEST_MM, "mm", is_blocky=True)
        surface = outputs.node("vtkMRMLModelNode", "surface", _("impact map"))
        mesh = coloured_surface(
            result.shares, lambda points_mm: result.leeway_mm(points_mm).clip(min=LEAST_SHOWN_MM), "Leeway"
        )
        outputs.later(surface.SetAndObservePolyData, mesh)
        outputs.later(look.apply_to_model, surface, "Leeway")
        leeway = outputs.volume("leeway", _("leeway"), result.volume, look)
        return ImpactMapNodes(
            outputs.run, task, result, leeway, surface, outputs.table("details", _("places"), patches_table(result))
        )


def prediction_job(
    ct: Node, structures: Node, mask: Node | None, settings: PredictionSettings, update: bool
) -> Job[PredictionNodes]:
    region = mask and placed_structures(mask, "mask")
    task = PredictionTask(placed_volume(ct, "CT"), placed_structures(structures, "structures"), region, settings)
    read = stamps_of([ct, structures, mask])
    result: Prediction = yield task
    with Outputs("predict", [ct, structures], read, update) as outputs:
        summary = " ".join([result.reason, *caution_sentences(result.dose.delivery)])
        conclusion = Conclusion(Severity.WARNING, _("A predicted dose, not a plan"), summary)
        focus_mm = next(iter(result.targets_gy)).grid.centre_mm
        outputs.describe(_("Prediction on {ct}").format(ct=ct.GetName()), conclusion, summary, ct, focus_mm)
        dose = outputs.dose("predicted", _("predicted dose"), result.dose, float(result.dose.gy.max()))
        error = None
        if result.error_gy:
            look = Look.up_to("spread", float(result.error_gy.values.max()), "Gy")
            error = outputs.volume("error", _("error of the prediction"), result.error_gy, look)
        return PredictionNodes(outputs.run, task, result, dose, error)
