"""How a result volume looks in the slice views: the report's colours, and a legend."""

import math
from dataclasses import dataclass

import numpy as np
import slicer

from doseconfidence.host.scene import Node
from doseconfidence.host.scene.nodes import nodes_of_class
from doseconfidence.report.comparison import OVERLAY_LEVELS
from doseconfidence.report.pictures import CHANGE_COLOURS, DOSE_COLOURS, EXPANSION_COLOURS, SPREAD_COLOURS

_PALETTE_ATTRIBUTE = "DoseConfidence.Palette"
_ENTRIES = 256
_CLEAR_PROPORTION = 0.02
_INTERVALS = (2, 3, 4, 5)
_LEGEND_SIZE, _LEGEND_POSITION = (0.05, 0.62), (0.5, 0.995)
"""Along the top edge, which anatomy seldom reaches."""
_OVERLAY_GREYS = range(0, 256, 255 // (OVERLAY_LEVELS - 1))
# For each palette: its colours, and where along them zero lies. Values near zero stay clear.
_PALETTES = {
    "dose": (DOSE_COLOURS, 0.0),
    "spread": (SPREAD_COLOURS, 0.0),
    "change": (CHANGE_COLOURS, 0.5),
    "leeway": (EXPANSION_COLOURS, 0.0),
    "overlay": (tuple(f"#{own:02x}{other:02x}{own:02x}" for own in _OVERLAY_GREYS for other in _OVERLAY_GREYS), -1.0),
}


def _round_steps(span: float) -> list[float]:
    power = math.floor(math.log10(span)) if span > 0 else 0
    return [float(f"{digit}e{each}") for each in (power - 1, power) for digit in (1, 2, 3, 5)]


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
    for index, proportion in enumerate(np.linspace(0, 1, _ENTRIES)):
        rgb = (float(np.interp(proportion, np.linspace(0, 1, len(colours)), channel)) for channel in channels)
        table.SetColor(index, str(index), *rgb, float(abs(proportion - zero) > _CLEAR_PROPORTION))
    table.EndModify(was_modifying)
    return table


@dataclass(frozen=True)
class Look:
    palette: str | None
    """None for a grey image, which needs no legend."""
    low: float
    high: float
    unit: str = ""
    is_blocky: bool = False
    """For a volume in which a value stands for "none" or "unknown": blended with it, its neighbours would mislead."""

    @classmethod
    def up_to(cls, palette: str, most: float, unit: str, is_blocky: bool = False) -> "Look":
        """From 0, or as far below it for a change, to a round number."""
        top = min(count * step for step in _round_steps(most) for count in _INTERVALS if count * step >= most * 0.999)
        return cls(palette, -top if _PALETTES[palette][1] else 0, top, unit, is_blocky)

    @property
    def _label_count(self) -> int:
        """As many as fall on round numbers, one of them zero."""
        span = self.high - self.low
        fitting = (
            count
            for count in _INTERVALS
            if np.isclose(span / count, _round_steps(span)).any() and round(self.low * count / span, 6) % 1 == 0
        )
        return 1 + max(fitting, default=2)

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
        display.SetInterpolate(not self.is_blocky)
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
        display.SetAmbient(0.6)  # or the shaded side would read as another value
        display.SetDiffuse(0.4)
        display.SetVisibility2D(True)
        display.SetSliceIntersectionThickness(4)
        self._colour(node, self.palette or "spread")

    def _colour(self, node: Node, palette: str) -> None:
        node.GetDisplayNode().SetAndObserveColorNodeID(_colour_table(node.GetScene(), palette).GetID())
        if palette == "overlay":  # its values only number its colours
            return
        legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(node)
        legend.SetTitleText("")  # in a large view, Slicer would draw it over the labels
        legend.SetLabelFormat(f" %g {self.unit} ")
        legend.SetNumberOfLabels(self._label_count)
        legend.SetOrientation(legend.Horizontal)
        legend.SetSize(*_LEGEND_SIZE)
        legend.SetPosition(*_LEGEND_POSITION)
        legend.GetLabelTextProperty().SetFontFamilyToArial()


def dose_look(top_gy: float) -> Look:
    return Look.up_to("dose", top_gy, "Gy")
