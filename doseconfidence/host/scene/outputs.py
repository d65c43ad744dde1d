"""A job's nodes, which appear all together or not at all."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import TracebackType

from slicer.i18n import tr as _

from doseconfidence.findings.outcomes import Conclusion
from doseconfidence.host.scene import Node, marks
from doseconfidence.host.scene.freshness import Stamps, remember
from doseconfidence.host.scene.geometry import image_of
from doseconfidence.host.scene.nodes import named_in, nodes_of_class
from doseconfidence.host.scene.overlays import Look, dose_look
from doseconfidence.host.scene.runs import Run
from doseconfidence.host.scene.segments import store_segments
from doseconfidence.host.scene.tables import store_table
from doseconfidence.host.scene.volumes import store_image, store_volume_header
from doseconfidence.io.metadata import CONTAINMENT_KEY, QUANTITY_KEY, dose_header, frame_header
from doseconfidence.io.volumes import coverage_checksum
from doseconfidence.report.tables import Table
from doseconfidence.space import Array, CertaintyMap, Dose, Structure, Volume
from doseconfidence.space.grid import FLIP_VECTORS


def _item_of(node: Node) -> int:
    """The application gives each node its place in the subject hierarchy, except during batch processing."""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    return hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)


class Outputs:
    """Named after `name` or the first source, and in that one's study. If the block fails, the scene stays as it was.

    With `update`, the nodes of the last run on the same `sources` are refilled, unless something else needs them.
    """

    def __init__(
        self, scene: Node, job: str, sources: Sequence[Node], read: Stamps, update: bool, name: str = ""
    ) -> None:
        self._name = name or sources[0].GetName()
        self._scene, self._source, self._read = scene, next(iter(sources), None), read
        earlier = (run for run in Run.all_of(self._scene, job) if run.referred("Source") == list(sources))
        refilled = next(filter(self._is_free, earlier), None) if update else None
        self.run = refilled or Run.new(self._scene, job, sources)
        self._added: list[Node] = [] if refilled else [self.run.node]
        self._nodes: list[Node] = []
        self._layers: list[Node] = []
        self._writes: list[Callable[[], object]] = []
        self._checksums: dict[Node, str] = {}
        self._title = job

    def _is_free(self, run: Run) -> bool:
        """Not if this job read one of its outputs, a course table names one, or a clone relies on its coverage."""
        outputs = run.referred("Output")
        others = (node for node in nodes_of_class(self._scene, "vtkMRMLScalarVolumeNode") if node not in outputs)
        needed = {node.GetNodeReferenceID(marks.COVERAGE_ROLE) for node in others}
        needed.update(identifier for stamps in self._read.values() for identifier, _stamp in stamps)
        tables = nodes_of_class(self._scene, "vtkMRMLTableNode")
        needed.update(node.GetID() for table in tables for node in named_in(table))
        return not any(node.GetID() in needed for node in outputs)

    def later(self, write: Callable[..., object], *arguments: object) -> None:
        """Once all that needs memory has been made."""
        self._writes.append(partial(write, *arguments))

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        unwanted = self._added if error else [node for node in self.run.referred("Output") if node not in self._nodes]
        if not error:
            for write in self._writes:
                write()
            self._gather()
            self.run.set_outputs(self._nodes)
            self.run.refer("Layer", self._layers)
            remember(self.run, self._read)
        for node in unwanted:
            helpers = []
            if node.IsA("vtkMRMLDisplayableNode"):
                helpers = [node.GetNthDisplayNode(n) for n in range(node.GetNumberOfDisplayNodes())]
            if node.IsA("vtkMRMLStorableNode") and node.GetStorageNode():
                helpers.append(node.GetStorageNode())
            for each in (node, *helpers):
                if self._scene.IsNodePresent(each):  # the application removes some helpers with their node
                    self._scene.RemoveNode(each)

    def _gather(self) -> None:
        hierarchy, kept = self._scene.GetSubjectHierarchyNode(), self.run.referred("Output")
        folder = hierarchy.GetItemParent(_item_of(kept[0])) if kept else 0
        if not kept:
            # SlicerRT looks for a dose's unit on its study.
            source = self._source and hierarchy.GetItemByDataNode(self._source)
            study = (source and hierarchy.GetItemAncestorAtLevel(source, "Study")) or hierarchy.GetSceneItemID()
            folder = hierarchy.CreateFolderItem(study, hierarchy.GenerateUniqueItemName(self._title))
        for node in self._nodes:
            if node not in kept and not node.GetHideFromEditors():
                hierarchy.SetItemParent(_item_of(node), folder)

    def describe(
        self, title: str, conclusion: Conclusion, summary: str, backdrop: Node | None, focus_mm: Array | None = None
    ) -> None:
        self._title = title
        self.later(self.run.conclude, conclusion)
        focus = None if focus_mm is None else " ".join(f"{each:.2f}" for each in focus_mm * FLIP_VECTORS)
        self.later(self.run.node.SetAttribute, "Summary", summary)
        self.later(self.run.node.SetAttribute, "FocusRAS", focus)
        self.later(self.run.refer, "Backdrop", [backdrop] if backdrop else [])

    def node(self, class_name: str, key: str, label: str) -> Node:
        key = re.sub(r"[^\w.]", "_", key)
        if not (node := self.run.output(key)):
            name = self._scene.GenerateUniqueName(f"{self._name} {label}")
            node = self._scene.AddNewNodeByClass(class_name, name)
            self._added.append(node)
            self.later(self.run.set_output, key, node)
        self._nodes.append(node)
        if node.IsA("vtkMRMLTransformableNode"):
            self.later(node.SetAndObserveTransformNodeID, None)  # results are in world coordinates
        return node

    def volume(
        self,
        key: str,
        label: str,
        volume: Volume,
        look: Look,
        coverage: Node | None = None,
        header: Mapping[str, str] = {},
        is_dose: bool = False,
    ) -> Node:
        node = self.node("vtkMRMLScalarVolumeNode", key, label)
        self.later(node.SetAttribute, marks.LAYER_ATTRIBUTE, label)
        stated = {**header, QUANTITY_KEY: "" if is_dose or not look.palette else key}
        stated |= frame_header(volume.grid.frame, volume.grid.origin_mm)
        look = replace(look, is_blocky=look.is_blocky or coverage is not None)
        self.later(look.apply, node)  # first, or Slicer would spend seconds on choosing a window
        self.later(store_image, node, image_of(volume.values), volume.grid, is_dose)
        self.later(lambda: store_volume_header(node, stated, coverage, self._checksums.get(coverage, "")))
        self._layers.append(node)
        return node

    def coverage(self, key: str, label: str, coverage: Volume) -> Node:
        node = self.volume(key, label, coverage, Look("spread", 0, 1, is_blocky=True))
        self._checksums[node] = coverage_checksum(coverage.values)
        return node

    def dose(self, key: str, label: str, dose: Dose, top_gy: float, coverage: Node | None = None) -> Node:
        """A partly unknown dose refers to `coverage`, or else to a node that this adds."""
        if dose.coverage is not None and coverage is None:
            coverage_label = _("{dose}, coverage").format(dose=label)
            coverage = self.coverage(f"{key}_coverage", coverage_label, Volume(dose.coverage, dose.grid))
            self.hide(coverage)
        return self.volume(
            key, label, Volume(dose.gy, dose.grid), dose_look(top_gy), coverage, dose_header(dose.metadata), True
        )

    def radius(self, certainty: CertaintyMap, scan: Volume | None) -> Node:
        look = Look.up_to("spread", certainty.shown_mm(scan), "mm", is_blocky=certainty.is_partly_unknown)
        return self.volume(
            "radius", _("radius"), certainty.volume, look, header={CONTAINMENT_KEY: str(certainty.containment)}
        )

    def segmentation(self, key: str, label: str, structures: Sequence[Structure], is_filled: bool = True) -> Node:
        node = self.node("vtkMRMLSegmentationNode", key, label)
        self.later(node.SetAttribute, marks.LAYER_ATTRIBUTE, label)
        self.later(store_segments, node, structures)
        self.later(lambda: node.GetDisplayNode().SetVisibility2DFill(is_filled))
        return node

    def hide(self, *layers: Node) -> None:
        self._layers = [node for node in self._layers if node not in layers]

    def show_first(self, *layers: Node) -> None:
        self._layers = [*layers, *(node for node in self._layers if node not in layers)]

    def table(self, key: str, label: str, table: Table) -> Node:
        node = self.node("vtkMRMLTableNode", key, label)
        self.later(store_table, node, table)
        self.later(node.SetLocked, True)
        return node
