"""The pelvic phantom as sample data."""

from collections.abc import Sequence
from dataclasses import dataclass

import slicer
from slicer.i18n import tr as _

from doseconfidence.host.scene import Node
from doseconfidence.host.scene.geometry import image_of
from doseconfidence.host.scene.overlays import Look, dose_look
from doseconfidence.host.scene.segments import store_segments
from doseconfidence.host.scene.tables import constraints_node
from doseconfidence.host.scene.volumes import store_image
from doseconfidence.host.steps import Steps, outcome_of
from doseconfidence.space import Structure, Volume
from doseconfidence.worker.tasks import PhantomTask

_SOFT_TISSUE = Look(None, -250, 350)


@dataclass(frozen=True)
class PhantomNodes:
    planning_ct: Node
    daily_ct: Node
    dose: Node
    structures: Node
    edited: Node
    constraints: Node


def _volume(scene: Node, name: str, volume: Volume, look: Look) -> Node:
    node = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", scene.GenerateUniqueName(name))
    look.apply(node)
    store_image(node, image_of(volume.values), volume.grid, is_dose=look.palette == "dose")
    return node


def _segmentation(name: str, structures: Sequence[Structure], ct: Node) -> Node:
    node = ct.GetScene().AddNewNodeByClass("vtkMRMLSegmentationNode", ct.GetScene().GenerateUniqueName(name))
    node.SetReferenceImageGeometryParameterFromVolumeNode(ct)
    store_segments(node, structures)
    node.GetDisplayNode().SetVisibility2DFill(False)
    return node


def phantom_steps(scene: Node, voxel_mm: float = 2.0) -> Steps[PhantomNodes]:
    case = yield from outcome_of(PhantomTask(voxel_mm))
    planning = _volume(scene, _("Planning CT"), case.planning_ct, _SOFT_TISSUE)
    edited = _segmentation(_("Edited rectum"), [case.edited_rectum], planning)
    edited.GetSegmentation().GetNthSegment(0).SetColor(1, 1, 1)
    nodes = PhantomNodes(
        planning,
        _volume(scene, _("Daily CT"), case.daily_ct, _SOFT_TISSUE),
        _volume(scene, _("Dose"), Volume(case.dose.gy, case.dose.grid), dose_look(float(case.dose.gy.max()))),
        _segmentation(_("Structures"), case.structures, planning),
        edited,
        constraints_node(scene, _("Example limits"), case.constraints),
    )
    slicer.util.setSliceViewerLayers(planning, None, fit=True)
    return nodes
