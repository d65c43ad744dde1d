"""Tables as people save them: CSV with any usual separator, or an Excel workbook."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from doseconfidence.dvh.metric import as_decimal
from doseconfidence.errors import InputError

Rows = list[list[str]]

MAX_TABLE_BYTES = 20_000_000
MAX_ROWS = 20_000
_MAX_SHEET_COLUMNS = 100
# Not "#1", and not a spreadsheet's "#REF!" or "#N/A", whose row must not vanish.
_COMMENT = re.compile(r"#(?!\d|N/A|[A-Z/0]+[!?])")
_SHOWN_UNIT = re.compile(r"(?:[0#]|General) *(c?Gy|cc|cm[3³]|ml|%)", re.IGNORECASE)
_TEXT_LABELS = ("", "unit", "units", "note", "notes", "comment", "comments", "remark", "remarks")


def labels_of(row: Sequence[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


def _require_small(size_bytes: int = 0, rows: int = 0) -> None:
    if size_bytes > MAX_TABLE_BYTES or rows > MAX_ROWS:
        raise InputError(f"a table may have at most {MAX_ROWS:,} rows and {MAX_TABLE_BYTES // 10**6} MB")


def read_text(path: Path) -> str:
    _require_small(path.stat().st_size)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("not a UTF-8 text table; save it as 'CSV UTF-8' or as .xlsx") from None


def read_rows(path: Path, is_header: Callable[[list[str]], bool]) -> Rows:
    """Its cells as text, from the first row on. The header tells which separator or which sheet is meant."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        sheets = {title: rows for title, rows in _sheets(path) if any(map(is_header, rows))}
        if len(sheets) > 1:
            raise InputError(
                f"the sheets {', '.join(map(repr, sheets))} each hold such a table; save one of them alone"
            )
        return next(iter(sheets.values()), [])
    text = read_text(path)
    _require_small(rows=text.rstrip(",;\t \n").count("\n"))
    for delimiter in ",;\t|":
        rows: Rows = []
        try:
            for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True):
                rows.append(row)  # one by one, to know where a fault starts
        except csv.Error as error:
            if any(map(is_header, rows)):
                raise InputError(f"row {len(rows) + 1}: its quotation marks do not pair up ({error})") from None
        if any(map(is_header, rows)):
            return rows
    return []


def _as_shown(cell: Any) -> str:
    if isinstance(cell.value, bool) or not isinstance(cell.value, int | float):
        return "" if cell.value is None else str(cell.value)
    # Excel stores a typed 50% as 0.5.
    is_percent = "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
    unit = _SHOWN_UNIT.search(re.sub(r'["\\]', "", cell.number_format or ""))
    return f"{as_decimal(100 * cell.value)}%" if is_percent else as_decimal(cell.value) + (unit[1] if unit else "")


def _sheets(path: Path) -> Iterator[tuple[str, Rows]]:
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            "reading .xlsx needs the Python package openpyxl; install it, or save as 'CSV UTF-8'"
        ) from None
    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions that it does not keep
        try:
            _require_small(sum(each.file_size for each in zipfile.ZipFile(stream).infolist()))
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                rows: Rows = []
                for number, row in enumerate(sheet.iter_rows(), 1):
                    cells = list(map(_as_shown, row[:_MAX_SHEET_COLUMNS]))
                    _require_small(rows=number * any(cells))
                    if number <= MAX_ROWS:
                        rows.append(cells)
                yield sheet.title, rows
        except InputError:
            raise
        except Exception as error:
            raise InputError("not a readable Excel workbook: it is damaged, or has a password") from error


def records(
    rows: Rows, columns: Sequence[str], table: str, decimals: Sequence[str] = (), optional: Sequence[str] = ()
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row under the header that has `columns`, as ("row 7", its cells by their lower-case labels).

    Anything above the header is a title. Empty rows, repeated headers and rows that start with # are skipped.
    `decimals` are optional columns of numbers, and `optional` any others that are read.
    """
    start = next((number for number, row in enumerate(rows) if set(columns) <= set(labels_of(row))), None)
    if start is None:
        raise InputError(f"a {table} table needs a header row with the columns {', '.join(columns)}")
    labels: list[str] = []
    for number, row in enumerate(rows[start:], start + 1):
        cells = [cell.strip() for cell in row]
        is_repeated = row == rows[start] and sum(map(bool, labels)) > 1
        # One word may be a value, such as "Dose".
        if not labels or is_repeated or (len(columns) > 1 and set(columns) <= set(labels_of(row))):
            labels = labels_of(row)
            if repeated := [column for column in (*columns, *decimals, *optional) if labels.count(column) > 1]:
                raise InputError(f"the table has more than one '{repeated[0]}' column")
        elif any(cells) and not _COMMENT.match(next(filter(None, cells))):
            if any(cells[len(labels) :]) or _has_split_number(labels, cells, (*columns, *decimals)):
                cause = (
                    "it has more cells than the header, or a split number; a decimal comma needs quotes or semicolons"
                )
                raise InputError(f"row {number}: {cause}")
            named = dict(zip(labels, cells, strict=False))
            if missing := [column for column in columns if not named.get(column)]:
                raise InputError(f"row {number}: it has no {missing[0]}")
            yield f"row {number}", named


def _has_split_number(labels: list[str], cells: list[str], columns: Sequence[str]) -> bool:
    """Digits where text or nothing belongs, right after a needed column."""
    return any(
        before in columns and label in _TEXT_LABELS and cell.isdigit()
        for before, label, cell in zip(labels, labels[1:], cells[1:], strict=False)
    )
