"""Volume nodes as images, doses and certainty maps."""

import re
from collections.abc import Iterator
from numbers import Real
from pathlib import Path

import numpy as np
import slicer

from doseconfidence.errors import InputError, concerning
from doseconfidence.header_keys import (
    CONTAINMENT_KEY,
    COVERAGE_CHECKSUM_KEY,
    COVERAGE_KEY,
    DELIVERY_KEY,
    FORMAT_KEY,
    FORMAT_VERSION,
    QUANTITY_KEY,
)
from doseconfidence.io.volumes import (
    coverage_checksum,
    delivery_text,
    read_volume,
    require_dose,
    stated_containment,
    stated_delivery,
)
from doseconfidence.scene import Node, marks
from doseconfidence.scene.geometry import FLIP, filled_matrix, has_voxels, voxels_of, vtk_matrix
from doseconfidence.scene.nodes import nodes_of_class
from doseconfidence.scene.transforms import placement_of
from doseconfidence.space import Affine, Array, CertaintyMap, Delivery, Dose, Grid, Volume
from doseconfidence.worker.tasks import Placed

_NOT_IN_FILE_NAMES = re.compile(r"[^A-Za-z0-9 \-_.()$!~#'%^{}]")
"""What Slicer drops from a node's name to name its file."""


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


def placed_grid(node: Node) -> Grid:
    return placement_of(node).grid(_local_voxels(node, "volume")[1])


def _coverage_of(node: Node, shape: tuple[int, ...]) -> Array | None:
    """From the scene or from beside the dose's file, known by its checksum: nodes get deleted, edited and renamed."""
    marks.adopt_header(node)
    if (node.GetAttribute(FORMAT_KEY) or FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError("it was written by a newer DoseConfidence")
    if not (name := node.GetAttribute(COVERAGE_KEY)):
        return None

    def candidates() -> Iterator[Array]:
        for each in (node.GetNodeReference(marks.COVERAGE_ROLE), *nodes_of_class(node.GetScene(), node.GetClassName())):
            if each and has_voxels(each.GetImageData()):
                yield _local_voxels(each, "coverage")[0]
        folder = node.GetAttribute(marks.SOURCE_FOLDER_ATTRIBUTE)
        if folder and (file := Path(folder, Path(name).name)).is_file():
            yield read_volume(file).values

    for values in candidates():
        if values.shape == shape and coverage_checksum(values) == node.GetAttribute(COVERAGE_CHECKSUM_KEY):
            return values.copy()
    raise InputError(f"part of this dose is unknown, and no volume in the scene says where; load its {name}")


def _require_gy(node: Node) -> None:
    """SlicerRT loads a relative dose as it is stored, and notes the unit on its study."""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    study = item and hierarchy.GetItemAncestorAtLevel(item, "Study")
    unit = study and hierarchy.GetItemAttribute(study, marks.SLICER_RT_UNIT_ATTRIBUTE)
    if unit and unit.strip().upper() != "GY":
        raise InputError(f"the doses of its study are in the unit {unit}, not Gy; export the dose in Gy")


def local_dose(node: Node, role: str) -> Dose:
    gy, grid = _local_voxels(node, role)
    with concerning(node.GetName()):
        _require_gy(node)
        coverage = _coverage_of(node, gy.shape)
        require_dose(node.GetAttribute(QUANTITY_KEY))
        return Dose(gy.astype(np.float32), grid, coverage, stated_delivery(node.GetAttribute(DELIVERY_KEY)))


def placed_dose(node: Node, role: str) -> Placed[Dose]:
    local = local_dose(node, role)
    return Placed(node.GetName(), local, placement_of(node))


def certainty_of(radius: float | Node) -> CertaintyMap:
    return CertaintyMap(float(radius)) if isinstance(radius, Real) else _certainty_in(radius)


def _certainty_in(radius: Node) -> CertaintyMap:
    placed = placed_volume(radius, "radius")
    if not isinstance(placed.placement.from_world, Affine):
        raise InputError(f"{placed.name}: a radius cannot lie under a non-linear transform, which would not scale it")
    radius_mm = placed.in_world()
    marks.adopt_header(radius)
    with concerning(placed.name):
        return CertaintyMap(radius_mm, stated_containment(radius.GetAttribute(CONTAINMENT_KEY)))


def store_image(node: Node, image: Node, grid: Grid, is_dose: bool) -> None:
    with slicer.util.NodeModify(node):
        node.SetIJKToRASMatrix(vtk_matrix(FLIP @ grid.index_to_lps))
        node.SetAndObserveImageData(image)
        node.SetAttribute(marks.SLICER_RT_DOSE_ATTRIBUTE, "1" if is_dose else None)


def store_header(node: Node, coverage: Node | None, checksum: str | None, delivery: Delivery) -> None:
    """The keys that its file would have."""
    keys = {
        COVERAGE_KEY: coverage and f"{_NOT_IN_FILE_NAMES.sub('', coverage.GetName()).strip()}.nrrd",
        COVERAGE_CHECKSUM_KEY: checksum,
        DELIVERY_KEY: delivery_text(delivery),
    }
    has_keys = any(keys.values())
    node.SetNodeReferenceID(marks.COVERAGE_ROLE, coverage and coverage.GetID())
    for key, value in (keys | {FORMAT_KEY: FORMAT_VERSION if has_keys else None}).items():
        node.SetAttribute(key, value)
    if has_keys:
        save_with_attributes(node)


def save_with_attributes(node: Node) -> None:
    """Unlike the default one, this kind of storage node writes a node's attributes into the file's header."""
    if not (node.GetStorageNode() and node.GetStorageNode().IsA("vtkMRMLNRRDStorageNode")):
        node.SetAndObserveStorageNodeID(node.GetScene().AddNewNodeByClass("vtkMRMLNRRDStorageNode").GetID())
