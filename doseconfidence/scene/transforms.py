"""Transform nodes. The core's direction, from the reference to the moving image, is Slicer's FromParent."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from doseconfidence.errors import InputError, concerning
from doseconfidence.scene.geometry import (
    FLIP,
    FLIP_VECTORS,
    Node,
    array_of,
    has_voxels,
    image_of,
    voxels_of,
    vtk_matrix,
)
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


def ancestry(transform_node: Node | None) -> list[Node]:
    """The transform nodes from the world down to this one."""
    return [*ancestry(transform_node.GetParentTransformNode()), transform_node] if transform_node else []


def mapping_through(transform_nodes: Sequence[Node]) -> Transform:
    """From the parent of the first node to the children of the last. An `Affine` if all are linear."""
    steps = []
    for node in transform_nodes:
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


def _lps_vectors(part: Node, image: Node) -> tuple[Array, Grid]:
    if not has_voxels(image):
        raise InputError("the transform is empty")
    direction = array_of(part.GetGridDirectionMatrix())[:3, :3] if part.GetGridDirectionMatrix() else None
    vectors, grid = voxels_of(image, Grid.of((1, 1, 1), image.GetSpacing(), image.GetOrigin(), direction).index_to_lps)
    shift = part.GetDisplacementShift() if part.IsA("vtkGridTransform") else 0
    return (vectors * part.GetDisplacementScale() + shift) * FLIP_VECTORS, grid


def _from_vtk(part: Node) -> Transform:
    """Fields become the core's own: VTK would guess beyond their grids, and interpolates otherwise after a reload."""
    part.Update()
    forward: Transform
    if part.IsA("vtkLinearTransform"):
        return _lps_affine(part.GetMatrix())
    if part.IsA("vtkOrientedGridTransform"):
        forward = DisplacementField(*_lps_vectors(part, part.GetDisplacementGrid()))
    elif part.IsA("vtkOrientedBSplineTransform"):
        bulk = _lps_affine(part.GetBulkTransformMatrix()) if part.GetBulkTransformMatrix() else IDENTITY
        forward = BSpline(*_lps_vectors(part, part.GetCoefficientData()), bulk)
    else:
        return _VtkTransform(part)
    return Inverse(forward) if part.GetInverseFlag() else forward


@dataclass(frozen=True, eq=False)
class _VtkTransform(Transform):
    """One that is defined everywhere, such as a thin-plate spline."""

    transform: Node

    def map_points(self, points_mm: Array) -> Array:
        known = ~np.isnan(points_mm[:, 0])
        given, found, mapped_mm = vtk.vtkPoints(), vtk.vtkPoints(), np.full_like(points_mm, np.nan)
        given.SetData(numpy_support.numpy_to_vtk(points_mm[known] * FLIP_VECTORS, deep=True))
        found.SetDataTypeToDouble()
        self.transform.TransformPoints(given, found)
        mapped_mm[known] = numpy_support.vtk_to_numpy(found.GetData()) * FLIP_VECTORS
        return mapped_mm


def store_field(node: Node, field: DisplacementField) -> None:
    in_ras = field.grid.moved(FLIP)
    image, direction = image_of((field.displacement_mm * FLIP_VECTORS).astype(np.float64)), np.eye(4)
    image.SetOrigin(in_ras.origin_mm.tolist())
    image.SetSpacing(in_ras.spacing_mm.tolist())
    direction[:3, :3] = in_ras.direction
    transform = slicer.vtkOrientedGridTransform()
    transform.SetDisplacementGridData(image)
    transform.SetGridDirectionMatrix(vtk_matrix(direction))
    node.SetAndObserveTransformFromParent(transform)
