"""The daily images of a course: a table with a row for each fraction, or a folder of them."""

import re
from dataclasses import dataclass
from pathlib import Path

from doseconfidence.errors import InputError, concerning
from doseconfidence.io.courses import require_known
from doseconfidence.io.files import FileName, reading
from doseconfidence.io.folder import scans_in
from doseconfidence.io.sheets import labels_of, read_rows, records
from doseconfidence.io.tables import as_typed
from doseconfidence.settings.limits import FRACTION_COLUMNS
from doseconfidence.settings.numbers import NUMBER, number_in


@dataclass(frozen=True)
class FractionRow:
    image: Path
    couch: Path | tuple[float, ...] | None = None
    dose: Path | None = None
    structures: Path | None = None
    date: str = ""


def path_beside(table: Path, text: str) -> Path | None:
    return table.parent / Path(text.replace("\\", "/")).expanduser() if text else None


def _couch(text: str, table: Path) -> Path | tuple[float, ...] | None:
    """A comma parts the shifts only where a space follows it, or where nothing else does."""
    plain = text.replace("−", "-").strip("()[] ").removesuffix("mm").strip()
    parts = re.split(r"\s*;\s*|,?\s+" if re.search(r"[;\s]", plain) else ",", plain)
    if not all(re.fullmatch(NUMBER, each, re.IGNORECASE) for each in parts):
        return path_beside(table, text)
    if len(parts) != 3:
        raise InputError(f"the couch '{text}' must be three shifts in mm, along L, P and S, such as 1.5 -2 0")
    return tuple(number_in(each, "shift") for each in parts)


def _in_folder(folder: Path) -> list[FractionRow]:
    def by_numbers(path: Path) -> list[tuple[int, str]]:
        return [(int(each), "") if each.isdigit() else (-1, each) for each in re.findall(r"\d+|\D+", path.name.lower())]

    return [FractionRow(each) for each in sorted(scans_in(folder), key=by_numbers)]


def _in_table(table: Path) -> list[FractionRow]:
    rows = read_rows(table, lambda row: FRACTION_COLUMNS[0] in labels_of(row))
    found: list[FractionRow] = []
    for row, cells in records(rows, FRACTION_COLUMNS[:1], "fractions", optional=FRACTION_COLUMNS):
        with concerning(row):
            require_known(cells, (*FRACTION_COLUMNS, "fraction"))
            if (stated := cells.get("fraction")) and number_in(stated, "fraction") != len(found) + 1:
                raise InputError(
                    f"it is fraction {len(found) + 1}, not {stated}; repeat an image for a day without one"
                )
            image, couch, dose, structures, date = (as_typed(cells.get(label, "")) for label in FRACTION_COLUMNS)
            paths = (path_beside(table, each) for each in (dose, structures))
            found.append(
                FractionRow(path_beside(table, image) or table, _couch(couch, table), next(paths), next(paths), date)
            )
    return found


def read_fractions(name: FileName) -> list[FractionRow]:
    with reading(name) as path:
        return _in_folder(path) if path.is_dir() else _in_table(path)
