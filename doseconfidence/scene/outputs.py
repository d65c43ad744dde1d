"""A job's new nodes, which appear all together or not at all."""

from types import TracebackType

from doseconfidence.report.tables import Table
from doseconfidence.scene.geometry import Node
from doseconfidence.scene.tables import store_table
from doseconfidence.scene.transforms import store_field
from doseconfidence.scene.volumes import store_volume
from doseconfidence.space import DisplacementField, Dose, Volume


class Outputs:
    """Adds nodes named after `source`, and takes them out again if its block fails."""

    def __init__(self, source: Node) -> None:
        self._scene, self._prefix = source.GetScene(), source.GetName()
        self._added: list[Node] = []

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        for node in self._added if error else ():
            self._scene.RemoveNode(node)

    def _add(self, class_name: str, label: str) -> Node:
        self._added.append(
            self._scene.AddNewNodeByClass(class_name, self._scene.GenerateUniqueName(f"{self._prefix} {label}"))
        )
        return self._added[-1]

    def volume(self, label: str, volume: Volume, coverage_node: Node | None = None, is_dose: bool = False) -> Node:
        node = self._add("vtkMRMLScalarVolumeNode", label)
        store_volume(node, volume, coverage_node, is_dose)
        return node

    def dose(self, label: str, dose: Dose, coverage_node: Node | None = None) -> Node:
        """A partly unknown dose refers to `coverage_node`, or else to one that this adds."""
        if dose.coverage is not None and coverage_node is None:
            coverage_node = self.volume(f"{label} coverage", Volume(dose.coverage, dose.grid))
        return self.volume(label, Volume(dose.gy, dose.grid), coverage_node, is_dose=True)

    def transform(self, label: str, field: DisplacementField) -> Node:
        node = self._add("vtkMRMLGridTransformNode", label)
        store_field(node, field)
        return node

    def table(self, label: str, table: Table) -> Node:
        node = self._add("vtkMRMLTableNode", label)
        store_table(node, table)
        return node
