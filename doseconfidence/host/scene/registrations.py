"""A DICOM registration as a transform node, in the direction that the standard gives it."""

import json
from pathlib import Path

import numpy as np
from slicer.i18n import tr as _

from doseconfidence.errors import InputError, concerning
from doseconfidence.host.scene import Node, marks
from doseconfidence.host.scene.geometry import FLIP, vtk_matrix
from doseconfidence.host.scene.origins import store_header
from doseconfidence.host.scene.transforms import grid_transform
from doseconfidence.host.scene.volumes import local_voxels
from doseconfidence.io import Inputs
from doseconfidence.io.files import FileName
from doseconfidence.io.metadata import transform_header
from doseconfidence.space import Affine, DisplacementField, Inverse


def _frame_of(volume: Node | None) -> str:
    return local_voxels(volume)[1].frame if volume else ""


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
        node.SetAttribute(marks.LOADED_MATRIX_ATTRIBUTE, json.dumps(field.matrix.tolist()))
    else:
        node.SetAndObserveTransformFromParent(grid_transform(field))
    if field is not transform:
        node.Inverse()
    store_header(node, transform_header(field.metadata))
    node.SetDescription("; ".join(map(str, read.findings["transform"])))
    return node
