"""Registers two scans with a continuous deformation."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import slicer
from slicer import vtkMRMLTransformNode
from slicer.i18n import tr as _
from slicer.i18n import translate

# Installed, the core lies beside this file. In a checkout it lies one folder up.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "doseconfidence").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from doseconfidence.findings.measures import with_abbreviation
from doseconfidence.findings.outcomes import value_text
from doseconfidence.host.panels.columns import (
    Column,
    Record,
    View,
    number_in,
    outcome_column,
    text_column,
)
from doseconfidence.host.panels.inputs import SegmentChoice
from doseconfidence.host.panels.logic import Logic, logic_call, offer
from doseconfidence.host.panels.module import Module
from doseconfidence.host.panels.panel import Panel
from doseconfidence.host.panels.parameters import parameters_of
from doseconfidence.host.panels.self_test import SelfTest
from doseconfidence.host.scene import suggestions
from doseconfidence.host.scene.runs import Run
from doseconfidence.jobs.check import CheckJob
from doseconfidence.jobs.commission import CommissionJob
from doseconfidence.jobs.job import Job
from doseconfidence.jobs.register import RegisterJob
from doseconfidence.jobs.train_registration import TrainRegistrationJob


class QueryPhiRegistration(Module):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        self.describe(
            _("QueryPhi Registration"),
            translate("qSlicerAbstractCoreModule", "Registration"),
            _(
                "Deformable image registration (DIR): finds where each point of the fixed scan lies in the moving "
                "scan. It makes a transform, the warped moving scan and an estimate of the target registration error "
                "(TRE), and changes neither input. Dose Uncertainty then offers that transform, to map a dose from "
                "the moving scan onto the fixed one. To try it, load PelvicPhantom in Sample Data."
            ),
            _("After QueryPhi."),
        )


@parameters_of(RegisterJob, CheckJob, CommissionJob, by_hand=["transform"])
class QueryPhiRegistrationParameters:
    checked: vtkMRMLTransformNode


class QueryPhiRegistrationLogic(Logic):
    parameters_type = QueryPhiRegistrationParameters
    needs_torch = True

    register = logic_call(RegisterJob)
    check = logic_call(CheckJob)
    commission = logic_call(CommissionJob)
    train_registration = logic_call(TrainRegistrationJob)

    def main_job(self, parameters: Any) -> type[Job[Any]]:
        return RegisterJob

    def arguments_by_hand(self, job: type[Job[Any]], parameters: Any) -> Mapping[str, Any]:
        return {"transform": parameters.checked} if job is CheckJob else {}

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


def _check_name(record: Record) -> str:
    return ": ".join(filter(None, (record["structure"], with_abbreviation(record["check"]))))


def _check_value(record: Record, name: str) -> str:
    value, limit = number_in(record, name), float(record["tolerance"].split()[-1])
    return f"{value:.0f}" if value is not None and not limit else value_text(value, limit)


class QueryPhiRegistrationWidget(Panel):
    logic_type = QueryPhiRegistrationLogic
    logic: QueryPhiRegistrationLogic

    def views(self, run: Run) -> Sequence[View | None]:
        check, note = Column(_("Check"), _check_name), text_column(_("Note"), "note")
        before = Column(_("Before"), lambda record: _check_value(record, "before"), "before")
        after = Column(_("After"), lambda record: _check_value(record, "after"), "after")
        return (
            View("details", [check, after, text_column(_("Tolerance"), "tolerance"), outcome_column("status")]),
            View("details", [check, before, after, note]),
        )

    def _show_button(self, parameters: Any) -> None:
        is_ready = parameters.checked is not None and not self.logic.why_not_ready(parameters)
        self.ui.checkButton.enabled = is_ready and not self.is_busy
        self.ui.commissionButton.enabled = parameters.fixed is not None and not self.is_busy

    def controls(self) -> list[Any]:
        self.ui.checkButton.connect("clicked()", lambda: self.start_job(CheckJob))
        self.ui.commissionButton.connect("clicked()", lambda: self.start_job(CommissionJob))
        return [SegmentChoice(self.ui.guidedBySelector, self.logic, "guided_by").show, self._show_button]


class QueryPhiRegistrationTest(SelfTest):
    def test_the_warped_scan_is_closer_to_the_fixed_one_and_nothing_folds(self) -> None:
        phantom, nodes = self.applied()
        volumes = phantom.planning_ct, phantom.daily_ct, nodes.warped
        fixed, moving, warped = (slicer.util.arrayFromVolume(each)[3:-3].astype(float) for each in volumes)
        self.assertLess(abs(warped - fixed).mean(), 0.8 * abs(moving - fixed).mean())
        self.assertEqual(nodes.result.folded_voxels, 0)
