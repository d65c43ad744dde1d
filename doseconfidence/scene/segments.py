"""Segmentation nodes as structures."""

import numpy as np
import slicer

from doseconfidence.errors import InputError, concerning
from doseconfidence.scene.geometry import Node, filled_matrix, has_voxels, voxels_of
from doseconfidence.scene.placement import Placement
from doseconfidence.scene.volumes import require_node
from doseconfidence.space import Grid, Structure

_LABELMAP = "Binary labelmap"
_VOXELS_PER_SURFACE = 2_000_000
_SURFACE_SPACING_MM = (0.1, 2.0)


def structures_of(node: Node, role: str = "structures") -> list[Structure]:
    require_node(node, "vtkMRMLSegmentationNode", role)
    segmentation, placement = node.GetSegmentation(), Placement.of(node)
    with concerning(node.GetName()):
        if not segmentation.GetNumberOfSegments():
            raise InputError("it has no segments")
        segments = map(segmentation.GetNthSegment, range(segmentation.GetNumberOfSegments()))
        return [
            placement.structure(_local_structure(each, segmentation.GetSourceRepresentationName())) for each in segments
        ]


def _local_structure(segment: Node, source: str) -> Structure:
    name, colour = segment.GetName(), tuple(segment.GetColor())
    voxelised = segment if source == _LABELMAP else _voxelised_copy(segment, source)
    image: Node = voxelised.GetRepresentation(_LABELMAP) if voxelised else None
    if not has_voxels(image):
        return Structure(name, np.zeros((1, 1, 1), bool), Grid.of((1, 1, 1)), colour)
    labels, grid = voxels_of(image, filled_matrix(image.GetImageToWorldMatrix))
    return Structure(name, labels == voxelised.GetLabelValue(), grid, colour)


def _voxelised_copy(segment: Node, source: str) -> Node:
    """Slicer would convert on the user's node, and only as finely as its reference image. None if it is empty."""
    shape = segment.GetRepresentation(source)
    if shape is None or not shape.GetNumberOfPoints():
        return None
    low_mm, high_mm = np.reshape(shape.GetBounds(), (3, 2)).T
    spacing_mm = float(np.clip(np.cbrt(np.prod(high_mm - low_mm) / _VOXELS_PER_SURFACE), *_SURFACE_SPACING_MM))
    geometry = slicer.vtkOrientedImageData()
    geometry.SetSpacing([spacing_mm] * 3)
    geometry.SetOrigin((low_mm - spacing_mm / 2).tolist())
    geometry.SetDimensions((np.ceil((high_mm - low_mm) / spacing_mm).astype(int) + 2).tolist())

    segmentation, copy, shape_copy = slicer.vtkSegmentation(), slicer.vtkSegment(), shape.NewInstance()
    shape_copy.DeepCopy(shape)
    copy.AddRepresentation(source, shape_copy)
    segmentation.SetSourceRepresentationName(source)
    converter = slicer.vtkSegmentationConverter
    segmentation.SetConversionParameter(
        converter.GetReferenceImageGeometryParameterName(), converter.SerializeImageGeometry(geometry)
    )
    if not (segmentation.AddSegment(copy, "copy") and segmentation.CreateRepresentation(_LABELMAP)):
        raise InputError(f"{segment.GetName()} cannot be converted from '{source}'; planar contours need SlicerRT")
    return copy
