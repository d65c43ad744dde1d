"""The pelvic phantom as sample data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import slicer
from slicer.i18n import tr as _

from doseconfidence.phantom import PelvicCase
from doseconfidence.scene import Node
from doseconfidence.scene.geometry import FLIP, image_of, vtk_matrix
from doseconfidence.scene.jobs import Job
from doseconfidence.scene.overlays import Look, dose_look
from doseconfidence.scene.tables import constraints_node
from doseconfidence.scene.volumes import store_image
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
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetVisibility2DFill(False)
    for structure in structures:
        labelmap = slicer.vtkOrientedImageData()
        labelmap.ShallowCopy(image_of(structure.mask_on(structure.grid).astype(np.uint8)))
        labelmap.SetImageToWorldMatrix(vtk_matrix(FLIP @ structure.grid.index_to_lps))
        segment = node.GetSegmentation().AddEmptySegment("", structure.name, list(structure.colour or ()))
        slicer.vtkSlicerSegmentationsModuleLogic.SetBinaryLabelmapToSegment(labelmap, node, segment)
    return node


def phantom_job(scene: Node, voxel_mm: float = 2.0) -> Job[PhantomNodes]:
    case: PelvicCase = yield PhantomTask(voxel_mm)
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
