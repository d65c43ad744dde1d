"""What must happen in every scene, whether or not one of our panels is ever opened. Needs no numba."""

import vtk

from doseconfidence.host.scene import Node, marks
from doseconfidence.host.scene.freshness import forget_scene, mark_runs
from doseconfidence.host.scene.nodes import nodes_of_class

_WITH_HEADER = ("vtkMRMLScalarVolumeNode", "vtkMRMLSegmentationNode", "vtkMRMLTransformNode")
_watched: list[Node] = []


def watch(scene: Node) -> None:
    if scene in _watched:
        return
    _watched[:] = [scene]
    forget_scene()
    scene.AddObserver(scene.NodeAddedEvent, _on_node_added)
    scene.AddObserver(scene.StartCloseEvent, lambda *event: forget_scene())
    scene.AddObserver(scene.EndBatchProcessEvent, lambda scene, event: mark_runs(scene))
    scene.AddObserver(scene.EndImportEvent, _unname_bands)
    for node in (node for name in _WITH_HEADER for node in nodes_of_class(scene, name)):
        marks.adopt_header(node)
    mark_runs(scene)


def _unname_bands(scene: Node, event: str) -> None:
    """Slicer names every node that it loads."""
    for series in nodes_of_class(scene, "vtkMRMLPlotSeriesNode"):
        if series.GetAttribute(marks.UNLABELLED_ATTRIBUTE):
            series.SetName("")


@vtk.calldata_type(vtk.VTK_OBJECT)
def _on_node_added(scene: Node, event: str, node: Node) -> None:
    """A node learns of its file only after it has been added."""
    if any(map(node.IsA, _WITH_HEADER)):
        marks.adopt_header(node)
        node.AddObserver(node.ReferenceAddedEvent, lambda own, event: marks.adopt_header(own))
