"""The `app` fixture in the real application. It offers what the test host's does, and fails on any error in the log."""

import os
import subprocess
import sys
import time
from pathlib import Path

import ctk
import pytest
import qt
import slicer
from clicking import MODULES, labelmap_of

ROOT = Path(__file__).resolve().parents[2]
WINDOW_PX, PANEL_WIDTH_PX = (1500, 1010), 430
"""A screen of 1080 px, less a title bar and a task bar."""
_SLICERS_OWN = "so per-segment subject hierarchy node cannot be created"
"""Its slice controllers log this when any scene with two segmentations is closed, also without this extension."""


def logged_errors(since=0):
    model = slicer.app.errorLogModel()
    levels = ("Error", "Critical", "Fatal")
    rows = range(since, model.logEntryCount())
    entries = (model.logEntryDescription(row) for row in rows if model.index(row, 2).data() in levels)
    return [line for entry in entries for line in entry.splitlines() if _SLICERS_OWN not in line]


class Application:
    def __init__(self):
        self.scene, self.window, self.answers = slicer.mrmlScene, slicer.util.mainWindow(), []
        self.questions = []
        self._dialogs = qt.QTimer()
        self._dialogs.connect("timeout()", self._answer_dialog)
        self._dialogs.start(100)

    def _answer_dialog(self):
        """With the next of `answers`: a path for a file dialog, and True or False for a question."""
        dialog = slicer.app.activeModalWidget()
        if dialog and dialog.inherits("QFileDialog") and self.answers:
            dialog.findChild("QLineEdit", "fileNameEdit").text = self.answers.pop(0)
            dialog.accept()
        elif dialog and dialog.inherits("QMessageBox"):
            self.questions.append(dialog.text)
            is_agreed = self.answers.pop(0) if self.answers else False
            button = dialog.button(qt.QMessageBox.Ok if is_agreed else qt.QMessageBox.Cancel)
            button.click() if button else dialog.reject()

    @property
    def module_name(self):
        return slicer.util.selectedModule()

    @property
    def status(self):
        return self.window.statusBar().currentMessage()

    def pass_over_log(self):
        """What is in it so far is not of our making."""
        self.settle()
        self.log_start = slicer.app.errorLogModel().logEntryCount()

    def open(self, module_name):
        slicer.util.selectModule(module_name)
        self.settle()
        return slicer.util.getModuleWidget(module_name) if module_name in MODULES else None

    def logic(self, module_name):
        return slicer.util.getModuleLogic(module_name)

    def wait_until(self, is_over, seconds=600):
        deadline = time.monotonic() + seconds
        while not is_over():
            assert time.monotonic() < deadline, "it never happened"
            slicer.app.processEvents()
            time.sleep(0.002)
        slicer.app.processEvents()

    def settle(self):
        until = time.monotonic() + 0.2
        self.wait_until(lambda: time.monotonic() > until)

    def load_sample(self, name):
        self.open("SampleData")
        slicer.util.findChild(slicer.util.getModuleWidget("SampleData").parent, f"{name}PushButton").click()

    def choose(self, combo_box, text):
        combo_box.setCurrentText(text)
        combo_box.activated(combo_box.currentIndex)

    def click(self, panel, button="applyButton"):
        widget = getattr(panel.ui, button)
        assert widget.enabled, widget.toolTip
        assert widget.visible
        widget.click()
        self.wait_until(lambda: not panel.is_busy)

    def paint(self, structures, name, stroke, volume, erases=False):
        """One stroke of Segment Editor's brush, given as a mask on `volume`."""
        self.open("SegmentEditor")
        editor = slicer.util.getModuleWidget("SegmentEditor").editor
        editor.setSegmentationNode(structures)
        editor.setSourceVolumeNode(volume)
        editor.setCurrentSegmentID(structures.GetSegmentation().GetSegmentIdBySegmentName(name))
        editor.setActiveEffectByName("Erase" if erases else "Paint")
        effect = editor.activeEffect()
        mode = effect.ModificationModeRemove if erases else effect.ModificationModeAdd
        effect.modifySelectedSegmentByLabelmap(labelmap_of(stroke, volume), mode)

    def viewport_of(self, panel):
        dock = self.window.findChild("QDockWidget", "PanelDockWidget")
        self.window.resizeDocks([dock], [PANEL_WIDTH_PX], qt.Qt.Horizontal)
        self.settle()
        assert self.window.height == WINDOW_PX[1], "the screen must be 1920 by 1080"
        assert dock.width == PANEL_WIDTH_PX
        area = panel.parent
        while not area.inherits("QScrollArea"):
            area = area.parentWidget()
        assert not area.horizontalScrollBar().maximum
        return area.viewport()

    def screenshot(self, name, is_in_manual=False):
        folder = ROOT / ("docs/images" if is_in_manual else "build/screenshots")
        folder.mkdir(parents=True, exist_ok=True)
        self.settle()
        slicer.util.forceRenderAllViews()
        assert ctk.ctkWidgetsUtils.grabWidget(self.window).save(str(folder / f"{name}.png"))

    def export(self, panel, folder):
        """Returns the folder of the report."""
        self.answers.append(str(folder))
        self.click(panel, "exportButton")
        return Path(panel.ui.statusLabel.text.removeprefix("Saved ")).parent


@pytest.fixture(scope="session")
def application():
    qt.QCoreApplication.setAttribute(qt.Qt.AA_DontUseNativeDialogs)
    started = Application()
    started.window.showNormal()
    started.window.resize(*WINDOW_PX)
    started.viewport_of(started.open(MODULES[0]))
    assert Path(sys.modules["doseconfidence"].__file__).is_relative_to(os.environ["TEST_SCRATCH"])
    assert not [each for each in logged_errors() if any(name in each for name in (*MODULES, "doseconfidence"))]
    started.answers.append(True)
    started.logic("QueryPhiRegistration").install_dependencies()
    return started


@pytest.fixture
def app(application, monkeypatch):
    application.answers[:], application.questions[:] = [], []
    application.open("Data")
    for name in MODULES:
        logic = application.logic(name)
        parameters = logic.getParameterNode()
        for setting in logic.parameters_type.outliving_scene:
            parameters.setValue(setting, parameters.default(setting).value)
        ui = slicer.util.getModuleWidget(name).ui
        for section in (each for each in vars(ui).values() if each.inherits("ctkCollapsibleButton")):
            section.collapsed = section is not ui.inputsSection
    slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
    raised = []
    application.pass_over_log()
    monkeypatch.setattr(sys, "excepthook", lambda *error, show=sys.excepthook: (raised.append(error[1]), show(*error)))
    yield application
    application.scene.Clear()
    application.settle()
    if errors := raised + logged_errors(application.log_start):
        pytest.fail("\n".join(map(str, ["Slicer logged:", *errors])), pytrace=False)


@pytest.fixture
def command():
    """The installed package's command line, in Slicer's Python: a registration differs a little by torch's version."""
    folder = Path(sys.modules["doseconfidence"].__file__).parents[1]
    code = f"import sys; sys.path.append({str(folder)!a}); from doseconfidence.cli.main import main; sys.exit(main())"

    def run(*arguments):
        done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run
