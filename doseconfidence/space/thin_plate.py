"""Thin-plate splines, as Slicer's landmark registrations make them. VTK evaluates them, so that both agree."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from doseconfidence.space.grid import Array
from doseconfidence.space.transform import Transform


def _as_vtk(points_mm: Array) -> Any:
    from vtkmodules.util.numpy_support import numpy_to_vtk  # only Slicer makes these, and it has VTK
    from vtkmodules.vtkCommonCore import vtkPoints

    points = vtkPoints()
    points.SetData(numpy_to_vtk(np.ascontiguousarray(points_mm, np.float64), deep=True))
    return points


@dataclass(frozen=True, eq=False)
class ThinPlate(Transform):
    sources_mm: Array
    targets_mm: Array
    basis: int
    sigma: float
    is_inverted: bool

    @cached_property
    def _spline(self) -> Any:
        from vtkmodules.vtkCommonTransforms import vtkThinPlateSplineTransform

        spline = vtkThinPlateSplineTransform()
        spline.SetSourceLandmarks(_as_vtk(self.sources_mm))
        spline.SetTargetLandmarks(_as_vtk(self.targets_mm))
        spline.SetBasis(self.basis)
        spline.SetSigma(self.sigma)
        if self.is_inverted:
            spline.Inverse()
        spline.Update()
        return spline

    def map_points(self, points_mm: Array) -> Array:
        known, mapped_mm = ~np.isnan(points_mm[:, 0]), np.full_like(points_mm, np.nan)
        found = _as_vtk(np.empty((0, 3)))
        self._spline.TransformPoints(_as_vtk(points_mm[known]), found)
        mapped_mm[known] = np.asarray(found.GetData())
        return mapped_mm
