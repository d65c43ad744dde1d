"""Result tables as CSV."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

Cell = str | float | None


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))


def as_typed(text: str) -> str:
    """Without the apostrophe that keeps a cell text."""
    return text[1:] if text.startswith("'") and _is_formula(text[1:]) else text


def _as_text(cell: Cell) -> str:
    if isinstance(cell, str):
        # A spreadsheet would run a structure named "=..." as a formula.
        return f"'{cell}" if _is_formula(cell) else cell
    return "" if cell is None else f"{cell:.7g}"


def write_csv(stream: TextIO, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """A value that was not evaluated is an empty cell."""
    csv.writer(stream, lineterminator="\n").writerows(map(_as_text, row) for row in (columns, *rows))
