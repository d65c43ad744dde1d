"""Draw docs/images: each panel on the test host, beside slice views that Slicer's own pipeline renders."""

import tempfile

import host
import numpy as np
import slicer
import vtk
from PIL import Image, ImageQt
from vtk.util import numpy_support

WIDTH, HEIGHT, PANEL_WIDTH = 520, 340, 580
MANAGERS = ("vtkMRMLSegmentationsDisplayableManager2D", "vtkMRMLColorLegendDisplayableManager")


def captured(window):
    window.SetSize(WIDTH, HEIGHT)
    window.Render()
    grabber = vtk.vtkWindowToImageFilter(input=window, read_front_buffer=False)
    grabber.Update()
    pixels = numpy_support.vtk_to_numpy(grabber.GetOutput().GetPointData().GetScalars())
    return Image.fromarray(np.ascontiguousarray(pixels.reshape(HEIGHT, WIDTH, -1)[::-1]))


def slice_view(logic):
    renderer, window = vtk.vtkRenderer(), vtk.vtkRenderWindow(off_screen_rendering=True, size=(WIDTH, HEIGHT))
    window.AddRenderer(renderer)
    interactor = vtk.vtkGenericRenderWindowInteractor(render_window=window)
    mapper = vtk.vtkImageMapper(input_connection=logic.GetImageDataConnection(), color_window=255, color_level=127.5)
    renderer.AddViewProp(vtk.vtkActor2D(mapper=mapper))
    factory, group = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance(), slicer.vtkMRMLDisplayableManagerGroup()
    factory.SetMRMLApplicationLogic(slicer.app.applicationLogic())
    for name in MANAGERS:
        if not factory.IsDisplayableManagerRegistered(name):
            factory.RegisterDisplayableManager(name)
    group.Initialize(factory, renderer)
    group.SetMRMLDisplayableNode(logic.GetSliceNode())
    logic.GetSliceCompositeNode().Modified()
    picture = captured(interactor.GetRenderWindow())
    group.SetMRMLDisplayableNode(None)
    return picture


def plot_view(node):
    view, chart = vtk.vtkContextView(), vtk.vtkChartXY(show_legend=True, title=node.GetTitle())
    view.GetScene().AddItem(chart)
    view.GetRenderWindow().SetOffScreenRendering(True)
    for series in map(node.GetNthPlotSeriesNode, range(node.GetNumberOfPlotSeriesNodes())):
        plot = chart.AddPlot(chart.LINE)
        plot.SetInputData(series.GetTableNode().GetTable(), series.GetXColumnName(), series.GetYColumnName())
        plot.SetColorF(*series.GetColor())
        plot.SetWidth(series.GetLineWidth())
        plot.SetLabel(series.GetName())
        plot.GetPen().SetLineType(series.GetLineStyle())
    chart.GetLegend().GetLabelProperties().SetFontSize(node.GetLegendFontSize())
    for axis, title in ((vtk.vtkAxis.BOTTOM, node.GetXAxisTitle()), (vtk.vtkAxis.LEFT, node.GetYAxisTitle())):
        chart.GetAxis(axis).SetTitle(title)
    if not node.GetXAxisRangeAuto():
        chart.GetAxis(vtk.vtkAxis.BOTTOM).SetRange(*node.GetXAxisRange())
        chart.GetAxis(vtk.vtkAxis.BOTTOM).SetBehavior(vtk.vtkAxis.FIXED)
    return captured(view.GetRenderWindow())


with tempfile.TemporaryDirectory() as scratch:
    app = host.Application(scratch)
    app.logic("DoseUncertainty").load_phantom()
    app.logic("DoseUncertainty").getParameterNode().thresholds = "70"
    for name in host.MODULES:
        panel = app.open(name)
        panel.parent.setFixedSize(PANEL_WIDTH, 2 * HEIGHT)
        app.click(panel)
        chart = panel.nodes.run.output("chart")
        views = slice_view(app.slices["Red"]), plot_view(chart) if chart else slice_view(app.slices["Yellow"])
        sheet = Image.new("RGB", (PANEL_WIDTH + WIDTH, 2 * HEIGHT))
        sheet.paste(ImageQt.fromqpixmap(host.unwrap(panel.parent).grab()))
        for row, view in enumerate(views):
            sheet.paste(view, (PANEL_WIDTH, row * HEIGHT))
        sheet.save(host.ROOT / f"docs/images/{name}.png", optimize=True)
    app.quit()
