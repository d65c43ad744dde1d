"""Slicer's *Export to file* for our volumes. Its own writer drops what they say about themselves."""

from pathlib import Path
from typing import Any

import slicer
import vtk
from slicer.i18n import tr as _

from doseconfidence.errors import InputError
from doseconfidence.host.scene import Node, marks

_COVERAGE_KEY = f"{marks.HEADER_PREFIX}Coverage"


class VolumeWriter:
    """Slicer calls these methods by their names."""

    def __init__(self, parent: Any) -> None:
        self.parent = parent
        self._node: Node = None

    def description(self) -> str:
        return _("DoseConfidence volume")

    def fileType(self) -> str:
        return "DoseConfidenceVolumeFile"

    def canWriteObjectConfidence(self, node: Node) -> float:
        if not (node and node.IsA("vtkMRMLScalarVolumeNode")):
            return 0.0
        marks.adopt_header(node)
        return 0.9 if any(each.startswith(marks.HEADER_PREFIX) for each in node.GetAttributeNames()) else 0.0

    def extensions(self, node: Node) -> list[str]:
        """An export writes a copy in a scene of its own, which only this call shows."""
        self._node = node
        formats = slicer.mrmlScene.GetDataIOManager().GetFileFormatHelper().GetITKSupportedWriteFileFormats()
        return [formats.GetValue(n) for n in range(formats.GetNumberOfValues())]

    def write(self, properties: dict[str, Any]) -> bool:
        node, self._node, path = self._node, None, Path(properties["fileName"])
        scene, is_nrrd = node.GetScene(), path.suffix.lower() in (".nrrd", ".nhdr")
        try:
            if node.GetAttribute(_COVERAGE_KEY) and (scene is not slicer.mrmlScene or not is_nrrd):
                from doseconfidence.host.scene.volumes import write_coverage_beside  # it needs numba

                write_coverage_beside(path, node)
        except (InputError, OSError) as error:
            self.parent.userMessages().AddMessage(vtk.vtkCommand.ErrorEvent, str(error))
            return False
        kind = "vtkMRMLNRRDStorageNode" if is_nrrd else "vtkMRMLVolumeArchetypeStorageNode"
        if not ((storage := node.GetStorageNode()) and storage.IsA(kind)):
            node.SetAndObserveStorageNodeID((storage := scene.AddNewNodeByClass(kind)).GetID())
        storage.SetFileName(str(path))
        storage.SetUseCompression(int(properties.get("useCompression", 1)))
        is_written = bool(storage.WriteData(node))
        self.parent.userMessages().AddMessages(storage.GetUserMessages())
        self.parent.writtenNodes = [node.GetID()] if is_written else []
        return is_written
