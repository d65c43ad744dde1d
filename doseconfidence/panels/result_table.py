"""A table of results that is as high as its rows, with the most urgent first."""

import html
import math
from collections.abc import Callable
from typing import Any

import qt

from doseconfidence.outcomes import COLOURS, TEXT_COLOUR, Severity, severity_of
from doseconfidence.panels.columns import Column, Record, View, number_in

_MOST_HEIGHT_PX = 380
"""Further rows scroll within the table, so that what follows it stays in view."""
_ROW_PADDING_PX = 6


def _sort_key(column: Column, record: Record) -> Any:
    if column.is_outcome:
        return list(Severity).index(severity_of(column.text(record)))
    if column.sorted_by:
        return math.inf if (number := number_in(record, column.sorted_by)) is None else number
    return column.text(record).casefold()


class ResultTable:
    def __init__(self, widget: Any, on_clicked: Callable[[View, int], None], fits_width: bool = False) -> None:
        """`on_clicked` gets a record's number in its table node. With `fits_width`, the first column gives way."""
        self._widget, self._on_clicked, self._fits_width = widget, on_clicked, fits_width
        self._shown: object = None
        self._view: View | None = None
        self._columns: list[Column] = []
        self._rows: list[tuple[int, Record]] = []
        self._sorted_by: int | None = None
        widget.connect("cellClicked(int,int)", self._on_cell_clicked)
        widget.horizontalHeader().connect("sectionClicked(int)", self._on_heading_clicked)
        widget.horizontalHeader().connect("sectionResized(int,int,int)", lambda *_: self._fit_height())
        widget.horizontalHeader().highlightSections = False

    def show(self, view: View | None, records: list[Record]) -> None:
        if (shown := (view and [each.heading for each in view.columns], records)) == self._shown:
            return
        self._shown, self._view, self._sorted_by = shown, view, None
        self._rows = [(n, each) for n, each in enumerate(records) if view and (not view.needs or each[view.needs])]
        self._columns = [
            column
            for column in (view.columns if view else ())
            if any(column.text(record).strip("–") for _, record in self._rows)
        ]
        for column in (each for each in self._columns if each.is_outcome):
            self._sort(column)
        self._fill()

    def _sort(self, column: Column) -> None:
        self._rows.sort(key=lambda row: _sort_key(column, row[1]))

    def _on_heading_clicked(self, number: int) -> None:
        if number == self._sorted_by:
            self._rows.reverse()
        else:
            self._sort(self._columns[number])
        self._sorted_by = number
        self._fill()

    def _on_cell_clicked(self, row: int, column: int) -> None:
        if self._view:
            self._on_clicked(self._view, self._rows[row][0])

    def _fill(self) -> None:
        widget, header = self._widget, self._widget.horizontalHeader()
        widget.rowCount, widget.columnCount = len(self._rows), len(self._columns)
        widget.setHorizontalHeaderLabels([each.heading for each in self._columns])
        for row, (_, record) in enumerate(self._rows):
            for number, column in enumerate(self._columns):
                widget.setItem(row, number, _item(column, record))
        for number in range(len(self._columns)):
            gives_way = self._fits_width and not number
            header.setSectionResizeMode(
                number, qt.QHeaderView.Stretch if gives_way else qt.QHeaderView.ResizeToContents
            )
        header.stretchLastSection = not self._fits_width
        widget.visible = bool(self._rows)
        self._fit_height()

    def _fit_height(self) -> None:
        widget = self._widget
        widget.verticalHeader().minimumSectionSize = widget.fontMetrics().height() + _ROW_PADDING_PX
        widget.resizeRowsToContents()
        height_px = widget.horizontalHeader().sizeHint.height() + widget.verticalHeader().length()
        scroll_bar_px = 0 if self._fits_width else widget.horizontalScrollBar().sizeHint.height()
        widget.setFixedHeight(min(height_px + scroll_bar_px + 2 * widget.frameWidth, _MOST_HEIGHT_PX))


def _item(column: Column, record: Record) -> Any:
    text = column.text(record)
    item = qt.QTableWidgetItem(text)
    if record.get("note"):
        item.setToolTip(f"<p>{html.escape(record['note'])}</p>")
    if column.sorted_by or column.is_outcome:
        item.setTextAlignment(qt.Qt.AlignCenter)
    if column.is_outcome:
        item.setBackground(qt.QBrush(qt.QColor(COLOURS[severity_of(text)])))
        item.setForeground(qt.QBrush(qt.QColor(TEXT_COLOUR)))
    return item
