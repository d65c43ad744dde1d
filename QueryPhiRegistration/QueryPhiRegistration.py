"""Registers two scans with a continuous deformation."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import slicer
from slicer import vtkMRMLMarkupsFiducialNode, vtkMRMLScalarVolumeNode, vtkMRMLSegmentationNode, vtkMRMLTransformNode
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.parameterNodeWrapper import Choice, parameterNodeWrapper

# Installed, the core lies beside this file. In a checkout it lies one folder up.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "doseconfidence").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from doseconfidence.panels.inputs import SegmentChoice, names_present
from doseconfidence.panels.logic import Logic, offer
from doseconfidence.panels.module import Module
from doseconfidence.panels.panel import Panel
from doseconfidence.panels.self_test import SelfTest
from doseconfidence.progress import Progress, silent
from doseconfidence.scene import Node, suggestions
from doseconfidence.scene.jobs import Job
from doseconfidence.settings import ALIGNMENTS, PRESET_NAMES, Guided, RegistrationSettings

if TYPE_CHECKING:
    from doseconfidence.scene.jobs.registration import CheckNodes, RegistrationNodes


class QueryPhiRegistration(Module):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        self.describe(
            _("QueryPhi Registration"),
            translate("qSlicerAbstractCoreModule", "Registration"),
            _(
                "Finds where each point of the fixed scan lies in the moving scan, as a smooth deformation. It makes "
                "a transform and the warped moving scan, and changes neither input. Dose Uncertainty then offers that "
                "transform, to map a dose from the moving scan onto the fixed one. To try it, load PelvicPhantom in "
                "Sample Data."
            ),
            _("After QueryPhi."),
        )


@parameterNodeWrapper
class QueryPhiRegistrationParameters:
    fixed: vtkMRMLScalarVolumeNode
    moving: vtkMRMLScalarVolumeNode
    preset: Annotated[str, Choice(PRESET_NAMES)] = RegistrationSettings.preset
    alignment: Annotated[str, Choice(ALIGNMENTS)] = RegistrationSettings.alignment
    structures: vtkMRMLSegmentationNode
    moving_structures: vtkMRMLSegmentationNode
    guided_by: list[str]
    fixed_landmarks: vtkMRMLMarkupsFiducialNode
    moving_landmarks: vtkMRMLMarkupsFiducialNode
    guided_by_landmarks: bool = False
    initial: vtkMRMLTransformNode
    fixed_mask: vtkMRMLSegmentationNode
    moving_mask: vtkMRMLSegmentationNode
    weights: str = ""
    checked: vtkMRMLTransformNode
    reverse: vtkMRMLTransformNode


def _jobs() -> Any:
    from doseconfidence.scene.jobs import registration

    return registration


def _pair_of(parameters: Any) -> Any:
    landmarks = parameters.fixed_landmarks, parameters.moving_landmarks
    nodes = map(parameters.getValue, ("fixed", "moving", "structures", "moving_structures"))
    return _jobs().PairNodes(*nodes, landmarks if all(landmarks) else None)


def _guidance_of(parameters: Any) -> dict[str, Any]:
    return {"guided_by": names_present(parameters, "guided_by"), "guided_by_landmarks": parameters.guided_by_landmarks}


class QueryPhiRegistrationLogic(Logic):
    parameters_type = QueryPhiRegistrationParameters
    needs_torch = True
    method_settings = ("preset", "alignment", "weights")

    def register(
        self,
        fixed: Node,
        moving: Node,
        *,
        structures: Node | None = None,
        moving_structures: Node | None = None,
        landmarks: tuple[Node, Node] | None = None,
        initial: Node | None = None,
        fixed_mask: Node | None = None,
        moving_mask: Node | None = None,
        update: bool = False,
        progress: Progress = silent,
        **settings: Any,
    ) -> "RegistrationNodes":
        """Find where each point of `fixed` lies in `moving`. `settings` are those of `RegistrationSettings`."""
        pair = fixed, moving, structures, moving_structures, landmarks
        others = initial, (fixed_mask, moving_mask), RegistrationSettings(**settings), update
        return self._run(lambda: _jobs().registration_job(_jobs().PairNodes(*pair), *others), progress)

    def check(
        self,
        fixed: Node,
        moving: Node,
        transform: Node,
        *,
        structures: Node | None = None,
        moving_structures: Node | None = None,
        landmarks: tuple[Node, Node] | None = None,
        reverse: Node | None = None,
        update: bool = False,
        progress: Progress = silent,
        **guided: Any,
    ) -> "CheckNodes":
        """Check any transform against TG-132's tolerances. `guided` says what it was fitted to, as in `Guided`."""
        pair = (fixed, moving, structures, moving_structures, landmarks)
        others = (transform, reverse, Guided(**guided), update)
        return self._run(lambda: _jobs().check_job(_jobs().PairNodes(*pair), *others), progress, needs_torch=False)

    def job(self, parameters: Any) -> "Job[RegistrationNodes]":
        chosen = parameters.preset, parameters.alignment, parameters.weights or None
        masks = (parameters.fixed_mask, parameters.moving_mask)
        settings = RegistrationSettings(*chosen, **_guidance_of(parameters))
        return _jobs().registration_job(_pair_of(parameters), parameters.initial, masks, settings, True)

    def check_job(self, parameters: Any) -> "Job[CheckNodes]":
        guided = Guided(**_guidance_of(parameters))
        return _jobs().check_job(_pair_of(parameters), parameters.checked, parameters.reverse, guided, True)

    def suggest_inputs(self, parameters: Any) -> None:
        offer(parameters, "fixed", suggestions.scan(slicer.mrmlScene, other_than=parameters.moving))
        offer(parameters, "moving", suggestions.scan(slicer.mrmlScene, other_than=parameters.fixed))

    def why_not_ready(self, parameters: Any) -> str:
        if parameters.fixed is None:
            return _("Select the fixed scan.")
        if parameters.moving is None:
            return _("Select the moving scan.")
        if (parameters.fixed_landmarks is None) != (parameters.moving_landmarks is None):
            return _("Select landmarks on both scans, or on neither.")
        return _("Select two different scans.") if parameters.fixed is parameters.moving else ""


class QueryPhiRegistrationWidget(Panel):
    logic_type = QueryPhiRegistrationLogic
    logic: QueryPhiRegistrationLogic

    def _show_button(self, parameters: Any) -> None:
        is_ready = parameters.checked is not None and not self.logic.why_not_ready(parameters)
        self.ui.checkButton.enabled = is_ready and not self.is_busy

    def controls(self) -> list[Any]:
        self.ui.checkButton.connect("clicked()", lambda: self.start_job(self.logic.check_job, needs_torch=False))
        return [SegmentChoice(self.ui.guidedBySelector, self.logic, "guided_by").show, self._show_button]


class QueryPhiRegistrationTest(SelfTest):
    def test_the_warped_scan_is_closer_to_the_fixed_one_and_nothing_folds(self) -> None:
        phantom, nodes = self.applied()
        volumes = phantom.planning_ct, phantom.daily_ct, nodes.warped
        fixed, moving, warped = (slicer.util.arrayFromVolume(each)[3:-3].astype(float) for each in volumes)
        self.assertLess(abs(warped - fixed).mean(), 0.8 * abs(moving - fixed).mean())
        self.assertEqual(nodes.result.folded_voxels, 0)
