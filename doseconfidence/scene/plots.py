"""DVH envelopes in a plot view."""

from collections.abc import Sequence

import numpy as np
from slicer.i18n import tr as _

from doseconfidence.report.pictures import colour_of
from doseconfidence.report.tables import Table
from doseconfidence.scene import Node
from doseconfidence.scene.outputs import Outputs
from doseconfidence.uncertainty import DvhEnvelope


def envelope_chart(outputs: Outputs, envelopes: Sequence[DvhEnvelope], confidence: float) -> Node:
    """Plot views cannot fill an area, so a band is one dashed line: out along its top and back along its bottom."""
    levels_gy = envelopes[0].levels_gy
    curves = {"Gy": np.concatenate([levels_gy, levels_gy[::-1]])}
    for number, each in enumerate(envelopes):
        curves[f"nominal {number}"] = np.concatenate([each.nominal_percent, each.nominal_percent[::-1]])
        curves[f"band {number}"] = np.concatenate([each.upper_percent, each.lower_percent[::-1]])
    points = Table(list(curves), np.column_stack(list(curves.values())).tolist())
    table = outputs.table("curves", _("DVH curves"), points)
    chart = outputs.node("vtkMRMLPlotChartNode", "chart", "DVH")
    outputs.later(_set_up, chart, float(levels_gy[-1]), confidence)
    for number, each in enumerate(envelopes):
        name = each.structure.name
        for kind, label in (("nominal", name), ("band", _("{structure} envelope").format(structure=name))):
            series = outputs.node("vtkMRMLPlotSeriesNode", f"{kind}{number}", label)
            outputs.later(_draw, series, label, table, f"{kind} {number}", colour_of(each.structure))
            outputs.later(chart.AddAndObservePlotSeriesNodeID, series.GetID())
    return chart


def _draw(series: Node, label: str, table: Node, column: str, colour: str) -> None:
    is_band = column.startswith("band")
    series.SetName(label)
    series.SetAndObserveTableNodeID(table.GetID())
    series.SetXColumnName("Gy")
    series.SetYColumnName(column)
    series.SetPlotType(series.PlotTypeScatter)
    series.SetMarkerStyle(series.MarkerStyleNone)
    series.SetLineStyle(series.LineStyleDash if is_band else series.LineStyleSolid)
    series.SetLineWidth(1 if is_band else 2)
    series.SetColor([channel / 255 for channel in bytes.fromhex(colour[1:])])


def _set_up(chart: Node, top_gy: float, confidence: float) -> None:
    chart.RemoveAllPlotSeriesNodeIDs()
    chart.SetTitle(_("Nominal DVH, and envelope of the {percent:g}% voxel bounds").format(percent=100 * confidence))
    chart.SetTitleFontSize(13)
    chart.SetLegendFontSize(11)
    chart.SetXAxisTitle(_("Dose (Gy)"))
    chart.SetXAxisRangeAuto(False)
    chart.SetXAxisRange(0, 1.5 * top_gy)  # or the legend would cover the high doses
    chart.SetYAxisTitle(_("Volume (%)"))
    chart.SetEnablePointMoveAlongX(False)
    chart.SetEnablePointMoveAlongY(False)
