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
    table, chart = (
        outputs.table("curves", _("DVH curves"), points),
        outputs.node("vtkMRMLPlotChartNode", "chart", "DVH"),
    )
    chart.RemoveAllPlotSeriesNodeIDs()
    for number, each in enumerate(envelopes):
        name = each.structure.name
        for kind, label in (("nominal", name), ("band", _("{structure} envelope").format(structure=name))):
            series = outputs.node("vtkMRMLPlotSeriesNode", f"{kind}{number}", label)
            series.SetName(label)
            series.SetAndObserveTableNodeID(table.GetID())
            series.SetXColumnName("Gy")
            series.SetYColumnName(f"{kind} {number}")
            series.SetPlotType(series.PlotTypeScatter)
            series.SetMarkerStyle(series.MarkerStyleNone)
            series.SetLineStyle(series.LineStyleSolid if kind == "nominal" else series.LineStyleDash)
            series.SetLineWidth(2 if kind == "nominal" else 1)
            series.SetColor([channel / 255 for channel in bytes.fromhex(colour_of(each.structure)[1:])])
            chart.AddAndObservePlotSeriesNodeID(series.GetID())
    chart.SetTitle(_("Nominal DVH, and envelope of the {percent:g}% voxel bounds").format(percent=100 * confidence))
    chart.SetTitleFontSize(13)
    chart.SetLegendFontSize(11)
    chart.SetXAxisTitle(_("Dose (Gy)"))
    chart.SetXAxisRangeAuto(False)
    chart.SetXAxisRange(0, 1.5 * levels_gy[-1])  # or the legend would cover the high doses
    chart.SetYAxisTitle(_("Volume (%)"))
    chart.SetEnablePointMoveAlongX(False)
    chart.SetEnablePointMoveAlongY(False)
    return chart
