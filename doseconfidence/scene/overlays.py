"""How a result volume looks in the slice views: the report's colours, and a legend."""

from dataclasses import dataclass

import numpy as np
import slicer
from slicer.i18n import tr as _

from doseconfidence.report.pictures import CHANGE_COLOURS, DOSE_COLOURS, LEEWAY_COLOURS, SPREAD_COLOURS
from doseconfidence.scene import Node
from doseconfidence.scene.nodes import nodes_of_class

_PALETTE_ATTRIBUTE = "DoseConfidence.Palette"
_ENTRIES = 256
_CLEAR_SHARE = 0.02
# For each palette: its colours, and where along them zero lies. Values near zero stay clear.
_PALETTES = {
    "dose": (DOSE_COLOURS, 0.0),
    "spread": (SPREAD_COLOURS, 0.0),
    "change": (CHANGE_COLOURS, 0.5),
    "leeway": (LEEWAY_COLOURS, 0.0),
}


def _colour_table(scene: Node, palette: str) -> Node:
    """Filled anew each time: a scene can be saved without its colour tables."""
    ours = (
        node
        for node in nodes_of_class(scene, "vtkMRMLColorTableNode")
        if node.GetAttribute(_PALETTE_ATTRIBUTE) == palette
    )
    table = next(ours, None) or scene.AddNewNodeByClass("vtkMRMLColorTableNode", f"DoseConfidence {palette}")
    (colours, zero), was_modifying = _PALETTES[palette], table.StartModify()
    table.HideFromEditorsOff()  # or the Save dialog would skip it
    table.SetAttribute(_PALETTE_ATTRIBUTE, palette)
    table.SetTypeToUser()
    table.SetNumberOfColors(_ENTRIES)
    channels = np.transpose([list(bytes.fromhex(colour[1:])) for colour in colours]) / 255
    for index, share in enumerate(np.linspace(0, 1, _ENTRIES)):
        rgb = (float(np.interp(share, np.linspace(0, 1, len(colours)), channel)) for channel in channels)
        table.SetColor(index, str(index), *rgb, float(abs(share - zero) > _CLEAR_SHARE))
    table.EndModify(was_modifying)
    return table


@dataclass(frozen=True)
class Look:
    palette: str | None
    """None for a grey image, which needs no legend."""
    low: float
    high: float
    title: str = ""

    @classmethod
    def like(cls, image: Node) -> "Look":
        display = image.GetDisplayNode()
        if display:
            return cls(None, display.GetWindowLevelMin(), display.GetWindowLevelMax())
        return cls(None, *image.GetImageData().GetScalarRange())

    def apply(self, node: Node) -> None:
        node.CreateDefaultDisplayNodes()
        display = node.GetDisplayNode()
        display.AutoWindowLevelOff()
        display.SetWindowLevelMinMax(self.low, self.high if self.high > self.low else self.low + 1)
        if self.palette:
            self._colour(node, self.palette)

    def apply_to_model(self, node: Node, scalars: str) -> None:
        node.CreateDefaultDisplayNodes()
        display = node.GetDisplayNode()
        display.SetActiveScalarName(scalars)
        display.SetScalarRangeFlag(display.UseManualScalarRange)
        display.SetScalarRange(self.low, self.high)
        display.ScalarVisibilityOn()
        self._colour(node, self.palette or "spread")

    def _colour(self, node: Node, palette: str) -> None:
        node.GetDisplayNode().SetAndObserveColorNodeID(_colour_table(node.GetScene(), palette).GetID())
        legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(node)
        legend.SetTitleText(self.title)
        legend.SetLabelFormat("%.3g")


def dose_look(top_gy: float) -> Look:
    return Look("dose", 0, top_gy, _("Dose (Gy)"))
