"""A coloured surface in the 3D view."""

from collections.abc import Callable

import numpy as np
import vtk
from vtk.util import numpy_support

from doseconfidence.host.scene import Node
from doseconfidence.host.scene.geometry import image_of
from doseconfidence.space import Array, Volume
from doseconfidence.space.grid import FLIP_VECTORS


def coloured_surface(partial_volumes: Volume, values_at: Callable[[Array], Array], name: str) -> Node:
    """Where `partial_volumes` are at half their maximum, with a value at each point."""
    contour = vtk.vtkFlyingEdges3D()
    contour.SetInputData(image_of(np.pad(partial_volumes.values, 1)))
    contour.SetValue(0, float(partial_volumes.values.max()) / 2 - 1e-3)
    contour.ComputeNormalsOff()
    contour.Update()
    surface = contour.GetOutput()
    points_mm = partial_volumes.grid.to_lps(numpy_support.vtk_to_numpy(surface.GetPoints().GetData()) - 1)
    surface.GetPoints().SetData(numpy_support.numpy_to_vtk(points_mm * FLIP_VECTORS, deep=True))
    scalars = numpy_support.numpy_to_vtk(values_at(points_mm), deep=True)
    scalars.SetName(name)
    surface.GetPointData().SetScalars(scalars)
    normals = vtk.vtkPolyDataNormals()
    normals.SetInputData(surface)
    normals.SplittingOff()
    normals.Update()
    return normals.GetOutput()
