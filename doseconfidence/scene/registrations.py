"""A DICOM registration as a transform node, in the direction that the standard gives it."""

from pathlib import Path

import numpy as np
import slicer
from slicer.i18n import tr as _

from doseconfidence.errors import InputError, concerning
from doseconfidence.io import Inputs
from doseconfidence.io.dicom.datasets import frame_of, parsing, read_header
from doseconfidence.io.files import FileName
from doseconfidence.scene import Node
from doseconfidence.scene.geometry import FLIP, vtk_matrix
from doseconfidence.scene.transforms import grid_transform
from doseconfidence.space import Affine, DisplacementField, Inverse


def _frame_of(volume: Node | None) -> str:
    """Empty unless it came from Slicer's DICOM database."""
    instances = ((volume and volume.GetAttribute("DICOM.instanceUIDs")) or "").split()
    file = Path(slicer.dicomDatabase.fileForInstance(instances[0]) if instances else "")
    with parsing():
        return frame_of(read_header(file)) if file.is_file() else ""


def registration_node(scene: Node, file: FileName, reference: Node | None) -> Node:
    """It leads from `reference` to the other scan. Its description tells what had to be assumed."""
    read = Inputs()
    transform = read.transform(file, _frame_of(reference))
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
    node.SetDescription("; ".join(read.notes["transform"]))
    return node
