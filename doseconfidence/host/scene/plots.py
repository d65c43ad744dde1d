"""DVHs in a plot view."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from slicer.i18n import tr as _

from doseconfidence.dvh import Curve
from doseconfidence.host.scene import Node, marks
from doseconfidence.host.scene.outputs import Outputs
from doseconfidence.report.pictures import printable_colours
from doseconfidence.report.tables import Table
from doseconfidence.space import Array
from doseconfidence.uncertainty import DvhBands

_STROKES = 1500
"""Across the dose axis: a few to a pixel."""
_BAND_OPACITIES = {"calibrated": 0.05, "envelope": 0.02, "extremes": 0.012, "unknown": 0.03}


class _Series(NamedTuple):
    key: str
    label: str
    """Empty for one that stays out of the legend."""
    colour: str
    percent: Array
    width: float = 2
    opacity: float = 1


def _stroke_levels_gy(levels_gy: Array) -> Array:
    return np.linspace(0, levels_gy[-1], _STROKES).repeat(2)


def _along(levels_gy: Array, percent: Array) -> Array:
    return np.interp(_stroke_levels_gy(levels_gy), levels_gy, percent)


def _band(kind: str, number: int, colour: str, levels_gy: Array, lower: Array, upper: Array) -> _Series:
    """Plot views cannot fill an area, so a band is one translucent line that runs up and down between its edges."""
    is_at_top = np.isin(np.arange(2 * _STROKES) % 4, (1, 2))
    percent = np.where(is_at_top, _along(levels_gy, upper), _along(levels_gy, lower))
    return _Series(f"{kind} {number}", "", colour, percent, opacity=_BAND_OPACITIES[kind])


def bands_chart(outputs: Outputs, dvhs: Sequence[DvhBands], confidence: float) -> Node:
    levels_gy, bands, lines = dvhs[0].levels_gy, [], []
    for number, colour in enumerate(printable_colours([each.structure for each in dvhs])):
        own = dvhs[number]
        bands += [_band(kind, number, colour, levels_gy, *edges) for kind, edges in own.bands.items()]
        lines.append(_Series(f"nominal {number}", own.structure.name, colour, _along(levels_gy, own.nominal_percent)))
    title = _("Nominal DVH and its {percent:g}% bands").format(percent=100 * confidence)
    return _chart(outputs, title, levels_gy, [*bands, *lines])


def curves_chart(outputs: Outputs, curves: Sequence[Curve]) -> Node:
    colours, series = printable_colours([each.structure for each in curves]), []
    for number, (curve, colour) in enumerate(zip(curves, colours, strict=True)):
        series += _unknown_band(number, colour, curve)
        series.append(
            _Series(f"nominal {number}", curve.structure.name, colour, _along(curve.levels_gy, curve.percent))
        )
    return _chart(outputs, _("Cumulative DVH"), curves[0].levels_gy, series)


def _unknown_band(number: int, colour: str, curve: Curve) -> list[_Series]:
    """It spans what unknown dose leaves open."""
    return (
        [_band("unknown", number, colour, curve.levels_gy, curve.percent, curve.most_percent)]
        if curve.uncovered_proportion
        else []
    )


def change_chart(outputs: Outputs, curves: Sequence[tuple[Curve, Curve]]) -> Node:
    levels_gy, series = curves[0][0].levels_gy, []
    for number, colour in enumerate(printable_colours([before.structure for before, _after in curves])):
        before, after = curves[number]
        series += _unknown_band(number, colour, after)
        series.append(_Series(f"before {number}", "", colour, _along(levels_gy, before.percent), width=1))
        series.append(
            _Series(f"after {number}", before.structure.name, colour, _along(levels_gy, after.percent), width=3)
        )
    return _chart(outputs, _("DVH before (thin) and after the edit"), levels_gy, series)


def _chart(outputs: Outputs, title: str, levels_gy: Array, series: Sequence[_Series]) -> Node:
    points = np.column_stack([_stroke_levels_gy(levels_gy), *(each.percent for each in series)])
    table = outputs.table("curves", _("DVH curves"), Table(["Gy", *(each.key for each in series)], points.tolist()))
    chart = outputs.node("vtkMRMLPlotChartNode", "chart", "DVH")
    outputs.later(_set_up, chart, title, float(levels_gy[-1]))
    for each in series:
        node = outputs.node("vtkMRMLPlotSeriesNode", each.key, each.key)
        outputs.later(_draw, node, each, table)
        outputs.later(chart.AddAndObservePlotSeriesNodeID, node.GetID())
    return chart


def _draw(node: Node, series: _Series, table: Node) -> None:
    node.SetName(series.label)
    node.SetAttribute(marks.UNLABELLED_ATTRIBUTE, None if series.label else "1")
    node.SetAndObserveTableNodeID(table.GetID())
    node.SetXColumnName("Gy")
    node.SetYColumnName(series.key)
    node.SetPlotType(node.PlotTypeScatter)
    node.SetMarkerStyle(node.MarkerStyleNone)
    node.SetLineStyle(node.LineStyleSolid)
    node.SetLineWidth(series.width)
    node.SetOpacity(series.opacity)
    node.SetColor([channel / 255 for channel in bytes.fromhex(series.colour[1:])])


def _set_up(chart: Node, title: str, top_gy: float) -> None:
    chart.RemoveAllPlotSeriesNodeIDs()
    chart.SetTitle(title)
    chart.SetTitleFontSize(14)
    chart.SetLegendFontSize(12)
    chart.SetAxisTitleFontSize(13)
    chart.SetXAxisTitle(_("Dose (Gy)"))
    chart.SetXAxisRangeAuto(False)
    chart.SetXAxisRange(0, 1.45 * top_gy)  # or the legend would cover the high doses
    chart.SetYAxisTitle(_("Volume (%)"))
    chart.SetYAxisRangeAuto(False)
    chart.SetYAxisRange(0, 102)
    chart.SetEnablePointMoveAlongX(False)
    chart.SetEnablePointMoveAlongY(False)
