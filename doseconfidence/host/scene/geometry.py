"""VTK's images and RAS matrices as the core's arrays and LPS grids."""

import math

import numpy as np
import vtk
from vtk.util import numpy_support

from doseconfidence.host.scene import Node
from doseconfidence.numerics.compute import scaled_into
from doseconfidence.space import Array, Grid

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
"""From RAS to LPS, and back."""


def array_of(matrix: Node) -> Array:
    return np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])


def vtk_matrix(values: Array) -> Node:
    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(values.ravel().tolist())
    return matrix


def filled_matrix(getter: Node) -> Array:
    """Call one of VTK's `Get...Matrix(result)` methods."""
    matrix = vtk.vtkMatrix4x4()
    getter(matrix)
    return array_of(matrix)


def has_voxels(image: Node) -> bool:
    return image is not None and image.GetNumberOfPoints() > 0 and image.GetPointData().GetScalars() is not None


def voxels_of(image: Node, index_to_ras: Array) -> tuple[Array, Grid]:
    """A view of the image's memory, with a last axis of components if there are several."""
    values, shape = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars()), image.GetDimensions()[::-1]
    grid = Grid(shape, FLIP @ index_to_ras).window(image.GetExtent()[::2], shape)
    return values.reshape(*shape, *values.shape[1:]), grid


def image_of(values: Array, factors: Array | int = 1) -> Node:
    """A copy."""
    image = vtk.vtkImageData()
    image.SetDimensions(values.shape[2::-1])
    image.AllocateScalars(numpy_support.get_vtk_array_type(values.dtype), math.prod(values.shape[3:]))
    scaled_into(voxels_of(image, FLIP)[0], values, factors)
    return image
