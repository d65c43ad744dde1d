"""A table of results that is as high as its rows, with the most urgent first."""

import html
import math
from bisect import bisect
from collections import Counter
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import qt
from slicer.i18n import tr as _

from doseconfidence.findings.outcomes import COLOURS, TEXT_COLOUR, Severity, severity_of
from doseconfidence.host.panels.columns import Column, Record, View, number_in

_MOST_HEIGHT_PX = 410
"""Of the table under the conclusion, so that what follows it stays in view on a screen of 1080 px."""
_ROW_PADDING_PX = 6


def _sort_key(column: Column, record: Record) -> Any:
    if column.is_outcome:
        return list(Severity).index(severity_of(column.text(record)))
    if column.sorted_by:
        return math.inf if (number := number_in(record, column.sorted_by)) is None else number
    return column.text(record).casefold()


class ResultTable:
    def __init__(self, widget: Any, on_clicked: Callable[[View, int], None], more_button: Any = None) -> None:
        """`on_clicked` gets a record's number in its table node.

        With a `more_button`, the table fits the panel: its first column gives way, and its last rows wait for a click.
        """
        self._widget, self._on_clicked, self._more_button = widget, on_clicked, more_button
        self._shows_all = not more_button
        self._shown: object = None
        self._view: View | None = None
        self._columns: list[Column] = []
        self._rows: list[tuple[int, Record]] = []
        self._sorted_by: int | None = None
        widget.connect("cellClicked(int,int)", self._on_cell_clicked)
        widget.horizontalHeader().connect("sectionClicked(int)", self._on_heading_clicked)
        self._after_resizing = qt.QTimer(widget)  # the other columns have yet to follow
        self._after_resizing.setSingleShot(True)
        self._after_resizing.connect("timeout()", self._fit_height)
        widget.horizontalHeader().connect("sectionResized(int,int,int)", lambda *_: self._after_resizing.start())
        if more_button:
            more_button.connect("clicked()", self._on_more)
        widget.horizontalHeader().highlightSections = False

    def show(self, view: View | None, records: list[Record], is_current: bool) -> None:
        if (shown := (view and [each.heading for each in view.columns], records, is_current)) == self._shown:
            return
        self._widget.enabled, self._shows_all = is_current, not self._more_button
        self._shown, self._view, self._sorted_by = shown, view, None
        self._rows = [(n, each) for n, each in enumerate(records) if view and (not view.needs or each[view.needs])]
        self._columns = [
            column
            for column in (view.columns if view else ())
            if any(column.text(record).strip("–") for _number, record in self._rows)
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

    def _on_more(self) -> None:
        self._shows_all = True
        self._fit_height()

    def _fill(self) -> None:
        widget, header = self._widget, self._widget.horizontalHeader()
        widget.rowCount, widget.columnCount = len(self._rows), len(self._columns)
        widget.setHorizontalHeaderLabels([each.heading for each in self._columns])
        for row, (_number, record) in enumerate(self._rows):
            for number, column in enumerate(self._columns):
                widget.setItem(row, number, _item(column, record, widget.enabled))
        for number in range(len(self._columns)):
            gives_way = self._more_button and not number
            header.setSectionResizeMode(
                number, qt.QHeaderView.Stretch if gives_way else qt.QHeaderView.ResizeToContents
            )
        header.stretchLastSection = not self._more_button
        widget.visible = bool(self._rows)
        self._fit_height()

    def _fit_height(self) -> None:
        widget = self._widget
        widget.verticalHeader().minimumSectionSize = widget.fontMetrics().height() + _ROW_PADDING_PX
        for row in range(len(self._rows)):
            widget.showRow(row)
            widget.resizeRowToContents(row)
        top_px = widget.horizontalHeader().sizeHint.height() + 2 * widget.frameWidth
        bottoms_px = list(accumulate(map(widget.rowHeight, range(len(self._rows))), initial=top_px))
        shown = len(self._rows)
        if not self._shows_all and bottoms_px[-1] > _MOST_HEIGHT_PX:
            shown = bisect(bottoms_px, _MOST_HEIGHT_PX - self._more_button.sizeHint.height()) - 1
        for row in range(shown, len(self._rows)):
            widget.hideRow(row)
        height_px, hidden = bottoms_px[shown], [record for _number, record in self._rows[shown:]]
        widget.setFixedHeight(height_px + (0 if self._more_button else widget.horizontalScrollBar().sizeHint.height()))
        if self._more_button:
            outcomes = Counter(column.text(each) for each in hidden for column in self._columns if column.is_outcome)
            counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
            self._more_button.text = _("Show the rest: {counts}").format(counts=counts or len(hidden))
            self._more_button.visible = bool(hidden)


def _item(column: Column, record: Record, is_coloured: bool) -> Any:
    text = column.text(record)
    item = qt.QTableWidgetItem(text)
    if record.get("note"):
        item.setToolTip(f"<p>{html.escape(record['note'])}</p>")
    if column.sorted_by or column.is_outcome:
        item.setTextAlignment(qt.Qt.AlignCenter)
    if column.is_outcome and is_coloured:
        item.setBackground(qt.QBrush(qt.QColor(COLOURS[severity_of(text)])))
        item.setForeground(qt.QBrush(qt.QColor(TEXT_COLOUR)))
    return item
