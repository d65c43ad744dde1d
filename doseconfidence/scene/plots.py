"""DVH bands in a plot view."""

from collections.abc import Sequence

import numpy as np
from slicer.i18n import tr as _

from doseconfidence.report.pictures import colour_of
from doseconfidence.report.tables import Table
from doseconfidence.scene import Node
from doseconfidence.scene.outputs import Outputs
from doseconfidence.uncertainty import DvhBands

_LINE_STYLES = {"nominal": "Solid", "calibrated": "Dash", "envelope": "Dot", "extremes": "DashDot"}


def dvh_chart(outputs: Outputs, dvhs: Sequence[DvhBands], confidence: float) -> Node:
    """Plot views cannot fill an area, so a band is one broken line: out along its top and back along its bottom."""
    levels_gy = dvhs[0].levels_gy
    kinds = {"calibrated": _("calibrated"), "envelope": _("envelope"), "extremes": _("extremes")}
    curves, drawn = {"Gy": np.concatenate([levels_gy, levels_gy[::-1]])}, []
    for number, each in enumerate(dvhs):
        for kind, (lower, upper) in ({"nominal": (each.nominal_percent, each.nominal_percent)} | each.bands).items():
            curves[f"{kind} {number}"] = np.concatenate([upper, lower[::-1]])
            drawn.append((f"{kind} {number}", f"{each.structure.name} {kinds.get(kind, '')}".strip(), each.structure))
    points = Table(list(curves), np.column_stack(list(curves.values())).tolist())
    table = outputs.table("curves", _("DVH curves"), points)
    chart = outputs.node("vtkMRMLPlotChartNode", "chart", "DVH")
    outputs.later(_set_up, chart, float(levels_gy[-1]), confidence)
    for column, label, structure in drawn:
        series = outputs.node("vtkMRMLPlotSeriesNode", column, label)
        outputs.later(_draw, series, label, table, column, colour_of(structure))
        outputs.later(chart.AddAndObservePlotSeriesNodeID, series.GetID())
    return chart


def _draw(series: Node, label: str, table: Node, column: str, colour: str) -> None:
    style = _LINE_STYLES[column.split()[0]]
    series.SetName(label)
    series.SetAndObserveTableNodeID(table.GetID())
    series.SetXColumnName("Gy")
    series.SetYColumnName(column)
    series.SetPlotType(series.PlotTypeScatter)
    series.SetMarkerStyle(series.MarkerStyleNone)
    series.SetLineStyle(getattr(series, f"LineStyle{style}"))
    series.SetLineWidth(2 if style == "Solid" else 1)
    series.SetColor([channel / 255 for channel in bytes.fromhex(colour[1:])])


def _set_up(chart: Node, top_gy: float, confidence: float) -> None:
    chart.RemoveAllPlotSeriesNodeIDs()
    chart.SetTitle(_("Nominal DVH, with its {percent:g}% bands").format(percent=100 * confidence))
    chart.SetTitleFontSize(13)
    chart.SetLegendFontSize(10)
    chart.SetXAxisTitle(_("Dose (Gy)"))
    chart.SetXAxisRangeAuto(False)
    chart.SetXAxisRange(0, 1.5 * top_gy)  # or the legend would cover the high doses
    chart.SetYAxisTitle(_("Volume (%)"))
    chart.SetEnablePointMoveAlongX(False)
    chart.SetEnablePointMoveAlongY(False)
