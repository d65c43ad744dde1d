"""A registration, and the checks of a transform, as nodes."""

from dataclasses import dataclass, field, replace

import numpy as np
from slicer.i18n import tr as _

from doseconfidence.host.results.call import Call, ResultNodes
from doseconfidence.host.scene import Node, marks
from doseconfidence.host.scene.origins import store_header
from doseconfidence.host.scene.outputs import Outputs
from doseconfidence.host.scene.overlays import Look
from doseconfidence.host.scene.transforms import grid_transform, stored_metadata
from doseconfidence.io.metadata import transform_header
from doseconfidence.registration import Quality
from doseconfidence.report.comparison import checkerboard, overlay_indices
from doseconfidence.report.conclusions import quality_conclusion
from doseconfidence.results.registration import CheckResult, RegistrationResult
from doseconfidence.space import TransformMetadata, Volume


@dataclass(frozen=True)
class RegistrationNodes(ResultNodes):
    result: RegistrationResult = field(repr=False)
    transform: Node
    """Put the moving volume, or anything drawn on it, under this to see it on the fixed one."""
    warped: Node
    radius: Node
    """An estimate of the TRE, which Dose Uncertainty takes as a certainty map."""
    warped_structures: Node | None
    checks: Node


@dataclass(frozen=True)
class CheckNodes(ResultNodes):
    result: CheckResult = field(repr=False)
    checks: Node
    jacobian: Node
    warped: Node


def _comparisons(outputs: Outputs, fixed: Volume, warped: Volume) -> None:
    outputs.volume("checkerboard", _("checkerboard"), checkerboard(fixed, warped), Look(None, 0, 255, is_blocky=True))
    outputs.volume(
        "overlay", _("colour overlay"), overlay_indices(fixed, warped), Look("overlay", 0, 255, is_blocky=True)
    )


def _displacement(outputs: Outputs, result: RegistrationResult) -> None:
    """The views draw the transform's vectors over this layer."""
    lengths_mm = np.linalg.norm(result.dvf.displacement_mm[::2, ::2, ::2], axis=3)
    volume = Volume(lengths_mm, result.dvf.grid.window(0, lengths_mm.shape, 2))
    outputs.volume("vectors", _("vectors"), volume, Look.up_to("spread", max(float(lengths_mm.max()), 1), "mm"))


def register(call: Call, result: RegistrationResult) -> RegistrationNodes:
    fixed, moving, settings = call.given.fixed, call.given.moving, result.settings
    moving_parent = call.snapshot.parent_ids[moving]
    names = {"fixed": fixed.GetName(), "moving": moving.GetName()}
    summary = _("{moving} registered to {fixed} ({preset}). ").format(**names, preset=settings.preset)
    if settings.is_rigid:
        summary += f"{result.alignment_sentence} "
    if moving_parent:
        summary += _("The moving scan was under a transform: put that one, not the scan, under the new one. ")
    with call.outputs(moving, fixed) as outputs:
        title = _("Registration of {moving} to {fixed}").format(**names)
        outputs.describe(
            title, quality_conclusion(result.quality, summary.strip()), summary + result.quality.summary, fixed
        )
        transform = outputs.node("vtkMRMLGridTransformNode", "transform", _("to {fixed}").format(**names))
        outputs.later(transform.SetAndObserveTransformFromParent, grid_transform(result.dvf))
        outputs.later(transform.SetNodeReferenceID, marks.MOVING_PARENT_ROLE, moving_parent)
        outputs.later(store_header, transform, transform_header(result.dvf.metadata))
        transform.SetNodeReferenceID(marks.FIXED_ROLE, fixed.GetID())
        transform.SetNodeReferenceID(marks.MOVING_ROLE, moving.GetID())
        warped = outputs.volume("warped", _("warped"), result.warped, Look.like(moving))
        radius = outputs.radius(result.certainty, result.fixed)
        _comparisons(outputs, result.fixed, result.warped)
        _displacement(outputs, result)
        carried = (
            outputs.segmentation("structures", _("warped structures"), result.warped_structures, is_filled=False)
            if result.warped_structures
            else None
        )
        checks = outputs.table("details", _("checks"), result.table())
        return RegistrationNodes(outputs.run, result, transform, warped, radius, carried, checks)


def _noted(transform: Node, quality: Quality) -> TransformMetadata:
    """A pass must not come to vouch for another mapping, as it would after a slider's move or without a parent."""
    stored, is_linear, has_parent = stored_metadata(transform), transform.IsLinear(), transform.GetParentTransformNode()
    if is_linear and not has_parent:  # the user adjusts it until it passes
        stored = replace(stored, failed_checks=(), mismatches_mm=(), boxes_mm=())
    noted = quality.noted_in(stored)
    if is_linear or has_parent:
        return replace(noted, passed_checks=tuple(each for each in noted.passed_checks if each in stored.passed_checks))
    return noted


def check(call: Call, result: CheckResult) -> CheckNodes:
    pair, transform = call.given, call.given.transform
    with call.outputs(transform, pair.fixed) as outputs:
        title = _("Checks of {name}").format(name=transform.GetName())
        outputs.describe(title, quality_conclusion(result.quality, f"{title}."), result.quality.summary, pair.fixed)
        warped = outputs.volume("warped", _("warped"), result.warped, Look.like(pair.moving))
        noted = _noted(transform, result.quality)
        outputs.later(store_header, transform, transform_header(noted))
        known = None
        if result.known is not None:
            known = outputs.coverage("known", _("coverage"), replace(result.jacobian, values=result.known))
        jacobian = outputs.volume("jacobian", _("Jacobian"), result.jacobian, Look("change", 0, 2), known)
        _comparisons(outputs, result.fixed, result.warped)
        return CheckNodes(
            outputs.run,
            result,
            outputs.table("details", _("checks"), result.table()),
            jacobian,
            warped,
        )
