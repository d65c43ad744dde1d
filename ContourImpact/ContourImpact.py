"""Tells whether a contour edit crosses an organ's dose limit."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import slicer
from slicer import vtkMRMLScalarVolumeNode, vtkMRMLSegmentationNode, vtkMRMLTableNode
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.parameterNodeWrapper import Choice, WithinRange, parameterNodeWrapper

# Installed, the core lies beside this file. In a checkout it lies one folder up.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "doseconfidence").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from doseconfidence.errors import InputError
from doseconfidence.panels.editing import allow_overlap, open_editor
from doseconfidence.panels.inputs import ConstraintsEditor, SegmentChoice, names_present
from doseconfidence.panels.live import LiveMode
from doseconfidence.panels.logic import Logic, dvh_settings_of, offer
from doseconfidence.panels.module import Module
from doseconfidence.panels.panel import Panel
from doseconfidence.panels.self_test import SelfTest
from doseconfidence.progress import Progress, silent
from doseconfidence.scene import Node, suggestions
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.nodes import is_editable_copy, names_by_id
from doseconfidence.settings import (
    END_CAPS,
    MAX_DOSE_GY,
    MAX_FRACTIONS,
    PREDICTION_METHODS,
    ImpactSettings,
    PredictionSettings,
    named_number,
)

if TYPE_CHECKING:
    from doseconfidence.scene.jobs.impact import ImpactMapNodes, ImpactNodes, PredictionNodes
    from doseconfidence.scene.tables import Constraints


class ContourImpact(Module):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        self.describe(
            _("Contour Impact"),
            translate("qSlicerAbstractCoreModule", "Radiotherapy"),
            _(
                "Tells whether a contour edit crosses a dose limit. Click Edit contours to paint in a copy of the "
                "structures, or select an edit that you have. An organ edit is judged on the same dose, and a "
                "target edit on a re-plan or an estimate of it. To try it, load PelvicPhantom in Sample Data."
            ),
            _("After Willmann et al. (2025)."),
        )


@parameterNodeWrapper
class ContourImpactParameters:
    dose: vtkMRMLScalarVolumeNode
    structures: vtkMRMLSegmentationNode
    edited: vtkMRMLSegmentationNode
    constraints: vtkMRMLTableNode
    replanned_dose: vtkMRMLScalarVolumeNode
    ct: vtkMRMLScalarVolumeNode
    targets: list[str]
    method: Annotated[str, Choice(PREDICTION_METHODS)] = PredictionSettings.method
    target_doses: str = ""
    mask: vtkMRMLSegmentationNode
    weights: str = ""
    prescription_gy: Annotated[float, WithinRange(0, MAX_DOSE_GY)] = 0.0
    fractions: Annotated[int, WithinRange(0, MAX_FRACTIONS)] = 0
    end_caps: Annotated[str, Choice(END_CAPS)] = ImpactSettings.end_caps
    accepts_overwriting: bool = ImpactSettings.accepts_overwriting


def _jobs() -> Any:
    from doseconfidence.scene.jobs import impact

    return impact


def _editing() -> Any:
    from doseconfidence.scene.jobs import editing

    return editing


def _settings_of(parameters: Any, ranks_pieces: bool = True) -> ImpactSettings:
    chosen = names_present(parameters, "targets"), (), ranks_pieces, parameters.accepts_overwriting
    return ImpactSettings(*chosen, **dvh_settings_of(parameters))


class ContourImpactLogic(Logic):
    parameters_type = ContourImpactParameters
    method_settings = ("end_caps", "method", "weights")

    def assess(
        self,
        dose: Node,
        structures: Node,
        constraints: "Constraints",
        edited: Node | None = None,
        replanned_dose: Node | None = None,
        *,
        ct: Node | None = None,
        update: bool = False,
        progress: Progress = silent,
        **settings: Any,
    ) -> "ImpactNodes":
        """Judge the segments of `edited` against their namesakes. `settings` are those of `ImpactSettings`."""
        inputs = dose, structures, constraints, edited, replanned_dose, ct
        return self._run(lambda: _jobs().impact_job(*inputs, ImpactSettings(**settings), update), progress)

    def impact_map(
        self,
        dose: Node,
        structures: Node,
        constraints: "Constraints",
        target: str | None = None,
        *,
        ct: Node | None = None,
        update: bool = False,
        progress: Progress = silent,
        **settings: Any,
    ) -> "ImpactMapNodes":
        """How far the named target, or the one with the highest dose, can be pushed before a limit is crossed."""
        inputs = dose, structures, constraints, ct, target
        return self._run(lambda: _jobs().impact_map_job(*inputs, ImpactSettings(**settings), update), progress)

    def predict(
        self,
        ct: Node,
        structures: Node,
        mask: Node | None = None,
        *,
        update: bool = False,
        progress: Progress = silent,
        **settings: Any,
    ) -> "PredictionNodes":
        """A dose for a patient without a plan. `settings` are those of `PredictionSettings`."""
        chosen = PredictionSettings(**settings)
        return self._run(
            lambda: _jobs().prediction_job(ct, structures, mask, chosen, update), progress, chosen.method != "beams"
        )

    def edit_contours(self) -> Node:
        """What the button of that name does. Returns the copy, which is now the panel's edited structures."""
        parameters = self.getParameterNode()
        if reason := self.why_no_editing(parameters):
            raise InputError(reason)
        if not is_editable_copy(parameters.edited, parameters.structures):
            parameters.edited = self._run(lambda: self.copy_job(parameters), silent)
        open_editor(parameters.edited, parameters.ct or parameters.dose)
        return parameters.edited

    def restore_overwritten(self) -> None:
        """Give the panel's edited structures back the tissue for which its last verdict was withheld."""
        parameters = self.getParameterNode()
        _editing().restore_overwritten(self.last_run(parameters), parameters.edited)
        allow_overlap(slicer.mrmlScene)

    def copy_job(self, parameters: Any) -> "Job[Node]":
        edited = None if parameters.edited is parameters.structures else parameters.edited
        return _editing().copy_job(parameters.structures, edited, parameters.ct or parameters.dose)

    def job(self, parameters: Any, ranks_pieces: bool = True) -> "Job[ImpactNodes]":
        inputs = map(parameters.getValue, ("dose", "structures", "constraints", "edited", "replanned_dose", "ct"))
        return _jobs().impact_job(*inputs, _settings_of(parameters, ranks_pieces), True)

    def map_job(self, parameters: Any, target: str | None) -> "Job[ImpactMapNodes]":
        inputs = map(parameters.getValue, ("dose", "structures", "constraints", "ct"))
        return _jobs().impact_map_job(*inputs, target, _settings_of(parameters), True)

    def prediction_job(self, parameters: Any) -> "Job[PredictionNodes]":
        doses_gy = tuple(named_number(each) for each in parameters.target_doses.split(";") if each.strip())
        chosen = parameters.method, doses_gy, parameters.weights or None
        settings = PredictionSettings(*chosen, **dvh_settings_of(parameters))
        return _jobs().prediction_job(parameters.ct, parameters.structures, parameters.mask, settings, True)

    def adopt(self, nodes: Any, parameters: Any) -> bool:
        if is_prediction := nodes.run.job == "predict":
            parameters.dose = nodes.dose
        return is_prediction

    def suggest_inputs(self, parameters: Any) -> None:
        scene = slicer.mrmlScene
        mapped_dose, its_reference = suggestions.mapped_dose(scene)
        offer(parameters, "dose", mapped_dose or suggestions.dose(scene))
        offer(parameters, "ct", its_reference or suggestions.scan(scene))
        offer(parameters, "structures", suggestions.structures(scene, parameters.ct))
        offer(parameters, "edited", suggestions.edited_structures(scene, parameters.structures))
        offer(parameters, "constraints", suggestions.constraints(scene))

    def why_no_editing(self, parameters: Any) -> str:
        if parameters.structures is None:
            return _("Select the original structures.")
        return "" if parameters.ct or parameters.dose else _("Select the CT or the dose to paint on.")

    def why_not_ready(self, parameters: Any) -> str:
        if parameters.dose is None:
            return _("Select the dose, or predict one.")
        if parameters.structures is None:
            return _("Select the original structures.")
        if parameters.edited is None and parameters.replanned_dose is None:
            return _("Click Edit contours, or select the edited structures or a re-planned dose.")
        if parameters.edited is parameters.structures:
            return _("The edited structures must be a copy: click Edit contours.")
        return _("Select, load or add constraints.") if parameters.constraints is None else ""


