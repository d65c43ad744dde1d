"""Stand-ins for the application object, its modules and their manager. They declare members as widgets.py does."""

import slicer
from PySide6 import QtCore, QtWidgets

from slicer_host.pythonqt import wrap


class qSlicerScriptedLoadableModuleWidget(QtWidgets.QWidget):
    properties = {"isEntered": False}
    methods = ("self()", "enter()", "exit()")
    _isEntered, panel = False, None

    def self(self):
        return self.panel

    def enter(self):
        self._isEntered = True
        self.panel.enter()

    def exit(self):
        self._isEntered = False
        self.panel.exit()


class qSlicerScriptedLoadableModule(QtCore.QObject):
    properties = {"name": False, "path": False} | dict.fromkeys(
        ("title", "categories", "contributors", "helpText", "acknowledgementText", "icon", "dependencies"), True
    )
    methods = ("widgetRepresentation()",)
    widget = None

    def __init__(self, python_module):
        super().__init__()
        self.python_module, self._name, self._path = python_module, python_module.__name__, python_module.__file__
        self.instance = getattr(python_module, self._name)(wrap(self))

    def widgetRepresentation(self):
        if self.widget is None:
            self.widget = qSlicerScriptedLoadableModuleWidget()
            QtWidgets.QVBoxLayout(self.widget)
            self.widget.panel = getattr(self.python_module, f"{self._name}Widget")(wrap(self.widget))
            self.widget.panel.setup()
        return self.widget


class qSlicerModuleManager(QtCore.QObject):
    methods = ("module(QString)",)
    signals = {"moduleAboutToBeUnloaded(QString)": "unloading"}
    unloading = QtCore.Signal(str)

    def __init__(self):
        super().__init__()
        self.modules = {}

    def module(self, name):
        return self.modules.get(name)


class qSlicerLayoutManager(QtCore.QObject):
    methods = ("mrmlSliceLogics()",)

    def mrmlSliceLogics(self):
        return slicer.app.applicationLogic().GetSliceLogics()


class qSlicerModuleSelectorToolBar(QtWidgets.QToolBar):
    methods = ("selectModule(QString)",)

    def selectModule(self, name):
        self.window().on_selected(name)


class qSlicerMainWindow(QtWidgets.QMainWindow):
    methods = ("moduleSelector()",)

    def __init__(self, on_selected):
        super().__init__()
        self.setObjectName(type(self).__name__)
        self.on_selected, self.selector = on_selected, qSlicerModuleSelectorToolBar(self)

    def moduleSelector(self):
        return self.selector


class qSlicerApplication(QtWidgets.QApplication):
    methods = ("moduleManager()", "layoutManager()", "applicationLogic()", "testingEnabled()")
    signals = {"startupCompleted()": "started"}
    started = QtCore.Signal()

    def moduleManager(self):
        return self.manager

    def layoutManager(self):
        return self.findChild(qSlicerLayoutManager) or qSlicerLayoutManager(self)

    def applicationLogic(self):
        return self.logic

    def testingEnabled(self):
        return False
