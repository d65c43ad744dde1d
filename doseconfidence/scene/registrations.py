"""A DICOM registration as a transform node, in the direction that the standard gives it."""

from pathlib import Path

import numpy as np
import slicer
from slicer.i18n import tr as _

from doseconfidence.errors import InputError, concerning
from doseconfidence.io import Inputs
from doseconfidence.io.files import FileName
from doseconfidence.scene import Node, marks
from doseconfidence.scene.geometry import FLIP, vtk_matrix
from doseconfidence.scene.transforms import grid_transform
from doseconfidence.space import Affine, DisplacementField, Inverse


def _frame_of(volume: Node | None) -> str:
    """Empty unless it came from Slicer's DICOM database."""
    from doseconfidence.io.dicom.datasets import frame_of, parsing, read_header  # pydicom is slow to load

    if volume is None:
        return ""
    hierarchy = volume.GetScene().GetSubjectHierarchyNode()
    by_slicer_rt = (item := hierarchy.GetItemByDataNode(volume)) and hierarchy.GetItemUID(item, "DICOMInstanceUID")
    instances = (volume.GetAttribute("DICOM.instanceUIDs") or by_slicer_rt or "").split()
    file = Path(slicer.dicomDatabase.fileForInstance(instances[0]) if instances else "")
    with parsing():
        return frame_of(read_header(file)) if file.is_file() else ""


def require_leading_from(reference: Node, transform: Node) -> None:
    if (frame := transform.GetAttribute(marks.FIXED_FRAME_ATTRIBUTE)) and _frame_of(reference) not in ("", frame):
        names = {"transform": transform.GetName(), "reference": reference.GetName()}
        raise InputError(_("{transform} was loaded for another scan than {reference}; load it again").format(**names))


def registration_node(scene: Node, file: FileName, reference: Node | None, dose: Node | None) -> Node:
    """It leads from `reference` to `dose`. Its description tells what had to be assumed."""
    read, fixed_frame = Inputs(), _frame_of(reference)
    transform = read.transform(file, fixed_frame, _frame_of(dose))
    field = transform.forward if isinstance(transform, Inverse) else transform
    if not isinstance(field, Affine | DisplacementField):
        with concerning(Path(file).name):
            raise InputError(_("a transform node cannot hold it, as parts of it are undefined; use the command line"))
    kind = "vtkMRMLLinearTransformNode" if isinstance(field, Affine) else "vtkMRMLGridTransformNode"
    node = scene.AddNewNodeByClass(kind, scene.GenerateUniqueName(_("DICOM registration")))
    if isinstance(field, Affine):
        node.SetMatrixTransformToParent(vtk_matrix(FLIP @ np.linalg.inv(field.matrix) @ FLIP))
    else:
        node.SetAndObserveTransformFromParent(grid_transform(field))
    if field is not transform:
        node.Inverse()
    node.SetAttribute(marks.FIXED_FRAME_ATTRIBUTE, fixed_frame or None)
    node.SetDescription("; ".join(read.notes["transform"]))
    return node
