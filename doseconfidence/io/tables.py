"""Result tables as CSV."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

Cell = str | float | None


def _as_text(cell: Cell) -> str:
    if isinstance(cell, str):
        # A spreadsheet would run a structure named "=..." as a formula.
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    return "" if cell is None else f"{cell:.7g}"


def write_csv(stream: TextIO, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """A value that was not evaluated is an empty cell."""
    csv.writer(stream, lineterminator="\n").writerows(map(_as_text, row) for row in (columns, *rows))
