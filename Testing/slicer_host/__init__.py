"""Enough of the Slicer application to load the modules and click through them: real MRML and real Qt.

With SLICER_SOURCE naming a checkout of Slicer, its own base classes, parameter wrapper and Sample Data are used.
"""

import importlib.util
import os
import sys
import time
import types
from pathlib import Path

import shiboken6
import slicer
import vtk
from clicking import MODULES, labelmap_of
from PySide6 import QtWidgets

from slicer_host import pythonqt, shell, stand_ins, widgets
from slicer_host.pythonqt import class_for, unwrap, wrap

ROOT = Path(__file__).resolve().parents[2]
CHECKOUT = tuple(ROOT / name for name in MODULES)
SLICER_SOURCE = os.environ.get("SLICER_SOURCE")
# Slicer's parameter wrapper names these, but no panel may make one.
_ONLY_NAMED = [
    "ctkCheckBox",
    "ctkCheckablePushButton",
    "ctkColorPickerButton",
    "ctkComboBox",
    "ctkDirectoryButton",
    "ctkSliderWidget",
    "ctkDoubleRangeSlider",
    "ctkDoubleSlider",
    "ctkDoubleSpinBox",
    "ctkPathLineEdit",
    "ctkRangeWidget",
    "qMRMLRangeWidget",
    "qMRMLSliderWidget",
    "qMRMLSpinBox",
]

answers = []
"""What the user will reply to the next dialogs."""
questions = []


def _asked(*question, **options):
    questions.append(question)
    return answers.pop(0)


class _FileDialog:
    getOpenFileName = getExistingDirectory = staticmethod(pythonqt.calling(_asked, "a file dialog"))


def _provide(name, module):
    sys.modules[name] = module
    if name.startswith("slicer."):
        setattr(slicer, name.removeprefix("slicer."), module)
    return module


