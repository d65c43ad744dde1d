"""A job's outputs as the scene remembers them, through a hidden node that is saved with it. Needs no numba."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import slicer

from doseconfidence.errors import InputError
from doseconfidence.scene import Node, marks
from doseconfidence.scene.nodes import nodes_of_class, records_of
from doseconfidence.settings import POSITION_COLUMNS

_JOB_ATTRIBUTE = "DoseConfidence.Job"
_OPACITY = 0.5


@dataclass(frozen=True)
class Run:
    node: Node

    @classmethod
    def all_of(cls, scene: Node, job: str | None = None) -> Iterator["Run"]:
        """The newest first."""
        for node in reversed(nodes_of_class(scene, "vtkMRMLScriptedModuleNode")):
            if (found := node.GetAttribute(_JOB_ATTRIBUTE)) and job in (None, found):
                if node.GetAttribute(marks.FORMAT_ATTRIBUTE) != marks.FORMAT_VERSION:
                    raise InputError("this scene holds results of a newer DoseConfidence")
                yield cls(node)

    @classmethod
    def new(cls, scene: Node, job: str, sources: Sequence[Node]) -> "Run":
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetName(scene.GenerateUniqueName(f"DoseConfidence {job}"))
        node.HideFromEditorsOn()
        node.SetAttribute(_JOB_ATTRIBUTE, job)
        node.SetAttribute(marks.FORMAT_ATTRIBUTE, marks.FORMAT_VERSION)
        run = cls(scene.AddNode(node))
        run.refer("Source", sources)
        return run

    def referred(self, role: str) -> list[Node]:
        found = (self.node.GetNthNodeReference(role, n) for n in range(self.node.GetNumberOfNodeReferences(role)))
        return list(filter(None, found))

    def refer(self, role: str, nodes: Sequence[Node]) -> None:
        self.node.RemoveNodeReferenceIDs(role)
        for node in nodes:
            self.node.AddNodeReferenceID(role, node.GetID())

    def output(self, key: str) -> Node | None:
        return self.node.GetNodeReference(f"Output.{key}")

    def set_output(self, key: str, node: Node) -> None:
        self.node.SetNodeReferenceID(f"Output.{key}", node.GetID())

    @property
    def job(self) -> str:
        return self.node.GetAttribute(_JOB_ATTRIBUTE)

    @property
    def is_outdated(self) -> bool:
        """Whether an input or a setting has changed since the job read it."""
        return bool(self.node.GetAttribute(marks.OUTDATED_ATTRIBUTE))

    @property
    def summary(self) -> str:
        return self.node.GetAttribute("Summary") or ""

    @property
    def layers(self) -> dict[str, Node]:
        """The volumes that can be shown, by what they show. The first is the one to start with."""
        return {node.GetAttribute(marks.LAYER_ATTRIBUTE): node for node in self.referred("Layer")}

    def show_row(self, number: int) -> None:
        """Jump to the place in a row of its details, and show only that row's tissue."""
        row = records_of(self.output("details"))[number]
        if not all(row.get(name) for name in POSITION_COLUMNS):
            return
        if self.layers:
            self.show(next(iter(self.layers)))
        left_mm, posterior_mm, superior_mm = (float(row[name]) for name in POSITION_COLUMNS)
        slicer.vtkMRMLSliceNode.JumpAllSlices(self.node.GetScene(), -left_mm, -posterior_mm, superior_mm)
        if tissue := self.output("tissue"):
            for each in tissue.GetSegmentation().GetSegmentIDs():
                is_own = tissue.GetSegmentation().GetSegment(each).GetName().startswith(f"{row.get('rank')}:")
                tissue.GetDisplayNode().SetSegmentVisibility(each, is_own)

    def show(self, layer: str | None = None) -> None:
        """Put a layer over the run's backdrop in the slice views, and its chart into a plot view."""
        layers, scene = self.layers, self.node.GetScene()
        if layer is not None and layer not in layers:
            raise InputError(f"the layer must be one of {', '.join(map(repr, layers))}, not '{layer}'")
        shown, backdrop = layers[layer] if layer else next(iter(layers.values()), None), self.referred("Backdrop")
        if shown:
            views = nodes_of_class(scene, "vtkMRMLSliceCompositeNode")
            behind, in_front = (backdrop[0], shown) if backdrop else (shown, None)
            is_new = any(view.GetBackgroundVolumeID() != behind.GetID() for view in views)
            slicer.util.setSliceViewerLayers(behind, in_front, foregroundOpacity=_OPACITY, fit=is_new)
            for legend in nodes_of_class(scene, "vtkMRMLColorLegendDisplayNode"):
                legend.Modified()  # by themselves, legends follow only the user's own changes of layer
        if layer is None and (focus := self.node.GetAttribute("FocusRAS")):
            slicer.vtkMRMLSliceNode.JumpAllSlices(scene, *map(float, focus.split()))
        if layer is None and (chart := self.output("chart")):
            slicer.modules.plots.logic().ShowChartInLayout(chart)
