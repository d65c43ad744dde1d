"""Maps a dose through a transform into probability volumes and DVH bands."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import slicer
from slicer import vtkMRMLScalarVolumeNode, vtkMRMLSegmentationNode, vtkMRMLTableNode, vtkMRMLTransformNode
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.parameterNodeWrapper import Choice, WithinRange, parameterNodeWrapper

# Installed, the core lies beside this file. In a checkout it lies one folder up.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "doseconfidence").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from doseconfidence import settings as limits
from doseconfidence.errors import InputError
from doseconfidence.panels.inputs import ConstraintsEditor, SegmentChoice, names_present
from doseconfidence.panels.logic import Logic, dvh_settings_of, offer
from doseconfidence.panels.module import Module
from doseconfidence.panels.panel import Panel
from doseconfidence.panels.self_test import SelfTest
from doseconfidence.progress import Progress, silent
from doseconfidence.scene import Node, marks, suggestions
from doseconfidence.scene.jobs import Job
from doseconfidence.settings import PropagationSettings

if TYPE_CHECKING:
    from doseconfidence.scene.jobs.propagation import PropagationNodes
    from doseconfidence.scene.tables import Constraints


class DoseUncertainty(Module):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        self.describe(
            _("Dose Uncertainty"),
            translate("qSlicerAbstractCoreModule", "Radiotherapy"),
            _(
                "Maps a dose onto a reference scan, allowing that the transform may be off by up to a radius. It gives "
                "each voxel's mean, bounds and probability of reaching a dose, DVH envelopes, and for each constraint "
                "an interval and the probability that it is violated. Beyond its grid a dose counts as unknown, never "
                "as zero. To try it, load PelvicPhantom in Sample Data."
            ),
            _("After Heldmann et al. (2026)."),
        )


@parameterNodeWrapper
class DoseUncertaintyParameters:
    dose: vtkMRMLScalarVolumeNode
    reference: vtkMRMLScalarVolumeNode
    transform: vtkMRMLTransformNode
    structures: vtkMRMLSegmentationNode
    constraints: vtkMRMLTableNode
    radius_mm: Annotated[float, WithinRange(0, limits.MAX_RADIUS_MM)] = 3.0
    radius_map: vtkMRMLScalarVolumeNode
    thresholds: str = ""
    kernel: Annotated[str, Choice(limits.KERNEL_NAMES)] = PropagationSettings.kernel
    confidence: Annotated[float, WithinRange(0.01, limits.MAX_CONFIDENCE)] = PropagationSettings.confidence
    correlation_length_mm: Annotated[float, WithinRange(*limits.CORRELATION_LENGTHS_MM)] = (
        PropagationSettings.correlation_length_mm
    )
    prescription_gy: Annotated[float, WithinRange(0, limits.MAX_DOSE_GY)] = 0.0
    fractions: Annotated[int, WithinRange(0, limits.MAX_FRACTIONS)] = 0
    end_caps: Annotated[str, Choice(limits.END_CAPS)] = PropagationSettings.end_caps
    seed: Annotated[int, WithinRange(0, 2**31 - 1)] = PropagationSettings.seed
    plotted: list[str]


def _settings_of(parameters: Any) -> PropagationSettings:
    typed = re.sub(r"(?i)(?<=[\d\s])gy", " ", parameters.thresholds)
    try:
        # "50,4" may be one dose or two, and so fails here.
        thresholds_gy = tuple(float(each) for each in re.split(r",(?!\d)|[;\s]", typed) if each)
    except ValueError:
        raise InputError(_("write the thresholds in Gy with spaces between them, such as 50.4 70")) from None
    return PropagationSettings(
        kernel=parameters.kernel,
        confidence=parameters.confidence,
        thresholds_gy=thresholds_gy,
        correlation_length_mm=parameters.correlation_length_mm,
        seed=parameters.seed,
        **dvh_settings_of(parameters),
    )


def _job(*arguments: Any) -> "Job[PropagationNodes]":
    from doseconfidence.scene.jobs.propagation import propagation_job

    return propagation_job(*arguments)


class DoseUncertaintyLogic(Logic):
    parameters_type = DoseUncertaintyParameters
    method_settings = ("radius_mm", "kernel", "confidence", "correlation_length_mm", "end_caps", "seed")

    def propagate(
        self,
        dose: Node,
        reference: Node,
        radius: float | Node,
        transform: Node | None = None,
        structures: Node | None = None,
        constraints: "Constraints" = (),
        *,
        plotted: Sequence[str] = (),
        update: bool = False,
        progress: Progress = silent,
        **settings: Any,
    ) -> "PropagationNodes":
        """Map `dose` onto `reference`. `radius` is mm or a volume. `settings` are those of `PropagationSettings`."""
        inputs = dose, reference, radius, transform, structures, constraints
        return self._run(lambda: _job(*inputs, PropagationSettings(**settings), plotted, update), progress)

    def job(self, parameters: Any) -> "Job[PropagationNodes]":
        return _job(
            parameters.dose,
            parameters.reference,
            parameters.radius_map or parameters.radius_mm,
            parameters.transform,
            parameters.structures,
            parameters.constraints or (),
            _settings_of(parameters),
            names_present(parameters, "plotted"),
            True,
        )

    def suggest_inputs(self, parameters: Any) -> None:
        scene = slicer.mrmlScene
        newest = suggestions.registration(scene)
        offer(parameters, "dose", suggestions.dose(scene))
        offer(
            parameters, "reference", (newest and newest.GetNodeReference(marks.FIXED_ROLE)) or suggestions.scan(scene)
        )
        if parameters.reference:
            offer(parameters, "transform", suggestions.registration(scene, parameters.reference, parameters.dose))
        offer(parameters, "structures", suggestions.structures(scene, parameters.reference))
        if parameters.structures:
            offer(parameters, "constraints", suggestions.constraints(scene))

    def why_not_ready(self, parameters: Any) -> str:
        if parameters.dose is None:
            return _("Select the dose.")
        if parameters.reference is None:
            return _("Select the reference scan.")
        if parameters.constraints and parameters.structures is None:
            return _("Select the structures that the constraints name.")
        try:
            _settings_of(parameters)
        except InputError as error:
            return _("Change a setting: {problem}.").format(problem=error)
        return ""


class DoseUncertaintyWidget(Panel):
    logic_type = DoseUncertaintyLogic

    def headings(self) -> dict[str, str]:
        return {
            "nominal": _("Nominal"),
            "lower": _("Lower"),
            "upper": _("Upper"),
            "p_violated": _("P(violated)"),
            "status": _("Nominally"),
            "note": _("Note"),
        }

    def controls(self) -> list[Any]:
        return [
            ConstraintsEditor(self.ui, self.logic, self.report_problem).show,
            SegmentChoice(self.ui.plottedSelector, self.logic, "plotted").show,
            lambda parameters: self.ui.radiusSpinBox.setEnabled(parameters.radius_map is None),
        ]


class DoseUncertaintyTest(SelfTest):
    def test_the_phantoms_prostate_keeps_its_dose_and_the_rectum_is_in_doubt(self) -> None:
        _, nodes = self.applied(thresholds="70")
        prostate, rectum, *_ = (each.interval for each in nodes.result.constraints)
        self.assertTrue(74 < prostate.lower <= prostate.upper < 82)
        self.assertGreater(rectum.upper - rectum.lower, 2)
        probability = slicer.util.arrayFromVolume(nodes.probabilities[70])
        self.assertEqual((probability.min(), probability.max()), (0, 1))
