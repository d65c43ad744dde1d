"""Maps a dose through a transform into probability volumes and DVH bands."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import qt
import slicer
from slicer import (
    vtkMRMLScalarVolumeNode,
    vtkMRMLTableNode,
)
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.parameterNodeWrapper import WithinRange

# Installed, the core lies beside this file. In a checkout it lies one folder up.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "doseconfidence").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from doseconfidence.errors import InputError
from doseconfidence.host.panels.background import problem_text
from doseconfidence.host.panels.columns import (
    Column,
    Record,
    View,
    constraint_column,
    interval_of,
    number_column,
    outcome_column,
    probability_column,
    text_column,
    value_of,
)
from doseconfidence.host.panels.inputs import ConstraintsEditor, SegmentChoice
from doseconfidence.host.panels.logic import Logic, logic_call, offer
from doseconfidence.host.panels.module import Module
from doseconfidence.host.panels.panel import Panel
from doseconfidence.host.panels.parameters import arguments_of, names_present, parameters_of
from doseconfidence.host.panels.self_test import SelfTest
from doseconfidence.host.panels.uncertainty_form import add_course, connect_tables, radius_arguments
from doseconfidence.host.scene import Node, marks, suggestions
from doseconfidence.host.scene.file_writer import VolumeWriter
from doseconfidence.host.scene.nodes import named_in
from doseconfidence.host.scene.runs import Run
from doseconfidence.jobs.accumulate import AccumulateJob
from doseconfidence.jobs.adaptive import AdaptiveJob
from doseconfidence.jobs.certainty import CertaintyJob
from doseconfidence.jobs.demo import DemoJob
from doseconfidence.jobs.evaluate import EvaluateJob
from doseconfidence.jobs.evaluate_folder import EvaluateFolderJob
from doseconfidence.jobs.inputs import FileName
from doseconfidence.jobs.job import Job
from doseconfidence.jobs.propagate import PropagateJob
from doseconfidence.jobs.reirradiation import ReirradiationJob
from doseconfidence.settings import PropagationSettings
from doseconfidence.settings.limits import MAX_RADIUS_MM


class DoseUncertainty(Module):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        self.describe(
            _("Dose Uncertainty"),
            translate("qSlicerAbstractCoreModule", "Radiotherapy"),
            _(
                "Maps a dose onto a reference scan, allowing that the transform may be off by up to a radius. It gives "
                "each voxel's mean, bounds and probability of reaching a dose, DVH bands, and for each constraint an "
                "interval and the probability that it is violated. It also sums fractions or courses. Beyond its grid "
                "a dose counts as unknown, never as zero. To try it, load PelvicPhantom in Sample Data."
            ),
            _("After Heldmann et al. (2026)."),
        )


class DoseUncertaintyFileWriter(VolumeWriter):
    """Slicer finds it by this name."""


@parameters_of(
    *(PropagateJob, AccumulateJob, CertaintyJob, EvaluateJob),
    by_hand=["structure_radii_mm", "structure_alpha_beta_gy", "ct"],
    outliving_scene=["radius_mm"],
)
class DoseUncertaintyParameters:
    radius_mm: Annotated[float, WithinRange(0, MAX_RADIUS_MM)] = 3.0
    radius_map: vtkMRMLScalarVolumeNode
    structure_values: vtkMRMLTableNode
    weight: str = ""


class DoseUncertaintyLogic(Logic):
    parameters_type = DoseUncertaintyParameters

    propagate = logic_call(PropagateJob)
    accumulate = logic_call(AccumulateJob)
    reirradiation = logic_call(ReirradiationJob)
    adaptive = logic_call(AdaptiveJob)
    certainty = logic_call(CertaintyJob)
    evaluate = logic_call(EvaluateJob)
    evaluate_folder = logic_call(EvaluateFolderJob)
    demo = logic_call(DemoJob)

    def load_registration(self, file: FileName, reference: Node | None = None, dose: Node | None = None) -> Node:
        """A transform node from a DICOM REG, which leads from `reference` to `dose`."""
        self.install_dependencies()
        from doseconfidence.host.scene.registrations import registration_node

        return registration_node(slicer.mrmlScene, file, reference, dose)

    def add_to_sum(self) -> None:
        """What the button of that name does."""
        add_course(self.getParameterNode())

    def main_job(self, parameters: Any) -> type[Job[Any]]:
        return AccumulateJob if parameters.courses else PropagateJob

    def arguments_by_hand(self, job: type[Job[Any]], parameters: Any) -> Mapping[str, Any]:
        return {} if job is EvaluateJob else radius_arguments(parameters, is_sum=job is AccumulateJob)

    def further_inputs(self, parameters: Any) -> list[Node]:
        return [parameters.structure_values, *(named_in(parameters.courses) if parameters.courses else [])]

    def suggest_inputs(self, parameters: Any) -> None:
        scene = slicer.mrmlScene
        newest = suggestions.registration(scene)
        offer(parameters, "dose", suggestions.dose(scene))
        offer(
            parameters, "reference", (newest and newest.GetNodeReference(marks.FIXED_ROLE)) or suggestions.scan(scene)
        )
        if parameters.reference:
            offer(parameters, "transform", suggestions.registration(scene, parameters.reference, parameters.dose))
        offer(parameters, "radius_map", suggestions.radius(scene, parameters.transform))
        offer(parameters, "structures", suggestions.structures(scene, parameters.reference))
        if parameters.structures:
            offer(parameters, "constraints", suggestions.constraints(scene))

    def why_no_preview(self, parameters: Any) -> str:
        if parameters.reference is None:
            return _("Select the reference scan.")
        if (parameters.fixed_landmarks is None) != (parameters.moving_landmarks is None):
            return _("Select both lists of landmarks, or neither.")
        try:
            # Not the table of structures, which changes without a word to the panel.
            arguments = arguments_of(PropagateJob, parameters)
            PropagationSettings(
                **{each.name: arguments[each.name] for each in fields(PropagationSettings) if each.name in arguments}
            )
        except InputError as error:
            return _("Change a setting: {problem}.").format(problem=error)
        return ""

    def why_not_ready(self, parameters: Any) -> str:
        if parameters.dose is None and parameters.courses is None:
            return _("Select the dose.")
        if parameters.reference and parameters.constraints and parameters.structures is None:
            return _("Select the structures that the constraints name.")
        if parameters.courses and parameters.fixed_landmarks:
            return _("Landmarks fit one transform, not a sum: preview its map, and add that as the radius map.")
        needs_moving = parameters.boundary_mismatch or names_present(parameters, "confined")
        if needs_moving and not (parameters.courses or parameters.moving_structures):
            return _("Select the moving structures.")
        return self.why_no_preview(parameters)


def _nominal(record: Record) -> str:
    nominal = value_of(record, "nominal")
    return f"{nominal} ({interval_of(record)})" if record.get("lower") else nominal


class DoseUncertaintyWidget(Panel):
    logic_type = DoseUncertaintyLogic
    logic: DoseUncertaintyLogic

    def views(self, run: Run) -> Sequence[View | None]:
        constraint, outcome = constraint_column(), outcome_column("status")
        notes = View("table", [constraint, text_column(_("Note"), "note")], "note")
        if run.job != EvaluateJob.command:
            nominal = Column(_("Nominal"), _nominal, "nominal")
            return View("table", [constraint, nominal, probability_column(), outcome]), notes
        value = number_column(_("Value"), "value")
        metrics = View("details", [text_column(_("Structure"), "structure"), text_column(_("Metric"), "metric"), value])
        return (View("table", [constraint, value, outcome]), notes, metrics) if run.output("table") else [metrics]

    def controls(self) -> list[Any]:
        self.ui.loadRegistrationButton.connect("clicked()", self._on_load_registration)
        self.ui.previewButton.connect("clicked()", lambda: self.start_job(CertaintyJob))
        self.ui.dvhButton.connect("clicked()", lambda: self.start_job(EvaluateJob))
        return [
            ConstraintsEditor(self.ui, self.logic, self.report_problem).show,
            SegmentChoice(self.ui.plottedSelector, self.logic, "plotted").show,
            SegmentChoice(self.ui.confinedSelector, self.logic, "confined").show,
            connect_tables(self.ui, self.logic),
            self._show_buttons,
        ]

    def _on_load_registration(self) -> None:
        parameters = self.logic.getParameterNode()
        if file := qt.QFileDialog.getOpenFileName(self.parent, _("Load a DICOM registration")):
            try:
                parameters.transform = self.logic.load_registration(file, parameters.reference, parameters.dose)
            except Exception as error:
                self.report_problem(problem_text(error))
            else:
                note = parameters.transform.GetDescription()
                self.tell(note and _("Check the transform: {note}.").format(note=note))

    def _show_buttons(self, parameters: Any) -> None:
        self.ui.dvhButton.enabled = bool(parameters.dose and parameters.structures) and not self.is_busy
        reason = self.logic.why_no_preview(parameters)
        self.ui.previewButton.enabled = not (reason or self.is_busy)
        self.ui.previewButton.toolTip = reason or _("Show the radius in the slice views, without mapping any dose.")


class DoseUncertaintyTest(SelfTest):
    def test_the_phantoms_prostate_keeps_its_dose_and_the_rectum_is_uncertain(self) -> None:
        _, nodes = self.applied(thresholds="70")
        prostate, rectum, *_ = (each.interval for each in nodes.result.constraints)
        self.assertTrue(74 < prostate.lower <= prostate.upper < 82)
        self.assertGreater(rectum.upper - rectum.lower, 2)
        probability = slicer.util.arrayFromVolume(nodes.probabilities[70])
        self.assertEqual((probability.min(), probability.max()), (0, 1))
