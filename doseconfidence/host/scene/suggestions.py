"""Which node a panel offers for an input that is still empty. Needs no numba."""

import re

from doseconfidence.host.scene import Node, marks
from doseconfidence.host.scene.nodes import ancestry, nodes_of_class
from doseconfidence.host.scene.runs import Run
from doseconfidence.settings.limits import CONSTRAINT_COLUMNS

_DOSE = re.compile("dose", re.IGNORECASE)
_NO_SCAN = re.compile("mask|label|radius|coverage", re.IGNORECASE)
_PLANNING = re.compile("plan|fixed|reference", re.IGNORECASE)
_EDITED = re.compile("edit|copy", re.IGNORECASE)


def _loaded(scene: Node, class_name: str) -> list[Node]:
    return [
        node
        for node in nodes_of_class(scene, class_name)
        if node.GetClassName() == class_name
        and not (node.GetHideFromEditors() or node.GetAttribute(marks.LAYER_ATTRIBUTE))
    ]


def _is_dose(node: Node) -> bool:
    return bool(node.GetAttribute(marks.SLICER_RT_DOSE_ATTRIBUTE) or _DOSE.search(node.GetName()))


def scan(scene: Node, other_than: Node | None = None) -> Node | None:
    volumes = _loaded(scene, "vtkMRMLScalarVolumeNode")
    scans = [node for node in volumes if not (_is_dose(node) or _NO_SCAN.search(node.GetName()) or node is other_than)]
    return min(scans, key=lambda node: not _PLANNING.search(node.GetName()), default=None)


def dose(scene: Node) -> Node | None:
    doses = filter(_is_dose, _loaded(scene, "vtkMRMLScalarVolumeNode"))
    return min(doses, key=lambda node: bool(_NO_SCAN.search(node.GetName())), default=None)


def mapped_dose(scene: Node) -> tuple[Node | None, Node | None]:
    """The newest propagation's or sum's nominal dose and its reference."""
    for run in Run.all_of(scene):
        if nominal := run.output("nominal"):
            return nominal, next(iter(run.referred("Backdrop")), None)
    return None, None


def skipped_parent(transform: Node, dose: Node | None) -> Node | None:
    """A transform that the moving scan was under when it was registered, and that the dose is not under."""
    parent = transform.GetNodeReference(marks.MOVING_PARENT_ROLE)
    above = ancestry(dose.GetParentTransformNode()) if dose else []
    return None if parent in above or parent in ancestry(transform) else parent


def registration(scene: Node, fixed: Node | None = None, dose: Node | None = None) -> Node | None:
    """The newest of our transforms, or the newest that leads all the way from `fixed` to `dose`."""
    transforms = filter(None, (run.output("transform") for run in Run.all_of(scene, "register")))
    fitting = (
        node
        for node in transforms
        if node.GetNodeReference(marks.FIXED_ROLE) is fixed and not skipped_parent(node, dose)
    )
    return next(fitting if fixed else transforms, None)


def radius(scene: Node, transform: Node | None) -> Node | None:
    """The estimated error of one of our transforms."""
    runs = (run for run in Run.all_of(scene, "register") if transform and run.output("transform") is transform)
    return next((run.output("radius") for run in runs), None)


def structures(scene: Node, image: Node | None) -> Node | None:
    def unlikeliness(node: Node) -> tuple[bool, bool]:
        drawn_on = node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
        return bool(_EDITED.search(node.GetName())), drawn_on is not image

    return min(_loaded(scene, "vtkMRMLSegmentationNode"), key=unlikeliness, default=None)


def edited_structures(scene: Node, original: Node | None) -> Node | None:
    others = [node for node in _loaded(scene, "vtkMRMLSegmentationNode") if node is not original]
    return next((node for node in reversed(others) if _EDITED.search(node.GetName())), None)


def constraints(scene: Node) -> Node | None:
    for node in _loaded(scene, "vtkMRMLTableNode"):
        columns = {node.GetColumnName(n).strip().lower() for n in range(node.GetNumberOfColumns())}
        if not node.GetLocked() and columns >= set(CONSTRAINT_COLUMNS):
            return node
    return None
