"""Registration and the checks of a transform, from nodes to nodes."""

import json
from dataclasses import asdict, dataclass, field, replace

from slicer.i18n import tr as _

from doseconfidence.errors import InputError
from doseconfidence.registration import Check, Registration
from doseconfidence.report.conclusions import quality_conclusion
from doseconfidence.report.tables import findings_table
from doseconfidence.scene import Node, marks
from doseconfidence.scene.courses import landmarks_of
from doseconfidence.scene.freshness import stamps_of
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.jobs.export import ResultNodes
from doseconfidence.scene.nodes import ancestry
from doseconfidence.scene.outputs import Outputs
from doseconfidence.scene.overlays import Look
from doseconfidence.scene.segments import placed_structures
from doseconfidence.scene.suggestions import skipped_parent
from doseconfidence.scene.transforms import grid_transform, mapping_through
from doseconfidence.scene.volumes import placed_volume, require_node
from doseconfidence.settings import Guided, RegistrationSettings
from doseconfidence.space import LandmarkPairs, Transform
from doseconfidence.space.placement import Placement
from doseconfidence.worker.registration import CheckTask, PlacedPair, RegistrationTask


@dataclass(frozen=True)
class RegistrationNodes(ResultNodes):
    result: Registration = field(repr=False)
    transform: Node
    """Put the moving volume, or anything drawn on it, under this to see it on the fixed one."""
    warped: Node
    radius: Node
    """An estimate of the error, which Dose Uncertainty takes as a certainty map."""
    warped_structures: Node | None
    checks: Node


@dataclass(frozen=True)
class CheckNodes(ResultNodes):
    result: Check = field(repr=False)
    checks: Node
    jacobian: Node
    warped: Node


@dataclass(frozen=True)
class PairNodes:
    fixed: Node
    moving: Node
    fixed_structures: Node | None = None
    moving_structures: Node | None = None
    landmarks: tuple[Node, Node] | None = None

    @property
    def inputs(self) -> list[Node | None]:
        return [self.fixed, self.moving, self.fixed_structures, self.moving_structures, *(self.landmarks or ())]

    def placed(self, transform: Node | None = None) -> PlacedPair:
        """Moving nodes that are already under `transform` are taken out from under it, since it is applied to them."""

        def mapping(node: Node, is_moving: bool) -> Transform:
            given = ancestry(transform) if is_moving else []
            return mapping_through([each for each in ancestry(node.GetParentTransformNode()) if each not in given])

        moving, pairs = placed_volume(self.moving, "moving image"), None
        own, other = (
            each and placed_structures(each, "structures") for each in (self.fixed_structures, self.moving_structures)
        )
        if self.landmarks:
            pairs = LandmarkPairs.of(
                *(landmarks_of(each, mapping(each, bool(n))) for n, each in enumerate(self.landmarks))
            )
        return PlacedPair(
            placed_volume(self.fixed, "fixed image"),
            replace(moving, placement=Placement(mapping(self.moving, True))),
            own,
            other and replace(other, placement=Placement(mapping(self.moving_structures, True))),
            pairs,
        )


def _mapping(transform: Node | None, role: str) -> Transform | None:
    if transform is None:
        return None
    require_node(transform, "vtkMRMLTransformNode", role)
    return mapping_through(ancestry(transform))


def registration_job(
    pair: PairNodes, initial: Node | None, masks: tuple[Node | None, ...], settings: RegistrationSettings, update: bool
) -> Job[RegistrationNodes]:
    fixed, moving, placed, start = pair.fixed, pair.moving, pair.placed(), _mapping(initial, "initial transform")
    if initial in ancestry(moving.GetParentTransformNode()):
        start = mapping_through([])  # it has put the moving scan in place already
    task = RegistrationTask(placed, start, tuple(each and placed_structures(each, "mask") for each in masks), settings)
    read, moving_parent = stamps_of([*pair.inputs, initial, *masks]), moving.GetTransformNodeID()
    result: Registration = yield task
    names = {"fixed": fixed.GetName(), "moving": moving.GetName()}
    summary = _("{moving} registered to {fixed} ({preset}). ").format(**names, preset=settings.preset)
    if moving_parent:
        summary += _("The moving scan was under a transform: put that one, not the scan, under the new one. ")
    with Outputs("register", [moving, fixed], read, update) as outputs:
        title = _("Registration of {moving} to {fixed}").format(**names)
        outputs.describe(
            title, quality_conclusion(result.quality, summary.strip()), summary + result.quality.summary, fixed
        )
        transform = outputs.node("vtkMRMLGridTransformNode", "transform", _("to {fixed}").format(**names))
        guided = Guided(guided_by=settings.guided_by, guided_by_landmarks=settings.guided_by_landmarks)
        outputs.later(transform.SetAndObserveTransformFromParent, grid_transform(result.field))
        outputs.later(transform.SetNodeReferenceID, marks.MOVING_PARENT_ROLE, moving_parent)
        outputs.later(transform.SetAttribute, marks.GUIDED_ATTRIBUTE, json.dumps(asdict(guided)))
        transform.SetNodeReferenceID(marks.FIXED_ROLE, fixed.GetID())
        transform.SetNodeReferenceID(marks.MOVING_ROLE, moving.GetID())
        warped = outputs.volume("warped", _("warped"), result.warped, Look.like(moving))
        radius = outputs.radius(result.certainty, placed.fixed.local)
        carried = (
            outputs.segmentation("structures", _("warped structures"), result.warped_structures, is_filled=False)
            if result.warped_structures
            else None
        )
        checks = outputs.table("details", _("checks"), findings_table(result.quality))
        return RegistrationNodes(outputs.run, task, result, transform, warped, radius, carried, checks)


def check_job(pair: PairNodes, transform: Node, reverse: Node | None, guided: Guided, update: bool) -> Job[CheckNodes]:
    """What a transform of ours was guided by counts as `guided` too."""
    mapping = _mapping(transform, "transform")
    if mapping is None:
        raise InputError("there is no transform to check")
    if parent := skipped_parent(transform, pair.moving):
        raise InputError(
            f"{transform.GetName()} was found with the moving scan under {parent.GetName()}; put it there again"
        )
    ours = Guided(**json.loads(transform.GetAttribute(marks.GUIDED_ATTRIBUTE) or "{}"))
    task = CheckTask(pair.placed(transform), mapping, _mapping(reverse, "reverse transform"), guided | ours)
    read = stamps_of([*pair.inputs, transform, reverse])
    result: Check = yield task
    with Outputs("check", [transform, pair.fixed], read, update) as outputs:
        title = _("Checks of {name}").format(name=transform.GetName())
        outputs.describe(title, quality_conclusion(result.quality, f"{title}."), result.quality.summary, pair.fixed)
        warped = outputs.volume("warped", _("warped"), result.warped, Look.like(pair.moving))
        known = None
        if result.known is not None:
            known = outputs.coverage("known", _("coverage"), replace(result.jacobian, values=result.known))
        jacobian = outputs.volume("jacobian", _("Jacobian"), result.jacobian, Look("change", 0, 2), known)
        return CheckNodes(
            outputs.run,
            task,
            result,
            outputs.table("details", _("checks"), findings_table(result.quality)),
            jacobian,
            warped,
        )
