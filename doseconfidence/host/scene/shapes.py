"""Checksums of the shapes of a segmentation's segments. Needs no numba.

Events cannot tell an edit: undo sends only the one that saving sends too, and both replace the labelmaps.
"""

import zlib
from functools import cache
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from doseconfidence.host.scene import Node

EDIT_EVENTS = (
    slicer.vtkSegmentation.SourceRepresentationModified,
    slicer.vtkSegmentation.SegmentAdded,
    slicer.vtkSegmentation.SegmentRemoved,
    slicer.vtkSegmentation.SegmentModified,
)
_STEPS_PER_VOXEL = 60
_MOST_REMEMBERED = 1000
_checksums: dict[tuple[int, int], dict[int, int]] = {}
"""For each label of a labelmap, by its modification time, which no other object has, and by `_glance_at` it."""


def _glance_at(labels: Any) -> int:
    """A quick checksum: a script may edit the voxels in place, which leaves their modification time as it was."""
    words, rest = np.split(labels.reshape(-1).view(np.uint8), [labels.nbytes // 512 * 512])
    return zlib.crc32(words.view(np.uint64).reshape(-1, 64).sum(1).data, zlib.crc32(rest.data))


def _of_labels(image: Node, labels: Any) -> dict[int, int]:
    """From where each row enters and leaves a label, which does not depend on where the image starts and ends."""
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


def _of_labelmap(image: Node) -> dict[int, int]:
    if not image.GetNumberOfPoints() or image.GetPointData().GetScalars() is None:
        return {}
    labels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    if (key := (image.GetMTime(), _glance_at(labels))) not in _checksums:
        if len(_checksums) >= _MOST_REMEMBERED:
            del _checksums[next(iter(_checksums))]
        _checksums[key] = _of_labels(image, labels)
    return _checksums[key]


def shapes_of(node: Node) -> list[tuple[str, int | None]]:
    """Each segment's name and checksum."""
    segmentation, of_layer = node.GetSegmentation(), cache(_of_labelmap)

    def checksum(segment: Node) -> int | None:
        shape = segment.GetRepresentation(segmentation.GetSourceRepresentationName())
        if isinstance(shape, slicer.vtkOrientedImageData):
            return of_layer(shape).get(segment.GetLabelValue())
        return zlib.crc32(vtk_to_numpy(shape.GetPoints().GetData())) if shape and shape.GetNumberOfPoints() else None

    segments = map(segmentation.GetNthSegment, range(segmentation.GetNumberOfSegments()))
    return [(each.GetName(), checksum(each)) for each in segments]
