"""Registers two scans with a continuous deformation."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import slicer
from slicer import vtkMRMLScalarVolumeNode
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.parameterNodeWrapper import Choice, parameterNodeWrapper

# Installed, the core lies beside this file. In a checkout it lies one folder up.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "doseconfidence").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from doseconfidence.panels.logic import Logic, offer
from doseconfidence.panels.module import Module
from doseconfidence.panels.panel import Panel
from doseconfidence.panels.self_test import SelfTest
from doseconfidence.progress import Progress, silent
from doseconfidence.scene import Node, suggestions
from doseconfidence.scene.jobs import Job
from doseconfidence.settings import ALIGNMENTS, PRESET_NAMES, RegistrationSettings

if TYPE_CHECKING:
    from doseconfidence.scene.jobs.registration import RegistrationNodes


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


def _job(*arguments: Any) -> "Job[RegistrationNodes]":
    from doseconfidence.scene.jobs.registration import registration_job

    return registration_job(*arguments)


class QueryPhiRegistrationLogic(Logic):
    parameters_type = QueryPhiRegistrationParameters
    needs_torch = True
    method_settings = ("preset", "alignment")

    def register(
        self, fixed: Node, moving: Node, *, update: bool = False, progress: Progress = silent, **settings: Any
    ) -> "RegistrationNodes":
        """Find where each point of `fixed` lies in `moving`. `settings` are those of `RegistrationSettings`."""
        return self._run(lambda: _job(fixed, moving, RegistrationSettings(**settings), update), progress)

    def job(self, parameters: Any) -> "Job[RegistrationNodes]":
        settings = RegistrationSettings(parameters.preset, parameters.alignment)
        return _job(parameters.fixed, parameters.moving, settings, True)

    def suggest_inputs(self, parameters: Any) -> None:
        offer(parameters, "fixed", suggestions.scan(slicer.mrmlScene, other_than=parameters.moving))
        offer(parameters, "moving", suggestions.scan(slicer.mrmlScene, other_than=parameters.fixed))

    def why_not_ready(self, parameters: Any) -> str:
        if parameters.fixed is None:
            return _("Select the fixed scan.")
        if parameters.moving is None:
            return _("Select the moving scan.")
        return _("Select two different scans.") if parameters.fixed is parameters.moving else ""


class QueryPhiRegistrationWidget(Panel):
    logic_type = QueryPhiRegistrationLogic


class QueryPhiRegistrationTest(SelfTest):
    def test_the_warped_scan_is_closer_to_the_fixed_one_and_nothing_folds(self) -> None:
        phantom, nodes = self.applied()
        volumes = phantom.planning_ct, phantom.daily_ct, nodes.warped
        fixed, moving, warped = (slicer.util.arrayFromVolume(each)[3:-3].astype(float) for each in volumes)
        self.assertLess(abs(warped - fixed).mean(), 0.8 * abs(moving - fixed).mean())
        self.assertEqual(nodes.result.folded_voxels, 0)
