"""Constraint tables with the columns structure, metric, relation and limit."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from doseconfidence.dvh import Constraint, Metric
from doseconfidence.dvh.metric import GY_PER_UNIT
from doseconfidence.errors import InputError, concerning
from doseconfidence.io.images import FileName, reading
from doseconfidence.io.tables import write_csv

COLUMNS = ("structure", "metric", "relation", "limit")
_RELATION_SPELLINGS = {"≤": "<=", "≦": "<=", "=<": "<=", "≥": ">=", "≧": ">=", "=>": ">="}
_LIMIT = re.compile(r"([+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?)(c?gy|cc|%)?", re.IGNORECASE)
_UNIT_SPELLINGS = {"gy": "Gy", "cgy": "cGy", "cc": "cc", "%": "%"}


def read_constraints(name: FileName) -> list[Constraint]:
    with reading(name) as path:
        try:
            text = path.read_text(encoding="utf-8-sig")
            for delimiter in ",;\t|":
                rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
                if any(map(_is_header, rows)):
                    return constraints_from_rows(rows)
        except (UnicodeDecodeError, csv.Error):
            raise InputError("not a UTF-8 text table; save it as 'CSV UTF-8'") from None
        return constraints_from_rows([])


def _labels(row: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in row]


def _is_header(row: list[str]) -> bool:
    return set(COLUMNS) <= set(_labels(row))


def constraints_from_rows(rows: list[list[str]]) -> list[Constraint]:
    """From cells as typed. Anything above the header is a title; empty rows and rows that start with # are skipped."""
    start = next((number for number, row in enumerate(rows) if _is_header(row)), None)
    if start is None:
        raise InputError(f"a constraints table needs a header row with the columns {', '.join(COLUMNS)}")
    labels = _labels(rows[start])
    if repeated := [column for column in COLUMNS if labels.count(column) > 1]:
        raise InputError(f"the table has more than one '{repeated[0]}' column")
    constraints = []
    for number, row in enumerate(rows[start + 1 :], start + 2):
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells[0].startswith("#") or _is_header(row):
            continue
        with concerning(f"row {number}"):
            if any(cells[len(labels) :]) or _has_split_limit(labels, cells):
                raise InputError("it has more cells than the header; a decimal comma needs quotes or semicolons")
            named = dict(zip(labels, cells, strict=False))
            if missing := [column for column in COLUMNS if not named.get(column)]:
                raise InputError(f"it has no {missing[0]}")
            metric, relation = Metric.parse(named["metric"]), "".join(named["relation"].split())
            relation = _RELATION_SPELLINGS.get(relation, relation)
            constraints.append(Constraint(named["structure"], metric, relation, _limit(named["limit"], metric.unit)))
    if not constraints:
        raise InputError("the table has no constraints")
    return constraints


def _has_split_limit(labels: list[str], cells: list[str]) -> bool:
    after = labels.index("limit") + 1
    return labels[after : after + 1] == [""] and "".join(cells[after : after + 1]).isdigit()


def _limit(text: str, unit: str) -> float:
    found = _LIMIT.fullmatch(re.sub(r"\s+(?=\D)", "", text))
    if not found:
        raise InputError(f"the limit '{text}' is not a number")
    typed_unit = _UNIT_SPELLINGS[found[2].lower()] if found[2] else unit
    # Limits in Gy or percent never reach the thousands.
    if typed_unit in ("cGy", "cc") and re.fullmatch(r"[1-9]\d?[.,]\d{3}", found[1]):
        raise InputError(f"the limit '{text}' may or may not be in thousands; write it without the separator")
    limit = float(found[1].replace(",", "."))
    if typed_unit == unit:
        return limit
    if typed_unit in GY_PER_UNIT and unit in GY_PER_UNIT:
        return round(limit * GY_PER_UNIT[typed_unit] / GY_PER_UNIT[unit], 9)
    raise InputError(f"the limit '{text}' is in {typed_unit}, but its metric is in {unit}")


def write_constraints(name: FileName, constraints: Iterable[Constraint]) -> None:
    with Path(name).open("w", encoding="utf-8", newline="") as stream:
        write_csv(
            stream, COLUMNS, [(each.structure, str(each.metric), each.relation, each.limit) for each in constraints]
        )
