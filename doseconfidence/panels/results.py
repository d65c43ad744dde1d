"""A panel's results section. It reads only the scene, so it also shows the results of a reloaded one."""

from typing import Any

import qt
from slicer.i18n import tr as _

from doseconfidence.scene.nodes import records_of
from doseconfidence.scene.runs import Run
from doseconfidence.settings import CONSTRAINT_COLUMNS

_ALARMS = {"violated", "new breach", "not evaluated", "worse", "mixed"}


def _shown(text: str, limit: str) -> str | float:
    """Numbers stay numbers, so that they sort as such. None is rounded onto its limit, or onto 0 or 1."""
    try:
        value = float(text)
    except ValueError:
        return text
    if abs(value) < 0.005:
        return float(f"{value:.1g}")
    return value if round(value, 2) in (1, float(limit)) else round(value, 2)


def _fill(widget: Any, headings: list[str], rows: list[tuple[list[str | float], bool]]) -> None:
    """Each row comes with whether it is alarming, and remembers its number through sorting."""
    widget.sortingEnabled = False
    widget.rowCount, widget.columnCount = len(rows), len(headings)
    widget.setHorizontalHeaderLabels(headings)
    for number, (values, is_alarming) in enumerate(rows):
        for column, value in enumerate(values):
            item = qt.QTableWidgetItem()
            item.setData(qt.Qt.DisplayRole, value)
            item.setData(qt.Qt.UserRole, number)
            font = item.font()
            font.setBold(is_alarming)
            item.setFont(font)
            widget.setItem(number, column, item)
    widget.horizontalHeader().setSortIndicator(-1, qt.Qt.AscendingOrder)
    widget.sortingEnabled = True
    widget.resizeColumnsToContents()
    widget.resizeRowsToContents()
    widget.visible = bool(rows)


class Results:
    def __init__(self, ui: Any, headings: dict[str, str], detail_headings: dict[str, str]) -> None:
        """`headings` names the result table's columns that follow the constraint; the others, those of the details."""
        self._ui, self._headings = ui, {"table": headings, "details": detail_headings}
        self._run: Run | None = None
        self._records: dict[str, list[dict[str, str]]] = {}
        ui.layerComboBox.connect("activated(int)", self._on_layer_chosen)
        ui.detailsTable.connect("cellClicked(int,int)", self._on_row_clicked)

    def _on_layer_chosen(self, index: int) -> None:
        if self._run and (layer := self._ui.layerComboBox.itemText(index)) in self._run.layers:
            self._run.show(layer)

    def _on_row_clicked(self, row: int, column: int) -> None:
        if self._run and self._run.output("details"):
            self._run.show_row(self._ui.detailsTable.item(row, 0).data(qt.Qt.UserRole))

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
        for key, widget in (("table", ui.resultsTable), ("details", ui.detailsTable)):
            records = records_of(node) if run and (node := run.output(key)) else []
            if records != self._records.get(key):
                self._records[key] = records
                self._show_table(key, widget)

    def _show_table(self, key: str, widget: Any) -> None:
        records, has_constraints, rows = self._records[key], key == "table", []
        headings = {name: text for name, text in self._headings[key].items() if any(row.get(name) for row in records)}
        for row in records:
            constraint = " ".join(row.get(name, "") for name in CONSTRAINT_COLUMNS)
            values = [*[constraint] * has_constraints, *(_shown(row[name], row.get("limit", "0")) for name in headings)]
            rows.append((values, bool(_ALARMS & {row.get(name) for name in ("status", "change", "verdict")})))
        _fill(widget, [*[_("Constraint")] * has_constraints, *headings.values()], rows)
