"""Registration, from nodes to nodes."""

from dataclasses import dataclass, field

from slicer.i18n import tr as _

from doseconfidence.registration import Registration
from doseconfidence.scene import Node, marks
from doseconfidence.scene.freshness import stamps_of
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.jobs.export import ResultNodes
from doseconfidence.scene.outputs import Outputs
from doseconfidence.scene.overlays import Look
from doseconfidence.scene.transforms import grid_transform
from doseconfidence.scene.volumes import placed_volume
from doseconfidence.settings import RegistrationSettings
from doseconfidence.worker.tasks import RegistrationTask


@dataclass(frozen=True)
class RegistrationNodes(ResultNodes):
    result: Registration = field(repr=False)
    transform: Node
    """Put the moving volume under it to see it on the fixed one."""
    warped: Node
    radius: Node
    """An estimate of the error, which Dose Uncertainty takes as a certainty map."""


def registration_job(fixed: Node, moving: Node, settings: RegistrationSettings, update: bool) -> Job[RegistrationNodes]:
    task = RegistrationTask(placed_volume(fixed, "fixed image"), placed_volume(moving, "moving image"), settings)
    read, moving_parent = stamps_of([fixed, moving]), moving.GetTransformNodeID()
    result: Registration = yield task
    names = {"fixed": fixed.GetName(), "moving": moving.GetName()}
    least, greatest = result.jacobian_range
    summary = _(
        "{moving} registered to {fixed} ({preset}). Jacobian determinant {least:.2f} to {greatest:.2f}; "
        "{folds} folded voxels. Matching images do not prove a right mapping: check it on contours or landmarks."
    ).format(**names, preset=settings.preset, least=least, greatest=greatest, folds=result.folded_voxels)
    with Outputs("register", [moving, fixed], read, update) as outputs:
        outputs.describe(_("Registration of {moving} to {fixed}").format(**names), summary, fixed)
        transform = outputs.node("vtkMRMLGridTransformNode", "transform", _("to {fixed}").format(**names))
        outputs.later(transform.SetAndObserveTransformFromParent, grid_transform(result.field))
        outputs.later(transform.SetNodeReferenceID, marks.MOVING_PARENT_ROLE, moving_parent)
        transform.SetNodeReferenceID(marks.FIXED_ROLE, fixed.GetID())
        transform.SetNodeReferenceID(marks.MOVING_ROLE, moving.GetID())
        warped = outputs.volume("warped", _("warped"), result.warped, Look.like(moving))
        return RegistrationNodes(outputs.run, task, result, transform, warped, outputs.radius(result.certainty))
