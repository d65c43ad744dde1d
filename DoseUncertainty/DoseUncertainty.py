"""Maps a dose through a transform into probability volumes and DVH bands."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import qt
import slicer
from slicer import (
    vtkMRMLMarkupsFiducialNode,
    vtkMRMLScalarVolumeNode,
    vtkMRMLSegmentationNode,
    vtkMRMLTableNode,
    vtkMRMLTransformNode,
)
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.parameterNodeWrapper import Choice, WithinRange, parameterNodeWrapper

# Installed, the core lies beside this file. In a checkout it lies one folder up.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "doseconfidence").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))

from doseconfidence import settings as limits
from doseconfidence.errors import InputError
from doseconfidence.panels.background import problem_text
from doseconfidence.panels.inputs import ConstraintsEditor, SegmentChoice, names_present
from doseconfidence.panels.logic import Logic, offer
from doseconfidence.panels.module import Module
from doseconfidence.panels.panel import Panel
from doseconfidence.panels.self_test import SelfTest
from doseconfidence.panels.uncertainty_form import add_course, connect_tables, course_of, settings_of
from doseconfidence.progress import Progress, silent
from doseconfidence.scene import Node, marks, suggestions
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.nodes import named_in
from doseconfidence.settings import AccumulationSettings, PropagationSettings

if TYPE_CHECKING:
    from doseconfidence.io.files import FileName
    from doseconfidence.scene.courses import Radius
    from doseconfidence.scene.jobs.certainty import CertaintyNodes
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
                "each voxel's mean, bounds and probability of reaching a dose, DVH bands, and for each constraint an "
                "interval and the probability that it is violated. It also sums fractions or courses. Beyond its grid "
                "a dose counts as unknown, never as zero. To try it, load PelvicPhantom in Sample Data."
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
    quantiles: str = ""
    extremes: bool = False
    structure_values: vtkMRMLTableNode
    moving_structures: vtkMRMLSegmentationNode
    confined: list[str]
    boundary_mismatch: bool = False
    min_radius_mm: Annotated[float, WithinRange(0, limits.MAX_RADIUS_MM)] = PropagationSettings.min_radius_mm
    max_radius_mm: Annotated[float, WithinRange(0, limits.MAX_RADIUS_MM)] = PropagationSettings.max_radius_mm
    fixed_landmarks: vtkMRMLMarkupsFiducialNode
    moving_landmarks: vtkMRMLMarkupsFiducialNode
    landmark_share: Annotated[float, WithinRange(0.5, 1)] = PropagationSettings.landmark_share
    courses: vtkMRMLTableNode
    weight: str = ""
    scale: Annotated[str, Choice(limits.SCALES)] = AccumulationSettings.scale
    alpha_beta_gy: Annotated[float, WithinRange(*limits.ALPHA_BETAS_GY)] = AccumulationSettings.alpha_beta_gy
    systematic_share: Annotated[float, WithinRange(-0.1, 1)] = -0.1


def _job(courses: Node | Sequence[Mapping[str, Any]], *arguments: Any) -> "Job[PropagationNodes]":
    from doseconfidence.scene.courses import CourseNodes, courses_in
    from doseconfidence.scene.jobs.propagation import propagation_job

    listed = [CourseNodes(**each) for each in courses] if isinstance(courses, list | tuple) else courses_in(courses)
    return propagation_job(listed, *arguments)


def _preview_job(course: Mapping[str, Any], *arguments: Any) -> "Job[CertaintyNodes]":
    from doseconfidence.scene.courses import CourseNodes
    from doseconfidence.scene.jobs.certainty import certainty_job

    return certainty_job(CourseNodes(**course), *arguments)


class DoseUncertaintyLogic(Logic):
    parameters_type = DoseUncertaintyParameters
    method_settings = (
        *("radius_mm", "kernel", "confidence", "correlation_length_mm", "end_caps", "seed", "quantiles", "extremes"),
        *("min_radius_mm", "max_radius_mm", "landmark_share"),
    )

    def propagate(
        self,
        dose: Node,
        reference: Node,
        radius: "Radius",
        transform: Node | None = None,
        structures: Node | None = None,
        constraints: "Constraints" = (),
        *,
        moving_structures: Node | None = None,
        landmarks: tuple[Node, Node] | None = None,
        plotted: Sequence[str] = (),
        update: bool = False,
        progress: Progress = silent,
        **settings: Any,
    ) -> "PropagationNodes":
        """Map `dose` onto `reference`. `radius` is mm, a volume or several. `settings`: see `PropagationSettings`."""
        course = {"dose": dose, "radius": radius, "transform": transform}
        course |= {"moving_structures": moving_structures, "landmarks": landmarks}
        inputs = [course], reference, structures, constraints
        return self._run(lambda: _job(*inputs, PropagationSettings(**settings), plotted, update), progress)

    def accumulate(
        self,
        courses: Node | Sequence[Mapping[str, Any]],
        reference: Node,
        structures: Node | None = None,
        constraints: "Constraints" = (),
        *,
        plotted: Sequence[str] = (),
        update: bool = False,
        progress: Progress = silent,
        **settings: Any,
    ) -> "PropagationNodes":
        """Sum a course table, or dicts with the fields of `CourseNodes`. `settings`: see `AccumulationSettings`."""
        inputs = courses, reference, structures, constraints
        return self._run(lambda: _job(*inputs, AccumulationSettings(**settings), plotted, update), progress)

    def certainty(
        self,
        reference: Node,
        radius: "Radius" = (),
        transform: Node | None = None,
        structures: Node | None = None,
        *,
        moving_structures: Node | None = None,
        landmarks: tuple[Node, Node] | None = None,
        update: bool = False,
        **settings: Any,
    ) -> "CertaintyNodes":
        """The certainty map that `propagate` would use."""
        course = {"dose": None, "radius": radius, "transform": transform}
        course |= {"moving_structures": moving_structures, "landmarks": landmarks}
        return self._run(
            lambda: _preview_job(course, reference, structures, PropagationSettings(**settings), update), silent
        )

    def load_registration(self, file: "FileName", reference: Node | None = None, dose: Node | None = None) -> Node:
        """A transform node from a DICOM REG, which leads from `reference` to `dose`."""
        self.install_dependencies()
        from doseconfidence.scene.registrations import registration_node

        return registration_node(slicer.mrmlScene, file, reference, dose)

    def add_to_sum(self) -> None:
        """What the button of that name does."""
        add_course(self.getParameterNode())

    def job(self, parameters: Any) -> "Job[PropagationNodes]":
        courses = parameters.courses or [course_of(parameters)]
        also_read = [parameters.courses, parameters.structure_values]
        inputs = courses, parameters.reference, parameters.structures, parameters.constraints or ()
        return _job(*inputs, settings_of(parameters), names_present(parameters, "plotted"), True, also_read)

    def preview_job(self, parameters: Any) -> "Job[CertaintyNodes]":
        inputs = course_of(parameters), parameters.reference, parameters.structures
        return _preview_job(*inputs, settings_of(parameters), True, [parameters.structure_values])

    def further_inputs(self, parameters: Any) -> list[Node]:
        return named_in(parameters.courses) if parameters.courses else []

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
            settings_of(parameters, reads_table=False)  # the table changes without a word to the panel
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


class DoseUncertaintyWidget(Panel):
    logic_type = DoseUncertaintyLogic
    logic: DoseUncertaintyLogic

    def controls(self) -> list[Any]:
        self.ui.loadRegistrationButton.connect("clicked()", self._on_load_registration)
        self.ui.previewButton.connect("clicked()", lambda: self.start_job(self.logic.preview_job))
        return [
            ConstraintsEditor(self.ui, self.logic, self.report_problem).show,
            SegmentChoice(self.ui.plottedSelector, self.logic, "plotted").show,
            SegmentChoice(self.ui.confinedSelector, self.logic, "confined").show,
            connect_tables(self.ui, self.logic),
            self._show_preview_button,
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

    def _show_preview_button(self, parameters: Any) -> None:
        reason = self.logic.why_no_preview(parameters)
        self.ui.previewButton.enabled = not (reason or self.is_busy)
        self.ui.previewButton.toolTip = reason or _("Show the radius in the slice views, without mapping any dose.")


class DoseUncertaintyTest(SelfTest):
    def test_the_phantoms_prostate_keeps_its_dose_and_the_rectum_is_in_doubt(self) -> None:
        _, nodes = self.applied(thresholds="70")
        prostate, rectum, *_ = (each.interval for each in nodes.result.constraints)
        self.assertTrue(74 < prostate.lower <= prostate.upper < 82)
        self.assertGreater(rectum.upper - rectum.lower, 2)
        probability = slicer.util.arrayFromVolume(nodes.probabilities[70])
        self.assertEqual((probability.min(), probability.max()), (0, 1))