class ContourImpactWidget(Panel):
    logic_type = ContourImpactLogic
    logic: ContourImpactLogic

    def cleanup(self) -> None:
        self.live.stop()
        super().cleanup()

    def _on_predict(self) -> None:
        self.start_job(self.logic.prediction_job, needs_torch=self.logic.getParameterNode().method != "beams")

    def _on_map(self) -> None:
        box = self.ui.mappedTargetComboBox
        target = box.currentText if box.currentIndex > 0 else None
        self.start_job(lambda parameters: self.logic.map_job(parameters, target))

    def _on_edit(self) -> None:
        parameters = self.logic.getParameterNode()

        def edit(copy: Node) -> None:
            parameters.edited = copy
            self.logic.edit_contours()

        if is_editable_copy(parameters.edited, parameters.structures):
            edit(parameters.edited)
        else:
            self.start_with_inputs(lambda: self.logic.copy_job(parameters), edit)

    def _on_restore(self) -> None:
        def restored_job(parameters: Any) -> "Job[ImpactNodes]":
            self.logic.restore_overwritten()
            return self.logic.job(parameters)

        self.start_job(restored_job)

    def _show_buttons(self, parameters: Any) -> None:
        box, is_free = self.ui.mappedTargetComboBox, not self.is_busy and parameters.structures is not None
        names = [_("Highest target"), *names_by_id(parameters.structures).values()]
        if names != [box.itemText(n) for n in range(box.count)]:
            box.clear()
            box.addItems(names)
        run = self.shown_run
        self.ui.restoreButton.visible = bool(run and run.output("overwritten") and not run.is_outdated)
        self.ui.restoreButton.enabled = is_free
        self.ui.editButton.enabled = is_free and not self.logic.why_no_editing(parameters)
        self.ui.predictButton.enabled = is_free and parameters.ct is not None
        self.ui.mapButton.enabled = is_free and parameters.dose is not None and parameters.constraints is not None

    def controls(self) -> list[Any]:
        self.ui.conclusionFrame.layout().addWidget(self.ui.restoreButton)
        self.ui.restoreButton.connect("clicked()", self._on_restore)
        self.ui.editButton.connect("clicked()", self._on_edit)
        self.ui.mapButton.connect("clicked()", self._on_map)
        self.ui.predictButton.connect("clicked()", self._on_predict)
        self.live = LiveMode(self, self.ui.liveCheckBox, lambda parameters: self.logic.job(parameters, False))
        return [
            self.live.show,
            self._show_buttons,
            ConstraintsEditor(self.ui, self.logic, self.report_problem).show,
            SegmentChoice(self.ui.targetsSelector, self.logic, "targets").show,
        ]


class ContourImpactTest(SelfTest):
    def test_drawing_the_phantoms_rectum_forward_breaches_its_limit(self) -> None:
        _, nodes = self.applied()
        self.assertEqual(nodes.result.verdict, "worse")
        self.assertEqual([each.structure for each in nodes.result.changes if each.change == "new breach"], ["Rectum"])
