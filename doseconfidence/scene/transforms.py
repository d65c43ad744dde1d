"""Transform nodes. The core's direction, from the reference to the moving image, is Slicer's FromParent."""

from collections.abc import Sequence

import numpy as np
import slicer
import vtk

from doseconfidence.compute import scaled_into
from doseconfidence.errors import InputError, concerning
from doseconfidence.scene import Node
from doseconfidence.scene.geometry import (
    FLIP,
    array_of,
    has_voxels,
    image_of,
    voxels_of,
    vtk_matrix,
)
from doseconfidence.scene.nodes import ancestry
from doseconfidence.scene.thin_plate import ThinPlate
from doseconfidence.space import (
    IDENTITY,
    Affine,
    Array,
    BSpline,
    Composite,
    DisplacementField,
    Grid,
    Inverse,
    Transform,
)
from doseconfidence.space.grid import FLIP_VECTORS
from doseconfidence.space.placement import Placement


def placement_of(node: Node) -> Placement:
    return Placement(mapping_through(ancestry(node.GetParentTransformNode())))


def _refuse_slicer_rts_field(node: Node) -> None:
    """It is the standard's field turned round, without the matrices before and after it, and may be inverted since."""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    is_from_dicom = (item := hierarchy.GetItemByDataNode(node)) and hierarchy.GetItemUID(item, "DICOM")
    if "_DeformableRegistrationGrid" in node.GetName() or (is_from_dicom and not node.IsLinear()):
        raise InputError(
            f"{node.GetName()}: SlicerRT does not load a deformable REG as DICOM defines it; take all nodes out from "
            "under it, and open the file with Load REG in Dose Uncertainty"
        )


def mapping_through(transform_nodes: Sequence[Node]) -> Transform:
    """From the parent of the first node to the children of the last. An `Affine` if all are linear."""
    steps = []
    for node in transform_nodes:
        _refuse_slicer_rts_field(node)
        parts = vtk.vtkCollection()
        slicer.vtkMRMLTransformNode.FlattenGeneralTransform(parts, node.GetTransformFromParent())
        with concerning(node.GetName()):
            steps += [_from_vtk(parts.GetItemAsObject(n)) for n in range(parts.GetNumberOfItems())]
    matrix = np.eye(4)
    for step in steps:
        if not isinstance(step, Affine):
            return Composite(tuple(steps))
        matrix = step.matrix @ matrix
    return Affine(matrix) if steps else IDENTITY


def _lps_affine(ras_matrix: Node) -> Affine:
    return Affine(FLIP @ array_of(ras_matrix) @ FLIP)


def _lps_vectors(part: Node, image: Node, precision: type) -> tuple[Array, Grid]:
    if not has_voxels(image):
        raise InputError("the transform is empty")
    direction = array_of(part.GetGridDirectionMatrix())[:3, :3] if part.GetGridDirectionMatrix() else None
    vectors, grid = voxels_of(image, Grid.of((1, 1, 1), image.GetSpacing(), image.GetOrigin(), direction).index_to_lps)
    vectors_mm = scaled_into(np.empty(vectors.shape, precision), vectors, part.GetDisplacementScale() * FLIP_VECTORS)
    if part.IsA("vtkGridTransform") and part.GetDisplacementShift():
        vectors_mm += part.GetDisplacementShift() * FLIP_VECTORS
    return vectors_mm, grid


def _from_vtk(part: Node) -> Transform:
    """Fields become the core's own: VTK would guess beyond their grids, and interpolates otherwise after a reload."""
    part.Update()
    forward: Transform
    if part.IsA("vtkLinearTransform"):
        return _lps_affine(part.GetMatrix())
    if part.IsA("vtkOrientedGridTransform"):
        forward = DisplacementField(*_lps_vectors(part, part.GetDisplacementGrid(), np.float32))
    elif part.IsA("vtkOrientedBSplineTransform"):
        bulk = _lps_affine(part.GetBulkTransformMatrix()) if part.GetBulkTransformMatrix() else IDENTITY
        forward = BSpline(*_lps_vectors(part, part.GetCoefficientData(), np.float64), bulk)
    elif part.IsA("vtkThinPlateSplineTransform"):
        return ThinPlate.of(part)
    else:
        raise InputError(f"a {part.GetClassName()} cannot be read; convert it to a grid transform")
    return Inverse(forward) if part.GetInverseFlag() else forward


def grid_transform(field: DisplacementField) -> Node:
    in_ras = field.grid.moved(FLIP)
    image, direction = image_of(field.displacement_mm, FLIP_VECTORS), np.eye(4)
    image.SetOrigin(in_ras.origin_mm.tolist())
    image.SetSpacing(in_ras.spacing_mm.tolist())
    direction[:3, :3] = in_ras.direction
    transform = slicer.vtkOrientedGridTransform()
    transform.SetDisplacementGridData(image)
    transform.SetGridDirectionMatrix(vtk_matrix(direction))
    return transform
