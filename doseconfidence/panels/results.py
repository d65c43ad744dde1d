"""A panel's results section. It reads only the scene, so it also shows the results of a reloaded one."""

from typing import Any

import qt
from slicer.i18n import tr as _

from doseconfidence.scene.nodes import cells_of
from doseconfidence.scene.runs import Run

_ALARMS = {"violated", "new breach", "not evaluated"}


def _shown(text: str, limit: str) -> str | float:
    """Numbers stay numbers, so that they sort as such. None is rounded onto its limit, or onto 0 or 1."""
    try:
        value = float(text)
    except ValueError:
        return text
    return value if round(value, 2) in (0, 1, float(limit)) else round(value, 2)


class Results:
    def __init__(self, ui: Any, headings: dict[str, str]) -> None:
        """`headings` names the result table's columns that follow the constraint."""
        self._ui, self._headings = ui, headings
        self._run: Run | None = None
        self._cells: list[list[str]] = []
        ui.layerComboBox.connect("activated(int)", self._on_layer_chosen)

    def _on_layer_chosen(self, index: int) -> None:
        if self._run and (layer := self._ui.layerComboBox.itemText(index)) in self._run.layers:
            self._run.show(layer)

    def show(self, run: Run | None) -> None:
        ui, table, self._run = self._ui, run.output("table") if run else None, run
        ui.resultsSection.visible = run is not None
        ui.outdatedLabel.visible = bool(run and run.is_outdated)
        ui.summaryLabel.text = run.summary if run else ""
        verdict = table.GetAttribute("DoseConfidence.Verdict") if table else None
        ui.verdictLabel.text = _("Verdict: {verdict}").format(verdict=verdict) if verdict else ""
        ui.verdictLabel.visible = bool(verdict)
        layers = list(run.layers) if run else []
        if layers != [ui.layerComboBox.itemText(n) for n in range(ui.layerComboBox.count)]:
            ui.layerComboBox.clear()
            ui.layerComboBox.addItems(layers)
        cells = cells_of(table) if table else []
        if cells != self._cells:
            self._cells = cells
            self._fill_table()
        ui.resultsTable.visible = bool(cells)

    def _fill_table(self) -> None:
        widget = self._ui.resultsTable
        rows = [dict(zip(self._cells[0], row, strict=True)) for row in self._cells[1:]]
        headings = {name: heading for name, heading in self._headings.items() if any(row.get(name) for row in rows)}
        widget.sortingEnabled = False
        widget.rowCount, widget.columnCount = len(rows), 1 + len(headings)
        widget.setHorizontalHeaderLabels([_("Constraint"), *headings.values()])
        for number, row in enumerate(rows):
            constraint = " ".join(row.get(name, "") for name in ("structure", "metric", "relation", "limit"))
            for column, value in enumerate([constraint, *(_shown(row[name], row["limit"]) for name in headings)]):
                item = qt.QTableWidgetItem()
                item.setData(qt.Qt.DisplayRole, value)
                if _ALARMS & {row.get("status"), row.get("change")}:
                    font = item.font()
                    font.setBold(True)
                    item.setFont(font)
                widget.setItem(number, column, item)
        widget.horizontalHeader().setSortIndicator(-1, qt.Qt.AscendingOrder)
        widget.sortingEnabled = True
        widget.resizeColumnsToContents()
        widget.resizeRowsToContents()
