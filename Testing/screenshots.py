"""Draw docs/images: each panel on the test host, beside slice views that Slicer's own pipeline renders."""

import tempfile

import host
import numpy as np
import slicer
import vtk
from PIL import Image, ImageQt
from vtk.util import numpy_support

WIDTH, HEIGHT, PANEL_WIDTH = 600, 480, 670
MANAGERS = ("vtkMRMLSegmentationsDisplayableManager2D", "vtkMRMLColorLegendDisplayableManager")


def captured(window):
    window.SetSize(WIDTH, HEIGHT)
    window.Render()
    grabber = vtk.vtkWindowToImageFilter(input=window, read_front_buffer=False)
    grabber.Update()
    pixels = numpy_support.vtk_to_numpy(grabber.GetOutput().GetPointData().GetScalars())
    return Image.fromarray(np.ascontiguousarray(pixels.reshape(HEIGHT, WIDTH, -1)[::-1]))


class SliceView:
    """It shows the legends of only those volumes that are made after it."""

    def __init__(self, logic):
        logic.ResizeSliceNode(WIDTH, HEIGHT)
        self.logic, renderer = logic, vtk.vtkRenderer()
        window = vtk.vtkRenderWindow(off_screen_rendering=True, size=(WIDTH, HEIGHT))
        window.AddRenderer(renderer)
        self.interactor = vtk.vtkGenericRenderWindowInteractor(render_window=window)
        self.mapper = vtk.vtkImageMapper(color_window=255, color_level=127.5)
        renderer.AddViewProp(vtk.vtkActor2D(mapper=self.mapper))
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(slicer.app.applicationLogic())
        for name in MANAGERS:
            if not factory.IsDisplayableManagerRegistered(name):
                factory.RegisterDisplayableManager(name)
        self.managers = slicer.vtkMRMLDisplayableManagerGroup()
        self.managers.Initialize(factory, renderer)
        self.managers.SetMRMLDisplayableNode(logic.GetSliceNode())
        legends = self.managers.GetDisplayableManagerByClassName(MANAGERS[1])
        for scene in (None, slicer.mrmlScene):  # it looks for its view only when it gets a scene
            legends.SetMRMLScene(scene)

    def picture(self):
        self.mapper.SetInputConnection(self.logic.GetImageDataConnection())
        return captured(self.interactor.GetRenderWindow())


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
    axial, sagittal = map(SliceView, app.slices.values())
    app.logic("DoseUncertainty").load_phantom()
    app.logic("DoseUncertainty").getParameterNode().thresholds = "70"
    for name in host.MODULES:
        panel = app.open(name)
        panel.parent.setFixedSize(PANEL_WIDTH, 2 * HEIGHT)
        app.click(panel)
        chart = panel.nodes.run.output("chart")
        views = axial.picture(), plot_view(chart) if chart else sagittal.picture()
        sheet = Image.new("RGB", (PANEL_WIDTH + WIDTH, 2 * HEIGHT))
        sheet.paste(ImageQt.fromqpixmap(host.unwrap(panel.parent).grab()))
        for row, view in enumerate(views):
            sheet.paste(view, (PANEL_WIDTH, row * HEIGHT))
        sheet.save(host.ROOT / f"docs/images/{name}.png", optimize=True)
    del axial, sagittal
    app.close()
