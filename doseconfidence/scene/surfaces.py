"""A coloured surface in the 3D view."""

from collections.abc import Callable

import numpy as np
import vtk
from vtk.util import numpy_support

from doseconfidence.scene import Node
from doseconfidence.scene.geometry import image_of
from doseconfidence.space import Array, Volume
from doseconfidence.space.grid import FLIP_VECTORS


def coloured_surface(shares: Volume, values_at: Callable[[Array], Array], name: str) -> Node:
    """Where `shares` are at half their maximum, with a value at each point."""
    contour = vtk.vtkFlyingEdges3D()
    contour.SetInputData(image_of(np.pad(shares.values, 1)))
    contour.SetValue(0, float(shares.values.max()) / 2 - 1e-3)
    contour.ComputeNormalsOff()
    contour.Update()
    surface = contour.GetOutput()
    points_mm = shares.grid.to_lps(numpy_support.vtk_to_numpy(surface.GetPoints().GetData()) - 1)
    surface.GetPoints().SetData(numpy_support.numpy_to_vtk(points_mm * FLIP_VECTORS, deep=True))
    scalars = numpy_support.numpy_to_vtk(values_at(points_mm), deep=True)
    scalars.SetName(name)
    surface.GetPointData().SetScalars(scalars)
    normals = vtk.vtkPolyDataNormals()
    normals.SetInputData(surface)
    normals.SplittingOff()
    normals.Update()
    return normals.GetOutput()
