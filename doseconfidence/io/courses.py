"""Course tables: one row for each dose of a sum."""

from dataclasses import dataclass

from doseconfidence.errors import InputError, concerning
from doseconfidence.io.files import FileName, reading
from doseconfidence.io.sheets import Rows, labels_of, read_rows, records
from doseconfidence.io.tables import as_typed
from doseconfidence.settings.limits import COURSE_COLUMNS, MAX_COURSES, RADIUS_SEPARATOR
from doseconfidence.settings.methods import FRACTIONS
from doseconfidence.settings.numbers import number_in, quantity_in

REMARK_COLUMNS = ("", "name", "label", "date", "note", "notes", "comment", "comments", "remark", "remarks")


@dataclass(frozen=True)
class CourseRow:
    """Its texts name files or nodes, and are empty where there is none."""

    row: str
    dose: str
    transform: str
    radii: list[float | str]
    weight: float | None
    fractions: int | None
    structures: str
    image: str
    date: str


def radius_in(text: str) -> float | str:
    """A number of mm, or else the name of a volume."""
    return text if (radius_mm := quantity_in(text, "mm")) is None else radius_mm


def _weight(text: str) -> float:
    numerator, slash, denominator = (each.strip() for each in text.removesuffix("%").partition("/"))
    divisor = number_in(denominator, "weight") if slash else 100 if text.endswith("%") else 1
    if not divisor:
        raise InputError(f"the weight '{text}' divides by 0")
    return number_in(numerator, "weight") / divisor


def _fractions(text: str) -> int:
    count = number_in(text, "number of fractions")
    if not count.is_integer():
        raise InputError(f"the number of fractions must be whole, not {text}")
    FRACTIONS.checked(count, int)
    return int(count)


def require_known(cells: dict[str, str], columns: tuple[str, ...]) -> None:
    """A misspelt "weight" must not count as none."""
    if unknown := [label for label, cell in cells.items() if cell and label not in (*columns, *REMARK_COLUMNS)]:
        raise InputError(f"the column '{unknown[0]}' is none of {', '.join(columns)} or note")


def _course(row: str, cells: dict[str, str]) -> CourseRow:
    require_known(cells, (*COURSE_COLUMNS, "image"))
    dose, transform, radius, weight, fractions, structures = (
        as_typed(cells.get(label, "")) for label in COURSE_COLUMNS
    )
    radii = [radius_in(each.strip()) for each in radius.split(RADIUS_SEPARATOR) if each.strip()]
    return CourseRow(
        row,
        dose,
        transform,
        radii,
        _weight(weight) if weight else None,
        _fractions(fractions) if fractions else None,
        structures,
        as_typed(cells.get("image", "")),
        cells.get("date", ""),
    )


def courses_from_rows(rows: Rows) -> list[CourseRow]:
    courses = []
    for row, cells in records(rows, COURSE_COLUMNS[:1], "course", ("radius", "weight"), (*COURSE_COLUMNS, "image")):
        with concerning(row):
            courses.append(_course(row, cells))
    if not courses:
        raise InputError("the table has no doses")
    if len(courses) > MAX_COURSES:
        raise InputError(f"the table has {len(courses):,} doses; the limit is {MAX_COURSES:,}")
    return courses


def read_courses(name: FileName) -> list[CourseRow]:
    with reading(name) as path:
        return courses_from_rows(read_rows(path, lambda row: COURSE_COLUMNS[0] in labels_of(row)))
