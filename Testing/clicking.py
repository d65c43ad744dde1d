"""What the tests of the panels share, on the test host and in the application."""

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

MODULES = ("QueryPhiRegistration", "DoseUncertainty", "ContourImpact")


def rows_of(table):
    """As the user reads them: by the text of the first cell, and then by heading."""
    headings = [table.horizontalHeaderItem(n).text() for n in range(table.columnCount)]
    rows = (
        [table.item(row, n).text().translate({0xA0: " ", 0x2060: None}) for n in range(len(headings))]
        for row in range(table.rowCount)
    )
    return {first: dict(zip(headings[1:], others, strict=True)) for first, *others in rows}


def slice_logic(name="Red"):
    return slicer.app.applicationLogic().GetSliceLogicByLayoutName(name)


def layers():
    view = slice_logic().GetSliceCompositeNode()
    ids = view.GetBackgroundVolumeID(), view.GetForegroundVolumeID()
    return [slicer.mrmlScene.GetNodeByID(each or "") for each in ids]


def overlay_values(name="Red"):
    """Of each pixel of a slice view's foreground, before they become colours."""
    reslice = slice_logic(name).GetForegroundLayer().GetReslice()
    reslice.Update()
    return numpy_support.vtk_to_numpy(reslice.GetOutput().GetPointData().GetScalars())


def charts():
    views = slicer.util.getNodesByClass("vtkMRMLPlotViewNode")
    return [view.GetPlotChartNode() for view in views if view.GetPlotChartNode()]


def mask_of(structures, name, volume):
    segment_id = structures.GetSegmentation().GetSegmentIdBySegmentName(name)
    return slicer.util.arrayFromSegmentBinaryLabelmap(structures, segment_id, volume) > 0


def ball(volume, centre_ras, radius_mm):
    volume.GetIJKToRASMatrix(matrix := vtk.vtkMatrix4x4())
    to_ras = slicer.util.arrayFromVTKMatrix(matrix)
    indices = np.moveaxis(np.indices(volume.GetImageData().GetDimensions()[::-1])[::-1], 0, 3)
    return np.linalg.norm(indices @ to_ras[:3, :3].T + to_ras[:3, 3] - centre_ras, axis=3) <= radius_mm


def labelmap_of(mask, volume):
    labelmap = slicer.vtkOrientedImageData()
    labelmap.SetDimensions(mask.shape[::-1])
    labelmap.GetPointData().SetScalars(numpy_support.numpy_to_vtk(mask.astype(np.uint8).ravel(), deep=True))
    volume.GetIJKToRASMatrix(matrix := vtk.vtkMatrix4x4())
    labelmap.SetImageToWorldMatrix(matrix)
    return labelmap


def box_of(widget, within):
    """Left, top, right and bottom, in pixels."""
    corner = widget.mapTo(within, widget.rect.topLeft())
    return corner.x(), corner.y(), corner.x() + widget.width, corner.y() + widget.height


def assert_answer_in_view(app, panel):
    ui, viewport = panel.ui, app.viewport_of(panel)
    app.settle()
    table, bottom_above = ui.resultsTable, 0
    for widget in (ui.conclusionFrame, *[table] * bool(table.rowCount), ui.exportButton):
        left, top, right, bottom = box_of(widget, viewport)
        assert widget.visible, widget.name
        assert 0 <= left < right <= viewport.width, widget.name
        assert bottom_above <= top < bottom <= viewport.height, widget.name
        bottom_above = bottom
    for label in (each for each in (ui.conclusionLabel, ui.remarksLabel) if each.visible):
        assert label.height >= label.heightForWidth(label.width)
    if table.rowCount:
        assert table.horizontalHeader().length() <= table.viewport().width
        assert table.verticalHeader().length() <= table.viewport().height
        for row in range(table.rowCount):
            assert table.isRowHidden(row) or table.rowHeight(row) >= table.verticalHeader().sectionSizeHint(row)
        if "Outcome" in next(iter(rows_of(table).values())):
            hidden = {table.item(row, 3).text() for row in range(table.rowCount) if table.isRowHidden(row)}
            assert hidden <= {"met"} if panel.moduleName == "QueryPhiRegistration" else not hidden
