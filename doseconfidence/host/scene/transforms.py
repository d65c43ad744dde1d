"""Transform nodes. The core's direction, from the reference to the moving image, is Slicer's FromParent."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from doseconfidence.errors import InputError, concerning
from doseconfidence.host.scene import Node, marks
from doseconfidence.host.scene.geometry import (
    FLIP,
    array_of,
    has_voxels,
    image_of,
    voxels_of,
    vtk_matrix,
)
from doseconfidence.host.scene.nodes import ancestry
from doseconfidence.host.scene.origins import header_of
from doseconfidence.io.metadata import TRANSFORM_KEY, transform_metadata_in
from doseconfidence.numerics.compute import scaled_into
from doseconfidence.settings import Guided
from doseconfidence.space import (
    IDENTITY,
    Affine,
    Array,
    BSpline,
    Composite,
    DisplacementField,
    Grid,
    ImageIdentity,
    Inverse,
    Transform,
    TransformMetadata,
    Volume,
)
from doseconfidence.space.grid import FLIP_VECTORS
from doseconfidence.space.placement import Placement
from doseconfidence.space.thin_plate import ThinPlate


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


def _metadata_of(node: Node, steps: Sequence[Transform]) -> TransformMetadata:
    """Of the mapping that it holds now, which the user may have inverted or changed."""
    stored = stored_metadata(node)
    match steps:
        case [Inverse()]:
            return stored.inverted
        case [Affine(matrix=now)] if text := node.GetAttribute(marks.LOADED_MATRIX_ATTRIBUTE):
            if np.allclose(now, loaded := np.array(json.loads(text)), atol=1e-3):
                return stored
            if np.allclose(now @ loaded, np.eye(4), atol=1e-3):
                return stored.inverted
        case [_]:
            return stored
    return replace(stored, fixed=ImageIdentity(), moving=ImageIdentity())


def stored_metadata(node: Node) -> TransformMetadata:
    header = header_of(node)
    if TRANSFORM_KEY in header or not (guided := node.GetAttribute(marks.GUIDED_ATTRIBUTE)):
        return transform_metadata_in(header)

    # A scene of release 0.1.0 refers to the two scans instead.
    def identity(role: str) -> ImageIdentity:
        image = (scan := node.GetNodeReference(role)) and scan.GetImageData()
        return (
            replace(ImageIdentity.of(Volume(*voxels_of(image, FLIP))), grid="")
            if has_voxels(image)
            else ImageIdentity()
        )

    return TransformMetadata(identity(marks.FIXED_ROLE), identity(marks.MOVING_ROLE), Guided(**json.loads(guided)))


def mapping_through(transform_nodes: Sequence[Node]) -> Transform:
    """From the parent of the first node to the children of the last. An `Affine` if all are linear."""
    steps, stated = [], []
    for node in transform_nodes:
        _refuse_slicer_rts_field(node)
        parts = vtk.vtkCollection()
        slicer.vtkMRMLTransformNode.FlattenGeneralTransform(parts, node.GetTransformFromParent())
        with concerning(node.GetName()):
            steps += (own := [_from_vtk(parts.GetItemAsObject(n)) for n in range(parts.GetNumberOfItems())])
            stated.append(_metadata_of(node, own))
    if not steps:
        return IDENTITY
    metadata = reduce(TransformMetadata.followed_by, stated)
    matrices = [each.matrix for each in reversed(steps) if isinstance(each, Affine)]
    if len(matrices) == len(steps):
        return Affine(reduce(np.matmul, matrices), metadata=metadata)
    if len(steps) == 1 and isinstance(steps[0], DisplacementField):
        return replace(steps[0], metadata=metadata)
    return Composite(tuple(steps), metadata=metadata)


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
        ends = (part.GetSourceLandmarks(), part.GetTargetLandmarks())
        sources_mm, targets_mm = (
            vtk_to_numpy(each.GetData()) * FLIP_VECTORS if each else np.empty((0, 3)) for each in ends
        )
        return ThinPlate(sources_mm, targets_mm, part.GetBasis(), part.GetSigma(), bool(part.GetInverseFlag()))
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