def _executed(name, path):
    spec = importlib.util.spec_from_file_location(name, path)
    module = _provide(name, importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module


def load_modules(folders):
    """As Slicer does: every file at the top of each folder, under its own name."""
    sys.path.extend(str(folder) for folder in folders if str(folder) not in sys.path)
    return [_executed(path.stem, path) for folder in folders for path in sorted(folder.glob("*.py"))]


def _start_once():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    slicer.app = wrap(shell.qSlicerApplication(["Slicer"]))
    qt, ctk, i18n = (_provide(name, types.ModuleType(name)) for name in ("qt", "ctk", "slicer.i18n"))
    vars(qt).update(__getattr__=pythonqt.qt_class, QUiLoader=class_for(widgets.QUiLoader), QFileDialog=_FileDialog)
    vars(i18n).update(tr=lambda text: text, translate=lambda context, text: text)
    exposed = [
        *widgets.WIDGETS.values(),
        shell.qSlicerScriptedLoadableModule,
        shell.qSlicerScriptedLoadableModuleWidget,
    ]
    for kind in (*map(class_for, exposed), *(type(name, (), {"__init__": None}) for name in _ONLY_NAMED)):
        setattr(ctk if kind.__name__.startswith("ctk") else slicer, kind.__name__, kind)
    slicer.util.confirmOkCancelDisplay = slicer.util.errorDisplay = _asked
    sources = {
        "slicer.ScriptedLoadableModule": "Base/Python/slicer/ScriptedLoadableModule.py",
        "slicer.parameterNodeWrapper": "Base/Python/slicer/parameterNodeWrapper/__init__.py",
        "SampleData": "Modules/Scripted/SampleData/SampleData.py",
    }
    for name, path in sources.items():
        _executed(name, Path(SLICER_SOURCE, path)) if SLICER_SOURCE else _provide(name, stand_ins)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _on_node_leaving(scene, event, node):
    """The application takes a node's display nodes along, and logs an error when one is removed a second time."""
    if not scene.IsNodePresent(node):
        pythonqt.slot_errors.append(f"{node.GetID()} was removed twice")
    elif node.IsA("vtkMRMLSegmentationNode") and node.GetDisplayNode() and not scene.IsClosing():
        scene.RemoveNode(node.GetDisplayNode())


class Application:
    """A new scene with the logics and views that Slicer gives it, and the modules found in `module_paths`."""

    def __init__(self, scratch, module_paths=CHECKOUT):
        self._make_scene(scratch)
        self._real = unwrap(slicer.app)
        self._real.manager, self._real.logic = shell.qSlicerModuleManager(), self._logic
        for python_module in load_modules(module_paths):
            module = self._real.manager.modules[python_module.__name__] = shell.qSlicerScriptedLoadableModule(
                python_module
            )
            setattr(slicer.modules, python_module.__name__.lower(), wrap(module))
        slicer.modules.sampledata = object()
        self._window = shell.qSlicerMainWindow(self.open)
        self._real.started.emit()
        self._entered, self.module_name, self._areas = None, None, []

    def _make_scene(self, scratch):
        self.scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        self._logic = slicer.vtkSlicerApplicationLogic()
        self._logic.SetMRMLScene(self.scene)
        self._logic.SetTemporaryPath(str(scratch))
        self._logics = {
            "Colors": slicer.vtkSlicerColorLogic(),
            "Volumes": slicer.vtkSlicerVolumesLogic(),
            "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
            "Transforms": slicer.vtkSlicerTransformLogic(),
            "Plots": slicer.vtkSlicerPlotsLogic(),
        }
        slicer.modules = types.SimpleNamespace()
        for name, logic in self._logics.items():
            logic.SetMRMLApplicationLogic(self._logic)
            logic.SetMRMLScene(self.scene)
            self._logic.SetModuleLogic(name, logic)
            setattr(slicer.modules, name.lower(), types.SimpleNamespace(logic=lambda logic=logic: logic))
        cache, files = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
        cache.SetRemoteCacheDirectory(str(scratch))
        files.SetCacheManager(cache)
        self.scene.SetCacheManager(cache)
        self.scene.SetDataIOManager(files)
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene)
        self.slices, collection = {}, vtk.vtkCollection()
        for name, orientation in {"Red": "Axial", "Yellow": "Sagittal"}.items():
            logic = self.slices[name] = slicer.vtkMRMLSliceLogic()
            logic.SetMRMLApplicationLogic(self._logic)
            logic.SetMRMLScene(self.scene)
            logic.AddSliceNode(name).SetOrientation(orientation)
            logic.ResizeSliceNode(520, 340)
            collection.AddItem(logic)
        self._logic.SetSliceLogics(collection)
        self._logics["Layout"] = slicer.vtkMRMLLayoutLogic()
        self._logics["Layout"].SetMRMLScene(self.scene)
        self._logics["Layout"].GetLayoutNode().SetViewArrangement(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        self.scene.AddObserver(self.scene.NodeAboutToBeRemovedEvent, _on_node_leaving)
        self.plot_view = slicer.vtkMRMLPlotViewNode()
        self.plot_view.SetSingletonTag("PlotView1")
        self.scene.AddNode(self.plot_view)

    def quit(self):
        for name in self._real.manager.modules:
            self._real.manager.unloading.emit(name)

    def close(self):
        """Takes the scene apart in order. Left to the garbage collector, that crashes."""
        self.quit()
        for module in self._real.manager.modules.values():
            if module.widget:
                shiboken6.delete(module.widget)
        shiboken6.delete(self._window)
        self._logic.SetSliceLogics(None)
        for logic in (*self.slices.values(), *self._logics.values(), self._logic):
            logic.SetMRMLScene(None)
        self.scene.RemoveAllObservers()

    def open(self, module_name):
        """Switch to a module, and return its panel if it is one of ours."""
        if self._entered:
            self._entered.exit()
            self._entered.hide()
        self._entered, self.module_name = None, module_name
        if module_name not in MODULES:
            return None
        self._entered = self._real.manager.modules[module_name].widgetRepresentation()
        self._entered.show()
        self._entered.enter()
        return self._entered.panel

    def wait_until(self, is_over, seconds=300):
        deadline = time.monotonic() + seconds
        while not is_over():
            assert time.monotonic() < deadline, "it never happened"
            QtWidgets.QApplication.processEvents()
            time.sleep(0.001)
        QtWidgets.QApplication.processEvents()

    def settle(self):
        until = time.monotonic() + 0.05
        self.wait_until(lambda: time.monotonic() > until)

    def screenshot(self, name, is_in_manual=False):
        """Only the application has views to take one of."""

    def export(self, panel, folder):
        """Returns the folder of the report."""
        answers.append(str(folder))
        self.click(panel, "exportButton")
        return Path(panel.ui.statusLabel.text.removeprefix("Saved ")).parent

    def load_sample(self, name):
        (sample,) = (each for each in slicer.modules.sampleDataSources["DoseConfidence"] if each.sampleName == name)
        sample.customDownloader(sample)

    def choose(self, combo_box, text):
        combo_box.setCurrentText(text)
        unwrap(combo_box).activated.emit(combo_box.currentIndex)

    def click(self, panel, button="applyButton"):
        """And wait for the job that this starts."""
        widget = getattr(panel.ui, button)
        assert widget.enabled, widget.toolTip
        assert widget.visible
        widget.click()
        self.wait_until(lambda: not panel.background.is_busy)

    answers = answers

    @property
    def status(self):
        return self._window.statusBar().currentMessage()

    def paint(self, structures, name, stroke, volume, erases=False):
        """One stroke of Segment Editor's brush, given as a mask on `volume`, through the editor's own logic."""
        settings = self.scene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
        if not settings:
            settings = slicer.vtkMRMLSegmentEditorNode()
            settings.SetSingletonTag("SegmentEditor")
            self.scene.AddNode(settings)
        segment_id = structures.GetSegmentation().GetSegmentIdBySegmentName(name)
        settings.SetAndObserveSegmentationNode(structures)
        settings.SetAndObserveSourceVolumeNode(volume)
        settings.SetSelectedSegmentID(segment_id)
        editor = slicer.vtkSlicerSegmentEditorLogic()
        editor.SetMRMLScene(self.scene)
        editor.SetSegmentEditorNode(settings)
        mode = editor.ModificationModeRemove if erases else editor.ModificationModeAdd
        editor.ModifySegmentByLabelmap(structures, segment_id, labelmap_of(stroke, volume), mode, False, False)
        editor.SetMRMLScene(None)

    def viewport_of(self, panel):
        """What shows of a panel 430 px wide on a screen 1080 px high."""
        if not isinstance(viewport := unwrap(panel.parent).parentWidget(), QtWidgets.QWidget):
            self._areas.append(area := QtWidgets.QScrollArea(widgetResizable=True))
            area.setFixedSize(430, 704)
            area.setWidget(unwrap(panel.parent))
            area.show()
            viewport = area.viewport()
        return wrap(viewport)

    def logic(self, module_name):
        return getattr(sys.modules[module_name], f"{module_name}Logic")()

    def load_volume(self, path):
        return self._logics["Volumes"].AddArchetypeVolume(str(path), Path(path).stem, 0)

    def load_segmentation(self, path):
        return self._logics["Segmentations"].LoadSegmentationFromFile(str(path), False)

    def load_transform(self, path):
        return self._logics["Transforms"].AddTransform(str(path), self.scene)


_start_once()
