"""Volume nodes as images, doses and certainty maps."""

from numbers import Real
from pathlib import Path

import numpy as np

from doseconfidence.errors import InputError, concerning
from doseconfidence.io.images import ImageFile, image_suffix
from doseconfidence.io.volumes import CONTAINMENT_KEY, named_coverage, stated_containment
from doseconfidence.scene.geometry import FLIP, Node, filled_matrix, has_voxels, image_of, voxels_of, vtk_matrix
from doseconfidence.scene.placement import Placement
from doseconfidence.scene.transforms import ancestry, mapping_through
from doseconfidence.space import Affine, Array, CertaintyMap, Composite, Dose, Grid, Transform, Volume

SLICER_RT_DOSE_ATTRIBUTE = "DicomRtImport.DoseVolume"
COVERAGE_ROLE = "DoseConfidence.Coverage"
PARTLY_UNKNOWN_ATTRIBUTE = "DoseConfidence.PartlyUnknown"
"""Outlives the reference above, which Slicer drops silently when the coverage node is deleted."""
CONTAINMENT_ATTRIBUTE = "DoseConfidence.Containment"


def require_node(node: Node, class_name: str, role: str) -> None:
    if not (hasattr(node, "IsA") and node.IsA(class_name)):
        found = "nothing" if node is None else f"a {type(node).__name__}"
        raise InputError(f"the {role} must be a {class_name}, but {found} was given")


def _local_voxels(node: Node, role: str) -> tuple[Array, Grid]:
    require_node(node, "vtkMRMLVolumeNode", role)
    with concerning(node.GetName()):
        if not has_voxels(node.GetImageData()):
            raise InputError("the volume is empty")
        return voxels_of(node.GetImageData(), filled_matrix(node.GetIJKToRASMatrix))


def _source_file(node: Node) -> ImageFile | None:
    """Slicer's reader drops our header keys, so they are looked up in the file that the node came from."""
    path = Path((node.GetStorageNode() and node.GetStorageNode().GetFileName()) or "")
    return ImageFile.open(path) if image_suffix(path) == ".nrrd" and path.is_file() else None


def grid_of(node: Node) -> Grid:
    local = _local_voxels(node, "reference")[1]
    return Placement.of(node).grid(local)


def volume_of(node: Node, role: str) -> Volume:
    values, grid = _local_voxels(node, role)
    with concerning(node.GetName()):
        return Placement.of(node).volume(Volume(values.copy(), grid))


def _coverage_of(node: Node) -> Array | None:
    if coverage_node := node.GetNodeReference(COVERAGE_ROLE):
        return _local_voxels(coverage_node, "coverage")[0].copy()
    if node.GetAttribute(PARTLY_UNKNOWN_ATTRIBUTE):
        raise InputError("part of this dose is unknown, and the coverage volume that says where has left the scene")
    source = _source_file(node)
    return named_coverage(source) if source else None


def _local_dose(node: Node, role: str) -> Dose:
    gy, grid = _local_voxels(node, role)
    with concerning(node.GetName()):
        coverage = _coverage_of(node)
        if coverage is not None and coverage.shape != gy.shape:
            raise InputError("part of this dose is unknown, and it no longer fits the coverage volume that says where")
        return Dose(gy.astype(np.float32), grid, coverage)


def dose_of(node: Node, role: str = "dose") -> Dose:
    local = _local_dose(node, role)
    return Placement.of(node).dose(local)


def dose_and_mapping(dose_node: Node, transform_node: Node | None) -> tuple[Dose, Transform]:
    """The dose, never resampled, and the mapping into it. A transform that the dose is already under applies once."""
    local = _local_dose(dose_node, "dose")
    if transform_node is not None:
        require_node(transform_node, "vtkMRMLTransformNode", "transform")
    given = ancestry(transform_node)
    mapping = mapping_through(given)
    parents = mapping_through([node for node in ancestry(dose_node.GetParentTransformNode()) if node not in given])
    if isinstance(parents, Affine):
        return Placement(parents).dose(local), mapping
    return local, Composite((mapping, parents))


def certainty_of(radius: float | Node) -> CertaintyMap:
    return CertaintyMap(float(radius)) if isinstance(radius, Real) else _certainty_in(radius)


def _certainty_in(radius: Node) -> CertaintyMap:
    radius_mm = volume_of(radius, "radius")
    with concerning(radius.GetName()):
        if not isinstance(Placement.of(radius).from_world, Affine):
            raise InputError(
                "a radius volume cannot lie under a non-linear transform, which would not scale its values"
            )
        source = _source_file(radius)
        stated = radius.GetAttribute(CONTAINMENT_ATTRIBUTE) or (source.header.get(CONTAINMENT_KEY) if source else None)
        return CertaintyMap(radius_mm, stated_containment(stated))


def store_volume(node: Node, volume: Volume, coverage_node: Node | None = None, is_dose: bool = False) -> None:
    node.SetIJKToRASMatrix(vtk_matrix(FLIP @ volume.grid.index_to_lps))
    node.SetAndObserveImageData(image_of(volume.values))
    if is_dose:
        node.SetAttribute(SLICER_RT_DOSE_ATTRIBUTE, "1")
    if coverage_node is not None:
        node.SetNodeReferenceID(COVERAGE_ROLE, coverage_node.GetID())
        node.SetAttribute(PARTLY_UNKNOWN_ATTRIBUTE, "1")
    node.CreateDefaultDisplayNodes()
