"""Voxels with their geometry. Positions are LPS millimetres; arrays are indexed (k, j, i)."""

from doseconfidence.space.certainty import CertaintyMap
from doseconfidence.space.deformation import Deformation, SirenDeformation, SplineDeformation
from doseconfidence.space.dose import Dose
from doseconfidence.space.dose_metadata import DoseMetadata
from doseconfidence.space.grid import Array, Grid
from doseconfidence.space.landmarks import LandmarkPairs, Landmarks
from doseconfidence.space.roles import Role
from doseconfidence.space.structure import Structure
from doseconfidence.space.transform import IDENTITY, Affine, BSpline, Composite, DisplacementField, Inverse, Transform
from doseconfidence.space.transform_metadata import ImageIdentity, TransformMetadata
from doseconfidence.space.volume import Volume

__all__ = [
    "IDENTITY",
    "Affine",
    "Array",
    "BSpline",
    "CertaintyMap",
    "Composite",
    "Deformation",
    "DisplacementField",
    "Dose",
    "DoseMetadata",
    "Grid",
    "ImageIdentity",
    "Inverse",
    "LandmarkPairs",
    "Landmarks",
    "Role",
    "SirenDeformation",
    "SplineDeformation",
    "Structure",
    "Transform",
    "TransformMetadata",
    "Volume",
]
