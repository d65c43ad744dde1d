"""Volume nodes as images, doses and certainty maps."""

from numbers import Real
from pathlib import Path

import numpy as np
import slicer

from doseconfidence.errors import InputError, concerning
from doseconfidence.io.images import ImageFile, image_suffix
from doseconfidence.io.volumes import CONTAINMENT_KEY, named_coverage, stated_containment
from doseconfidence.scene import Node, marks
from doseconfidence.scene.geometry import FLIP, filled_matrix, has_voxels, image_of, voxels_of, vtk_matrix
from doseconfidence.scene.runs import ancestry
from doseconfidence.scene.transforms import mapping_through, placement_of
from doseconfidence.space import Affine, Array, CertaintyMap, Composite, Dose, Grid, Structure, Transform, Volume
from doseconfidence.space.placement import Placement
from doseconfidence.worker.tasks import Placed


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


def placed_volume(node: Node, role: str) -> Placed[Volume]:
    values, grid = _local_voxels(node, role)
    with concerning(node.GetName()):
        local = Volume(values.copy(), grid)
    return Placed(node.GetName(), local, placement_of(node))


def placed_backdrop(node: Node, role: str) -> Placed[Volume]:
    """An image wanted for its geometry. Its values are only the backdrop of pictures, so any will do."""
    values, grid = _local_voxels(node, role)
    first_component = np.nan_to_num(values.reshape(*grid.shape, -1)[..., 0], posinf=0, neginf=0)
    return Placed(node.GetName(), Volume(first_component, grid), placement_of(node))


def placed_structures(node: Node, role: str) -> Placed[list[Structure]]:
    from doseconfidence.scene.segments import structures_of

    local = structures_of(node, role)
    return Placed(node.GetName(), local, Placement())


def _coverage_of(node: Node) -> Array | None:
    if coverage_node := node.GetNodeReference(marks.COVERAGE_ROLE):
        return _local_voxels(coverage_node, "coverage")[0].copy()
    if node.GetAttribute(marks.PARTLY_UNKNOWN_ATTRIBUTE):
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


def placed_dose(node: Node, role: str) -> Placed[Dose]:
    local = _local_dose(node, role)
    return Placed(node.GetName(), local, placement_of(node))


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
    placed = placed_volume(radius, "radius")
    if not isinstance(placed.placement.from_world, Affine):
        raise InputError(f"{placed.name}: a radius cannot lie under a non-linear transform, which would not scale it")
    radius_mm = placed.in_world()
    with concerning(placed.name):
        header = source.header if (source := _source_file(radius)) else {}
        stated = radius.GetAttribute(marks.CONTAINMENT_ATTRIBUTE)
        return CertaintyMap(radius_mm, stated_containment(stated or header.get(CONTAINMENT_KEY)))


def store_volume(node: Node, volume: Volume, coverage_node: Node | None = None, is_dose: bool = False) -> None:
    with slicer.util.NodeModify(node):
        node.SetIJKToRASMatrix(vtk_matrix(FLIP @ volume.grid.index_to_lps))
        node.SetAndObserveImageData(image_of(volume.values))
        node.SetAttribute(marks.SLICER_RT_DOSE_ATTRIBUTE, "1" if is_dose else None)
        node.SetNodeReferenceID(marks.COVERAGE_ROLE, coverage_node and coverage_node.GetID())
        node.SetAttribute(marks.PARTLY_UNKNOWN_ATTRIBUTE, coverage_node and "1")
    node.CreateDefaultDisplayNodes()
