"""Landmarks from Slicer's markups files and from tables."""

import csv
import json
import re
from pathlib import Path

import numpy as np

from doseconfidence.errors import InputError, concerning
from doseconfidence.io.files import FileName, reading, valid_text
from doseconfidence.io.sheets import labels_of, read_rows, read_text, records
from doseconfidence.settings.numbers import number_in
from doseconfidence.space import Landmarks
from doseconfidence.space.grid import FLIP_VECTORS

MAX_LANDMARKS = 10_000
_INTO_LPS = {"LPS": np.ones(3), "RAS": FLIP_VECTORS}
# Before Slicer 4.11, an .fcsv numbered its coordinate systems.
_NUMBERED_SYSTEMS = {"0": "RAS", "1": "LPS"}
_FCSV_LABEL_COLUMN = 11


def read_landmarks(name: FileName) -> Landmarks:
    with reading(name) as path:
        read = {".json": _markups, ".fcsv": _fiducials}.get(path.suffix.lower(), _table)
        system, points = read(path)
        if system not in _INTO_LPS:
            raise InputError(f"its coordinate system must be LPS or RAS, not '{system}'")
        if len(points) > MAX_LANDMARKS:
            raise InputError(f"it holds {len(points):,} points; the limit is {MAX_LANDMARKS:,}")
        labels = tuple(valid_text(label) or f"#{number}" for number, (label, _) in enumerate(points, 1))
        return Landmarks(labels, np.reshape([point_mm for _, point_mm in points], (-1, 3)) * _INTO_LPS[system])


def _markups(path: Path) -> tuple[str, list[tuple[str, list[float]]]]:
    try:
        (markup,) = json.loads(read_text(path))["markups"]
        if markup.get("coordinateUnits", "mm") not in ("mm", ["mm", "UCUM", "millimeter"]):
            raise InputError("its coordinates are not in mm")
        points = []
        for each in markup.get("controlPoints", []):
            if each.get("positionStatus", "defined") != "defined":
                raise InputError(f"the point '{each.get('label', '')}' has not been placed; place or delete it")
            x, y, z = (1.0 * coordinate for coordinate in each["position"])  # float() would take "123" for three
            points.append((str(each.get("label", "")), [x, y, z]))
        return str(markup["coordinateSystem"]), points
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise InputError("not a Slicer markups file with one point list, or it is damaged") from None


def _fiducials(path: Path) -> tuple[str, list[tuple[str, list[float]]]]:
    text, points = read_text(path), []
    stated = re.search(r"^# *CoordinateSystem *= *(\w+)", text, re.MULTILINE)
    if not stated:
        raise InputError("its header does not state a CoordinateSystem")
    try:
        rows = list(csv.reader(text.split("\n"), strict=True))
    except csv.Error:
        raise InputError("its quotation marks do not pair up, or a cell is too long") from None
    for number, row in enumerate(rows, 1):
        if any(row) and not row[0].startswith("#"):
            with concerning(f"row {number}"):
                if len(row) <= _FCSV_LABEL_COLUMN:
                    raise InputError("it has fewer cells than Slicer writes")
                points.append((row[_FCSV_LABEL_COLUMN], [number_in(cell.strip(), "coordinate") for cell in row[1:4]]))
    return _NUMBERED_SYSTEMS.get(stated[1], stated[1]), points


def _system_of(row: list[str]) -> str:
    return "".join(system for system in _INTO_LPS if set(system.lower()) <= set(labels_of(row)))


def _table(path: Path) -> tuple[str, list[tuple[str, list[float]]]]:
    rows = read_rows(path, lambda row: _system_of(row) in _INTO_LPS)
    system = next((found for found in map(_system_of, rows) if found in _INTO_LPS), None)
    if system is None:
        raise InputError(
            "a landmarks table needs a header with the columns l, p, s (DICOM's x, y, z) or r, a, s (Slicer's), "
            "in mm; x, y, z could be either"
        )
    points = []
    for row, cells in records(rows, list(system.lower()), "landmarks", optional=("label", "name")):
        with concerning(row):
            if cells.get("defined") == "0":
                raise InputError("the point has not been placed; place or delete it")
            label = cells.get("label") or cells.get("name", "")
            points.append((label, [number_in(cells[axis], "coordinate") for axis in system.lower()]))
    return system, points
