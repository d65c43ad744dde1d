"""Checksums of the shapes of a segmentation's segments. Needs no numba.

Events cannot tell an edit: undo sends only the one that saving sends too, and both replace the labelmaps.
"""

import zlib

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from doseconfidence.scene import Node

EDIT_EVENTS = (
    slicer.vtkSegmentation.SourceRepresentationModified,
    slicer.vtkSegmentation.SegmentAdded,
    slicer.vtkSegmentation.SegmentRemoved,
    slicer.vtkSegmentation.SegmentModified,
)
_STEPS_PER_VOXEL = 60
_MOST_REMEMBERED = 1000
_checksums: dict[int, dict[int, int]] = {}
"""For each label of a representation, by its modification time, which no other object has."""


def _of_labelmap(image: Node) -> dict[int, int]:
    """From where each row enters and leaves a label, which does not depend on where the image starts and ends."""
    if not image.GetNumberOfPoints() or image.GetPointData().GetScalars() is None:
        return {}
    labels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    padded = np.pad(labels, [(0, 0), (0, 0), (1, 1)])
    flat = padded.ravel()
    steps = np.flatnonzero(flat[1:] != flat[:-1])
    image.GetImageToWorldMatrix(matrix := vtk.vtkMatrix4x4())
    axes, origin = np.hsplit(np.reshape([matrix.GetElement(*each) for each in np.ndindex(3, 4)], (3, 4)), [3])
    first = np.rint(_STEPS_PER_VOXEL * (np.linalg.solve(axes, origin)[:, 0] + image.GetExtent()[::2])).astype(np.int64)
    voxels = _STEPS_PER_VOXEL * np.column_stack(np.unravel_index(steps, padded.shape)[::-1]) + first
    placed = zlib.crc32(axes.round(4) + 0)
    left, right = flat[steps], flat[steps + 1]
    return {int(label): zlib.crc32(voxels[(left == label) | (right == label)], placed) for label in np.unique(right)}


def _checksum(segment: Node, source: str) -> int | None:
    shape = segment.GetRepresentation(source)
    if not isinstance(shape, slicer.vtkOrientedImageData):
        return zlib.crc32(vtk_to_numpy(shape.GetPoints().GetData())) if shape and shape.GetNumberOfPoints() else None
    if shape.GetMTime() not in _checksums:
        if len(_checksums) >= _MOST_REMEMBERED:
            del _checksums[next(iter(_checksums))]
        _checksums[shape.GetMTime()] = _of_labelmap(shape)
    return _checksums[shape.GetMTime()].get(segment.GetLabelValue())


def shapes_of(node: Node) -> list[tuple[str, int | None]]:
    """Each segment's name and checksum."""
    segmentation = node.GetSegmentation()
    segments = map(segmentation.GetNthSegment, range(segmentation.GetNumberOfSegments()))
    return [(each.GetName(), _checksum(each, segmentation.GetSourceRepresentationName())) for each in segments]
