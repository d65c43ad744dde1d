"""Handing a copy of the structures to Segment Editor."""

import slicer

from doseconfidence.host.scene import Node

_MODULE = "SegmentEditor"


def allow_overlap(scene: Node) -> Node:
    """By default, painting a target cuts the organs under the brush. Returns the editor's settings."""
    if not (editor := scene.GetSingletonNode(_MODULE, "vtkMRMLSegmentEditorNode")):
        editor = slicer.vtkMRMLSegmentEditorNode()
        editor.SetSingletonTag(_MODULE)
        editor = scene.AddNode(editor)
    editor.SetOverwriteMode(editor.OverwriteNone)
    return editor


def open_editor(structures: Node, volume: Node) -> None:
    structures.CreateDefaultDisplayNodes()
    structures.GetDisplayNode().SetVisibility(True)
    with slicer.util.NodeModify(allow_overlap(structures.GetScene())) as editor:
        editor.SetAndObserveSegmentationNode(structures)
        editor.SetAndObserveSourceVolumeNode(volume)
    slicer.util.selectModule(_MODULE)
