"""Thin-plate splines, as landmark registrations make them. The worker imports this, and so it must not need Slicer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from vtkmodules.util import numpy_support
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonTransforms import vtkThinPlateSplineTransform

from doseconfidence.scene import Node
from doseconfidence.space import Array, Transform

_FLIP = np.array([-1.0, -1.0, 1.0])


def _as_lps(points: Node) -> Array:
    return numpy_support.vtk_to_numpy(points.GetData()) * _FLIP if points else np.empty((0, 3))


def _as_vtk(points_mm: Array) -> Node:
    points = vtkPoints()
    points.SetData(numpy_support.numpy_to_vtk(np.ascontiguousarray(points_mm, np.float64), deep=True))
    return points


@dataclass(frozen=True, eq=False)
class ThinPlate(Transform):
    sources_mm: Array
    targets_mm: Array
    basis: int
    sigma: float
    is_inverted: bool

    @classmethod
    def of(cls, spline: Node) -> "ThinPlate":
        landmarks_mm = _as_lps(spline.GetSourceLandmarks()), _as_lps(spline.GetTargetLandmarks())
        return cls(*landmarks_mm, spline.GetBasis(), spline.GetSigma(), bool(spline.GetInverseFlag()))

    @cached_property
    def _spline(self) -> Node:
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
        mapped_mm[known] = numpy_support.vtk_to_numpy(found.GetData())
        return mapped_mm
