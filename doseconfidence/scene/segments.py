"""Segmentation nodes as structures."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import slicer
from vtk.util.numpy_support import vtk_to_numpy

from doseconfidence.errors import InputError, concerning
from doseconfidence.scene import Node, marks
from doseconfidence.scene.geometry import FLIP, filled_matrix, has_voxels, image_of, voxels_of, vtk_matrix
from doseconfidence.scene.shapes import shapes_of
from doseconfidence.scene.transforms import placement_of
from doseconfidence.scene.volumes import require_node
from doseconfidence.space import Affine, Array, Grid, Structure
from doseconfidence.space.grid import FLIP_VECTORS
from doseconfidence.space.stacking import Drawing, stacked
from doseconfidence.worker.tasks import Placed

_LABELMAP = "Binary labelmap"
_CONTOURS = "Planar contour"
_VOXELS_PER_SURFACE = 2_000_000
_SURFACE_SPACING_MM = (0.1, 2.0)


def placed_structures(node: Node, role: str) -> Placed[list[Structure]]:
    require_node(node, "vtkMRMLSegmentationNode", role)
    with concerning(node.GetName()):
        local = _local_structures(node.GetSegmentation())
    return Placed(node.GetName(), local, placement_of(node))


def placed_edits(edited: Node, structures: Node, original: Placed[list[Structure]]) -> Placed[list[Structure]]:
    """Of a copy made for editing, only what was painted or deleted: its originals may have changed since."""
    placed = placed_structures(edited, "edited structures")
    parent = structures.GetParentTransformNode() if isinstance(original.placement.from_world, Affine) else None
    if edited.GetNodeReference(marks.ORIGINAL_ROLE) is not structures or edited.GetParentTransformNode() is not parent:
        return placed
    copied = [tuple(each) for each in json.loads(edited.GetAttribute(marks.COPIED_SHAPES_ATTRIBUTE) or "[]")]
    painted = [each for each, shape in zip(placed.local, shapes_of(edited), strict=True) if shape not in copied]
    names = {each.name for each in placed.local}
    deleted = ({name for name, _checksum in copied} - names) & {each.name for each in original.local}
    if edits := [*painted, *map(Structure.empty, sorted(deleted))]:
        return replace(placed, local=edits)
    return replace(original, local=original.local[:1])  # which is judged as no edit


def store_segments(node: Node, structures: Sequence[Structure]) -> None:
    """In place of those that it has."""
    node.CreateDefaultDisplayNodes()
    node.GetSegmentation().RemoveAllSegments()
    for structure in structures:
        segment_id = node.GetSegmentation().AddEmptySegment("", structure.name, *filter(None, [structure.colour]))
        set_voxels(node, segment_id, structure)


def set_voxels(node: Node, segment_id: str, structure: Structure) -> None:
    mask = structure.mask if isinstance(structure.mask, np.ndarray) else structure.mask_on(structure.grid)
    labelmap = slicer.vtkOrientedImageData()
    labelmap.ShallowCopy(image_of(mask.astype(np.uint8)))
    labelmap.SetImageToWorldMatrix(vtk_matrix(FLIP @ structure.grid.index_to_lps))
    slicer.vtkSlicerSegmentationsModuleLogic.SetBinaryLabelmapToSegment(labelmap, node, segment_id)


def set_reference_grid(segmentation: Node, grid: Grid) -> None:
    """The voxels that Slicer converts to and paints in."""
    geometry, converter = slicer.vtkOrientedImageData(), slicer.vtkSegmentationConverter
    geometry.SetImageToWorldMatrix(vtk_matrix(FLIP @ grid.index_to_lps))
    geometry.SetDimensions(grid.size.tolist())
    segmentation.SetConversionParameter(
        converter.GetReferenceImageGeometryParameterName(), converter.SerializeImageGeometry(geometry)
    )


def _local_structures(segmentation: Node) -> list[Structure]:
    segments = [segmentation.GetNthSegment(n) for n in range(segmentation.GetNumberOfSegments())]
    if not segments:
        raise InputError("it has no segments")
    source = segmentation.GetSourceRepresentationName()
    if source == _CONTOURS:
        return stacked([Drawing(each.GetName(), _polygons_mm(each), tuple(each.GetColor())) for each in segments])
    return [_local_structure(each, source) for each in segments]


def _polygons_mm(segment: Node) -> list[Array]:
    contours = segment.GetRepresentation(_CONTOURS)
    if contours is None or not contours.GetNumberOfPoints():
        return []
    points_mm = vtk_to_numpy(contours.GetPoints().GetData()).astype(np.float64) * FLIP_VECTORS
    return [
        points_mm[corners]
        for cells in (contours.GetLines(), contours.GetPolys())
        for corners in np.split(vtk_to_numpy(cells.GetConnectivityArray()), vtk_to_numpy(cells.GetOffsetsArray()))
        if len(corners)
    ]


def _local_structure(segment: Node, source: str) -> Structure:
    name, colour = segment.GetName(), tuple(segment.GetColor())
    voxelised = segment if source == _LABELMAP else _voxelised_copy(segment, source)
    image: Node = voxelised.GetRepresentation(_LABELMAP) if voxelised else None
    if not has_voxels(image):
        return Structure.empty(name, colour)
    labels, grid = voxels_of(image, filled_matrix(image.GetImageToWorldMatrix))
    return Structure(name, labels == voxelised.GetLabelValue(), grid, colour)


def _voxelised_copy(segment: Node, source: str) -> Node:
    """Slicer would convert on the user's node, and only as finely as its reference image. None if it is empty."""
    shape = segment.GetRepresentation(source)
    if shape is None or not shape.GetNumberOfPoints():
        return None
    low_mm, high_mm = np.reshape(shape.GetBounds(), (3, 2)).T
    spacing_mm = float(np.clip(np.cbrt(np.prod(high_mm - low_mm) / _VOXELS_PER_SURFACE), *_SURFACE_SPACING_MM))
    segmentation, copy, shape_copy = slicer.vtkSegmentation(), slicer.vtkSegment(), shape.NewInstance()
    shape_copy.DeepCopy(shape)
    copy.AddRepresentation(source, shape_copy)
    segmentation.SetSourceRepresentationName(source)
    size = np.ceil((high_mm - low_mm) / spacing_mm).astype(int) + 2
    set_reference_grid(segmentation, Grid.of(tuple(size[::-1]), spacing_mm, low_mm - spacing_mm / 2).moved(FLIP))
    if not (segmentation.AddSegment(copy, "copy") and segmentation.CreateRepresentation(_LABELMAP)):
        raise InputError(f"{segment.GetName()} cannot be converted from '{source}' to a labelmap")
    return copy
