"""The nodes that say how the reference maps into one dose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from doseconfidence.errors import InputError, concerning
from doseconfidence.io.courses import courses_from_rows
from doseconfidence.scene import Node, marks
from doseconfidence.scene.nodes import ancestry, cells_of, nodes_of_class
from doseconfidence.scene.registrations import require_leading_from
from doseconfidence.scene.segments import placed_structures
from doseconfidence.scene.suggestions import skipped_parent
from doseconfidence.scene.transforms import mapping_through
from doseconfidence.scene.volumes import certainty_of, require_node
from doseconfidence.space import Affine, Composite, Dose, Inverse, LandmarkPairs, Landmarks, Transform
from doseconfidence.space.grid import FLIP_VECTORS
from doseconfidence.space.placement import Placement
from doseconfidence.worker.tasks import PlacedMapping

Radius = float | Node | Sequence[float | Node]


def landmarks_of(node: Node, to_local: Transform) -> Landmarks:
    require_node(node, "vtkMRMLMarkupsNode", "landmarks")
    numbers = range(node.GetNumberOfControlPoints())
    with concerning(node.GetName()):
        if any(node.GetNthControlPointPositionStatus(n) != node.PositionDefined for n in numbers):
            raise InputError("one of its points has not been placed")
        local_mm = (
            np.reshape([tuple(node.GetNthControlPointPositionVector(n)) for n in numbers], (-1, 3)) * FLIP_VECTORS
        )
        return Landmarks(tuple(map(node.GetNthControlPointLabel, numbers)), Inverse(to_local).map_points(local_mm))


@dataclass(frozen=True)
class CourseNodes:
    """As `uncertainty.Course`. A transform that a moving node is already under applies to it once."""

    dose: Node | None
    radius: Radius = ()
    transform: Node | None = None
    moving_structures: Node | None = None
    landmarks: tuple[Node, Node] | None = None
    weight: float | None = None
    fractions: int | None = None

    @property
    def radii(self) -> list[float | Node]:
        return list(self.radius) if isinstance(self.radius, list | tuple) else [self.radius]

    @property
    def inputs(self) -> list[object]:
        return [self.dose, *self.radii, self.transform, self.moving_structures, *(self.landmarks or ())]

    @property
    def skipped_parent(self) -> Node | None:
        return self.transform and self.dose and skipped_parent(self.transform, self.dose)

    def _own_parents(self, node: Node | None) -> list[Node]:
        given = ancestry(self.transform)
        return [each for each in ancestry(node.GetParentTransformNode()) if each not in given] if node else []

    def _warps(self) -> list[Node]:
        """The dose's parents if they are not linear. A dose is never resampled, so they join the mapping."""
        parents = self._own_parents(self.dose)
        return [] if isinstance(mapping_through(parents), Affine) else parents

    def _into(self, node: Node) -> Transform:
        """From where the mapping leads to a moving node's own coordinates."""
        warps, own = self._warps(), self._own_parents(node)
        if own[: len(warps)] == warps:
            return mapping_through(own[len(warps) :])
        return Composite((Inverse(mapping_through(warps)), mapping_through(own)))

    def placed_dose(self, local: Dose) -> Dose:
        """`local` is its node's own, which many courses may share."""
        if self.fractions is not None:
            local = replace(local, delivery=replace(local.delivery, fractions=self.fractions))
        return Placement(self._into(self.dose)).dose(local)

    def placed_mapping(self, reference: Node) -> PlacedMapping:
        if self.transform is not None:
            require_node(self.transform, "vtkMRMLTransformNode", "transform")
            require_leading_from(reference, self.transform)
            is_as_found = self.transform.GetTransformFromParentAs("vtkOrientedGridTransform", False, True)
            if is_as_found and self.transform.GetNodeReference(marks.MOVING_ROLE) is reference:
                names = self.transform.GetName(), reference.GetName()
                raise InputError("{} leads away from {}; invert it, or change the reference".format(*names))
        moving = pairs = None
        if self.moving_structures is not None:
            moving = placed_structures(self.moving_structures, "moving structures")
            moving = replace(moving, placement=Placement(self._into(self.moving_structures)))
        if self.landmarks:
            fixed_node, moving_node = self.landmarks
            fixed = landmarks_of(fixed_node, mapping_through(ancestry(fixed_node.GetParentTransformNode())))
            pairs = LandmarkPairs.of(fixed, landmarks_of(moving_node, self._into(moving_node)))
        transform = mapping_through([*ancestry(self.transform), *self._warps()])
        return PlacedMapping(transform, list(map(certainty_of, self.radii)), moving, pairs)


def _named(scene: Node, name: str, class_name: str) -> Node | None:
    found = [node for node in nodes_of_class(scene, class_name) if node.GetName() == name]
    if name and len(found) != 1:
        raise InputError(f"{len(found) or 'no'} nodes of the right kind are named '{name}'")
    return found[0] if name else None


def courses_in(table: Node) -> list[CourseNodes]:
    """From a course table whose cells name nodes."""
    require_node(table, "vtkMRMLTableNode", "courses")
    scene, courses = table.GetScene(), []
    with concerning(table.GetName()):
        for row in courses_from_rows(cells_of(table)):
            with concerning(row.row):
                course = CourseNodes(
                    _named(scene, row.dose, "vtkMRMLVolumeNode"),
                    [
                        each if isinstance(each, float) else _named(scene, each, "vtkMRMLVolumeNode")
                        for each in row.radii
                    ],
                    _named(scene, row.transform, "vtkMRMLTransformNode"),
                    _named(scene, row.structures, "vtkMRMLSegmentationNode"),
                    weight=row.weight,
                    fractions=row.fractions,
                )
            courses.append(course)
    return courses
