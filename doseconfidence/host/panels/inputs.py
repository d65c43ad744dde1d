"""The inputs that Slicer's parameter node cannot bind by itself."""

from collections.abc import Callable
from typing import Any

import qt
from slicer.i18n import tr as _

from doseconfidence.host.panels.background import problem_text
from doseconfidence.host.panels.logic import Logic
from doseconfidence.host.panels.parameters import names_present
from doseconfidence.host.scene import Node
from doseconfidence.host.scene.nodes import names_by_id
from doseconfidence.settings.limits import PROTOCOLS


def show_table(view: Any, table: Node | None) -> None:
    if view.mrmlTableNode() is not table:
        view.setMRMLTableNode(table)
    view.visible = table is not None


class ConstraintsEditor:
    """The buttons and the editable table beside the constraints selector."""

    def __init__(self, ui: Any, logic: Logic, on_problem: Callable[[str], None]) -> None:
        self._ui, self._logic, self._on_problem = ui, logic, on_problem
        ui.loadConstraintsButton.connect("clicked()", self._on_load)
        ui.addConstraintButton.connect("clicked()", self._on_add)
        ui.protocolComboBox.addItems([_("Load a protocol"), *(f"{name}: {use}" for name, use in PROTOCOLS.items())])
        ui.protocolComboBox.connect("activated(int)", self._on_protocol)

    def _select_new(self, file: str | None) -> None:
        try:
            parameters = self._logic.getParameterNode()
            is_protocol = file in PROTOCOLS
            parameters.constraints = self._logic.load_constraints(file, parameters.structures if is_protocol else None)
            self._on_problem("")
        except Exception as error:
            self._on_problem(problem_text(error))

    def _on_protocol(self, index: int) -> None:
        if index:
            self._select_new(list(PROTOCOLS)[index - 1])
            self._ui.protocolComboBox.currentIndex = 0
            self._ui.constraintsSection.collapsed = False

    def _on_load(self) -> None:
        kinds = _("Tables") + " (*.csv *.tsv *.txt *.xlsx)"
        if file := qt.QFileDialog.getOpenFileName(self._ui.constraintsView, _("Load constraints"), "", kinds):
            self._select_new(file)

    def _on_add(self) -> None:
        if table := self._logic.getParameterNode().constraints:
            table.AddEmptyRow()
        else:
            self._select_new(None)
        self._ui.constraintsSection.collapsed = False

    def show(self, parameters: Any) -> None:
        show_table(self._ui.constraintsView, parameters.constraints)
        self._ui.constraintsSection.visible = parameters.constraints is not None


class SegmentChoice:
    """Ticked segments of the `structures`, kept by name: the same ID means another organ in another segmentation."""

    def __init__(self, selector: Any, logic: Logic, parameter: str) -> None:
        self._selector, self._logic, self._parameter = selector, logic, parameter
        self._is_showing = False
        selector.connect("segmentSelectionChanged(QStringList)", self._on_ticked)

    def _on_ticked(self, ids: tuple[str, ...]) -> None:
        """The selector also reports when it refills itself, so names that it does not list are kept."""
        parameters = self._logic.getParameterNode()
        if not self._is_showing and self._selector.currentNode() is parameters.structures:
            listed = names_by_id(parameters.structures)
            unlisted = [name for name in parameters.getValue(self._parameter) if name not in listed.values()]
            parameters.setValue(self._parameter, unlisted + [name for each, name in listed.items() if each in ids])

    def show(self, parameters: Any) -> None:
        chosen, listed = names_present(parameters, self._parameter), names_by_id(parameters.structures)
        self._is_showing = True
        try:
            self._selector.setCurrentNode(parameters.structures)
            self._selector.setSelectedSegmentIDs([each for each, name in listed.items() if name in chosen])
        finally:
            self._is_showing = False
