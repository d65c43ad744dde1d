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

from doseconfidence.panels.inputs import ConstraintsEditor, SegmentChoice, names_present
from doseconfidence.panels.logic import Logic, dvh_settings_of, offer
from doseconfidence.panels.module import Module
from doseconfidence.panels.panel import Panel
from doseconfidence.panels.self_test import SelfTest
from doseconfidence.progress import Progress, silent
from doseconfidence.scene import Node, suggestions
from doseconfidence.scene.jobs import Job
from doseconfidence.settings import END_CAPS, MAX_DOSE_GY, MAX_FRACTIONS, ImpactSettings

if TYPE_CHECKING:
    from doseconfidence.scene.jobs.impact import ImpactNodes
    from doseconfidence.scene.tables import Constraints


class ContourImpact(Module):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        self.describe(
            _("Contour Impact"),
            translate("qSlicerAbstractCoreModule", "Radiotherapy"),
            _(
                "Tells whether a contour edit crosses a dose limit. Clone the segmentation in the Data module, edit "
                "the copy in Segment Editor, and select both here. An organ edit is judged on the same dose; a target "
                "edit needs the re-planned dose. To try it, load PelvicPhantom in Sample Data."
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
    prescription_gy: Annotated[float, WithinRange(0, MAX_DOSE_GY)] = 0.0
    fractions: Annotated[int, WithinRange(0, MAX_FRACTIONS)] = 0
    end_caps: Annotated[str, Choice(END_CAPS)] = ImpactSettings.end_caps


def _job(*arguments: Any) -> "Job[ImpactNodes]":
    from doseconfidence.scene.jobs.impact import impact_job

    return impact_job(*arguments)


class ContourImpactLogic(Logic):
    parameters_type = ContourImpactParameters
    method_settings = ("end_caps",)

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
        return self._run(lambda: _job(*inputs, ImpactSettings(**settings), update), progress)

    def job(self, parameters: Any) -> "Job[ImpactNodes]":
        inputs = map(parameters.getValue, ("dose", "structures", "constraints", "edited", "replanned_dose", "ct"))
        return _job(*inputs, ImpactSettings(names_present(parameters, "targets"), **dvh_settings_of(parameters)), True)

    def suggest_inputs(self, parameters: Any) -> None:
        scene = slicer.mrmlScene
        mapped_dose, its_reference = suggestions.mapped_dose(scene)
        offer(parameters, "dose", mapped_dose or suggestions.dose(scene))
        offer(parameters, "ct", its_reference or suggestions.scan(scene))
        offer(parameters, "structures", suggestions.structures(scene, parameters.ct))
        offer(parameters, "edited", suggestions.edited_structures(scene, parameters.structures))
        offer(parameters, "constraints", suggestions.constraints(scene))

    def why_not_ready(self, parameters: Any) -> str:
        if parameters.dose is None:
            return _("Select the dose.")
        if parameters.structures is None:
            return _("Select the original structures.")
        if parameters.edited is None and parameters.replanned_dose is None:
            return _("Select the edited structures, a re-planned dose, or both.")
        if parameters.edited is parameters.structures:
            return _("The edited structures must be a copy: clone the original in the Data module.")
        return _("Select, load or add constraints.") if parameters.constraints is None else ""


class ContourImpactWidget(Panel):
    logic_type = ContourImpactLogic

    def headings(self) -> dict[str, str]:
        return {
            "before": _("Before"),
            "after": _("After"),
            "margin": _("Margin"),
            "change": _("Outcome"),
            "note": _("Note"),
        }

    def controls(self) -> list[Any]:
        return [
            ConstraintsEditor(self.ui, self.logic, self.report_problem).show,
            SegmentChoice(self.ui.targetsSelector, self.logic, "targets").show,
        ]


class ContourImpactTest(SelfTest):
    def test_drawing_the_phantoms_rectum_forward_breaches_its_limit(self) -> None:
        _, nodes = self.applied()
        self.assertEqual(nodes.result.verdict, "worse")
        self.assertEqual([each.structure for each in nodes.result.changes if each.change == "new breach"], ["Rectum"])
