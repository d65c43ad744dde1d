"""Stand-ins for the CTK and Slicer widgets that the panels use.

`properties` (with whether each is writable), `methods` and `signals` list all that the product can reach beyond the Qt
base class. test_host.py checks them against the real headers.
"""

import xml.etree.ElementTree as ET

from PySide6 import QtCore, QtUiTools, QtWidgets

from slicer_host.pythonqt import is_standing_in, set_property, writability


class ctkCollapsibleButton(QtWidgets.QAbstractButton):
    properties = {"collapsed": True}
    _collapsed = False
    _HEADER = 24

    def __init__(self, parent=None):
        super().__init__(parent)
        self.setContentsMargins(0, self._HEADER, 0, 0)

    def _changed(self, name):
        self.setMaximumHeight(self._HEADER if self._collapsed else 1 << 20)
        self.setMinimumHeight(self._HEADER if self._collapsed else 0)

    def minimumSizeHint(self):
        return QtCore.QSize(0, self._HEADER) if self._collapsed else self.layout().totalMinimumSize()

    def paintEvent(self, event):
        option = QtWidgets.QStyleOptionButton()
        option.initFrom(self)
        option.rect.setHeight(self._HEADER)
        painter = QtWidgets.QStylePainter(self)
        painter.drawControl(QtWidgets.QStyle.ControlElement.CE_PushButton, option)
        painter.drawText(8, 17, f"{'▸' if self._collapsed else '▾'} {self.text()}")


class _ComboInBox(QtWidgets.QWidget):
    def __init__(self, parent=None):
        super().__init__(parent)
        self.scene, self.combo = None, QtWidgets.QComboBox()
        QtWidgets.QHBoxLayout(self).addWidget(self.combo)
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.combo.setSizeAdjustPolicy(QtWidgets.QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)


class qMRMLNodeComboBox(_ComboInBox):
    properties = dict.fromkeys(
        ("nodeTypes", "noneEnabled", "noneDisplay", "addEnabled", "removeEnabled", "showChildNodeTypes"), True
    )
    methods = ("setMRMLScene(vtkMRMLScene*)", "setCurrentNode(vtkMRMLNode*)", "currentNode()")
    signals = {"currentNodeChanged(vtkMRMLNode*)": "node_changed"}
    node_changed = QtCore.Signal(object)
    _nodeTypes, _noneEnabled, _noneDisplay, _showChildNodeTypes = (), False, "None", True

    def __init__(self, parent=None):
        super().__init__(parent)
        self.nodes, self.current = [], None
        self.combo.activated.connect(lambda index: self.setCurrentNode(self.nodes[index]))

    def setMRMLScene(self, scene):
        self.scene = scene
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent):
            scene.AddObserver(event, lambda *_: self._changed(""), 1)
        self._changed("")

    def _is_listed(self, node):
        fits = node.IsA if self._showChildNodeTypes else node.GetClassName().__eq__
        return any(map(fits, self._nodeTypes)) and not node.GetHideFromEditors()

    def _changed(self, name):
        if self.scene is None:
            return
        position = self.combo.currentIndex()
        self.nodes = [None] * self._noneEnabled + list(filter(self._is_listed, self.scene.GetNodes()))
        self.combo.clear()
        self.combo.addItems([node.GetName() if node else self._noneDisplay for node in self.nodes])
        # Like any combo box, it moves to a neighbour when its row goes, and to the first row when there was none.
        neighbour = self.nodes[max(min(position, len(self.nodes) - 1), 0)] if self.nodes else None
        self.setCurrentNode(self.current if self.current in self.nodes else neighbour)

    def currentNode(self):
        return self.current

    def setCurrentNode(self, node):
        node, before = node if node in self.nodes else None, self.current
        self.current = node
        self.combo.setCurrentIndex(self.nodes.index(node) if node in self.nodes else -1)
        if node is not before:
            self.node_changed.emit(node)


class qMRMLSegmentSelectorWidget(_ComboInBox):
    """In its multi-selection mode only."""

    properties = dict.fromkeys(("noneEnabled", "segmentationNodeSelectorVisible", "multiSelection"), True)
    methods = (
        "setMRMLScene(vtkMRMLScene*)",
        "setCurrentNode(vtkMRMLNode*)",
        "currentNode()",
        "setSelectedSegmentIDs(QStringList)",
        "selectedSegmentIDs()",
    )
    signals = {"segmentSelectionChanged(QStringList)": "selection_changed"}
    selection_changed = QtCore.Signal(list)
    node, selected = None, ()

    def setMRMLScene(self, scene):
        self.scene = scene

    def currentNode(self):
        return self.node

    def setCurrentNode(self, node):
        self.node = node if self.scene else None
        self.setSelectedSegmentIDs(self.selected)

    def selectedSegmentIDs(self):
        return list(self.selected)

    def setSelectedSegmentIDs(self, ids):
        if self.node:
            segmentation, before = self.node.GetSegmentation(), self.selected
            self.selected = tuple(filter(segmentation.GetSegment, ids))
            self.combo.clear()
            self.combo.addItem(", ".join(segmentation.GetSegment(each).GetName() for each in self.selected) or "None")
            if self.selected != before:
                self.selection_changed.emit(list(self.selected))


class qMRMLTableView(QtWidgets.QTableView):
    methods = ("setMRMLScene(vtkMRMLScene*)", "setMRMLTableNode(vtkMRMLTableNode*)", "mrmlTableNode()")
    node = None

    def setMRMLScene(self, scene):
        pass

    def mrmlTableNode(self):
        return self.node

    def setMRMLTableNode(self, node):
        self.node = node


WIDGETS = {
    kind.__name__: kind
    for kind in (ctkCollapsibleButton, qMRMLNodeComboBox, qMRMLSegmentSelectorWidget, qMRMLTableView)
}


class QUiLoader(QtUiTools.QUiLoader):
    def createWidget(self, class_name, parent=None, name=""):
        if class_name not in WIDGETS:
            if class_name not in self.availableWidgets():
                raise ValueError(f"the host has no {class_name}")
            return super().createWidget(class_name, parent, name)
        widget = WIDGETS[class_name](parent)
        widget.setObjectName(name)
        return widget

    def load(self, file):
        """Qt would turn a misspelt property into a dynamic one without a word."""
        root = super().load(file)
        for element in ET.parse(file.fileName()).iter("widget"):
            widget = root.findChild(QtWidgets.QWidget, element.get("name")) or root
            for name in (each.get("name") for each in element.findall("property") if each.get("stdset") != "0"):
                if not writability(widget, name):
                    raise ValueError(f"{element.get('class')} has no writable property {name}")
                if is_standing_in(widget, name):
                    set_property(widget, name, widget.property(name))
        return root
