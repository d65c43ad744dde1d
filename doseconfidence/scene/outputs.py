"""A job's nodes, which appear all together or not at all."""

import re
from collections.abc import Sequence
from types import TracebackType

from slicer.i18n import tr as _

from doseconfidence.report.tables import Table
from doseconfidence.scene import Node, marks
from doseconfidence.scene.geometry import FLIP_VECTORS
from doseconfidence.scene.overlays import Look, dose_look
from doseconfidence.scene.runs import Run, with_parents
from doseconfidence.scene.tables import store_table
from doseconfidence.scene.volumes import store_volume
from doseconfidence.space import Array, Dose, Volume


def _item_of(node: Node) -> int:
    """The application gives each node its place in the subject hierarchy, except during batch processing."""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    return hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)


class Outputs:
    """Named after the first source, and in a folder of its study. If the block fails, they all leave the scene.

    With `update`, the nodes of the last run on the same `sources` are refilled, unless this run read one of them.
    """

    def __init__(self, job: str, sources: Sequence[Node], inputs: Sequence[Node | None], update: bool) -> None:
        self._scene, self._source, read = sources[0].GetScene(), sources[0], with_parents(inputs)
        earlier = (
            run
            for run in (Run.all_of(self._scene, job) if update else ())
            if run.referred("Source") == list(sources) and not any(node in read for node in run.referred("Output"))
        )
        self.run = next(earlier, None) or Run.new(self._scene, job, sources)
        self._nodes: list[Node] = []
        self._layers: list[Node] = []
        self._title = job

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        stale = [node for node in self.run.referred("Output") if node not in self._nodes]
        if error:
            stale += [*self._nodes, self.run.node]
        else:
            self._gather()
            self.run.refer("Output", self._nodes)
            self.run.refer("Layer", self._layers)
        for node in stale:
            helpers = []
            if node.IsA("vtkMRMLDisplayableNode"):
                helpers = [node.GetNthDisplayNode(n) for n in range(node.GetNumberOfDisplayNodes())]
            for each in (node, *helpers):
                self._scene.RemoveNode(each)

    def _gather(self) -> None:
        hierarchy, kept = self._scene.GetSubjectHierarchyNode(), self.run.referred("Output")
        folder = hierarchy.GetItemParent(_item_of(kept[0])) if kept else 0
        if not kept:
            # SlicerRT looks for a dose's unit on its study.
            source = hierarchy.GetItemByDataNode(self._source)
            study = (source and hierarchy.GetItemAncestorAtLevel(source, "Study")) or hierarchy.GetSceneItemID()
            folder = hierarchy.CreateFolderItem(study, hierarchy.GenerateUniqueItemName(self._title))
        for node in self._nodes:
            if node not in kept and not node.GetHideFromEditors():
                hierarchy.SetItemParent(_item_of(node), folder)

    def describe(self, title: str, summary: str, backdrop: Node | None, focus_mm: Array | None = None) -> None:
        self._title = title
        self.run.node.SetAttribute("Summary", summary)
        focus = None if focus_mm is None else " ".join(f"{each:.2f}" for each in focus_mm * FLIP_VECTORS)
        self.run.node.SetAttribute("FocusRAS", focus)
        self.run.refer("Backdrop", [backdrop] if backdrop else [])

    def node(self, class_name: str, key: str, label: str) -> Node:
        key = re.sub(r"[^\w.]", "_", key)
        name = self._scene.GenerateUniqueName(f"{self._source.GetName()} {label}")
        node = self.run.output(key) or self._scene.AddNewNodeByClass(class_name, name)
        self._nodes.append(node)
        self.run.set_output(key, node)
        if node.IsA("vtkMRMLTransformableNode"):
            node.SetAndObserveTransformNodeID(None)  # results are in world coordinates
        return node

    def volume(
        self, key: str, label: str, volume: Volume, look: Look, coverage: Node | None = None, is_dose: bool = False
    ) -> Node:
        node = self.node("vtkMRMLScalarVolumeNode", key, label)
        store_volume(node, volume, coverage, is_dose)
        node.SetAttribute(marks.LAYER_ATTRIBUTE, label)
        look.apply(node)
        self._layers.append(node)
        return node

    def coverage(self, key: str, label: str, coverage: Volume) -> Node:
        return self.volume(key, label, coverage, Look("spread", 0, 1, _("Share with known dose")))

    def dose(self, key: str, label: str, dose: Dose, top_gy: float, coverage: Node | None = None) -> Node:
        """A partly unknown dose refers to `coverage`, or else to a node that this adds."""
        if dose.coverage is not None and coverage is None:
            coverage_label = _("{dose}, coverage").format(dose=label)
            coverage = self.coverage(f"{key}_coverage", coverage_label, Volume(dose.coverage, dose.grid))
            self._layers.remove(coverage)
        return self.volume(key, label, Volume(dose.gy, dose.grid), dose_look(top_gy), coverage, is_dose=True)

    def show_first(self, *layers: Node) -> None:
        self._layers = [*layers, *(node for node in self._layers if node not in layers)]

    def table(self, key: str, label: str, table: Table) -> Node:
        node = self.node("vtkMRMLTableNode", key, label)
        store_table(node, table)
        node.SetLocked(True)
        return node
