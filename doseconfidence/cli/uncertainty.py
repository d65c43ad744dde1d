"""The commands `certainty`, `propagate` and `accumulate`."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from doseconfidence import export
from doseconfidence.cli.session import (
    ZERO_IN_DICOM,
    constraints_from,
    dose_from,
    landmarks_from,
    notes_of,
    output_of,
    print_notes,
    settings_from,
)
from doseconfidence.errors import InputError, concerning
from doseconfidence.io import Inputs
from doseconfidence.io.courses import CourseRow, radius_in, read_courses
from doseconfidence.progress import Progress
from doseconfidence.report.wording import waiver_sentences
from doseconfidence.settings import AccumulationSettings, PropagationSettings
from doseconfidence.space import IDENTITY, CertaintyMap, DisplacementField, Grid, Structure, Transform, Volume
from doseconfidence.uncertainty import Course, Propagation, accumulate, certainty_map, on_grid, propagate


def _thresholds(options: Namespace) -> dict[str, float]:
    """By how they were typed."""
    typed = {}
    for text in options.threshold:
        try:
            typed[text.strip()] = float(text)
        except ValueError:
            raise InputError(f"a threshold must be a number of Gy, not '{text}'") from None
    return typed


def _certainties(radii: Sequence[float | str | Path], read: Inputs, owner: str = "") -> list[CertaintyMap]:
    maps = []
    for number, radius in enumerate(radii):
        if isinstance(radius, float):
            maps.append(CertaintyMap(radius))
        elif Path(radius).exists():
            maps.append(read.certainty(radius, f"radius{f' {number + 1}' * bool(number)}{owner}"))
        else:
            raise InputError(f"the radius '{radius}' is not a number of mm, and there is no such file")
    return maps


def _radii(options: Namespace) -> list[float | str]:
    return list(map(radius_in, options.radius))


def _frame_of(grid: Grid, structures: Sequence[Structure]) -> str:
    return grid.frame or next((each.grid.frame for each in structures if each.grid.frame), "")


def _moving_structures(options: Namespace, read: Inputs, frame: str = "") -> list[Structure]:
    name = options.moving_structures
    return read.structures(name, "moving structures", frame, "dose") if name else []


def _notes(options: Namespace, result: Propagation) -> list[str]:
    notes = [f"{each.constraint} is {each.status}: {each.note}" for each in result.constraints if each.note]
    return notes + waiver_sentences(result) + [ZERO_IN_DICOM] * (options.dicom and result.nominal.coverage is not None)


def run_certainty(options: Namespace, progress: Progress) -> None:
    settings, read = settings_from(options, PropagationSettings), Inputs()
    given, reference = _certainties(_radii(options), read), read.image(options.reference, "reference", "", True)
    grid, moving = reference.grid, _moving_structures(options, read)
    structures = read.structures(options.structures, frame=grid.frame) if options.structures else []
    frames = _frame_of(grid, structures), next((each.grid.frame for each in moving), "")
    transform = read.transform(options.transform, *frames) if options.transform else IDENTITY
    landmarks = landmarks_from(options, read)
    with output_of(options, read) as folder:
        certainty = on_grid(certainty_map(grid, given, transform, structures, settings, moving, landmarks), grid)
        export.write_certainty(folder, certainty, settings, reference, structures, read.sources(options.identify))
    print_notes(notes_of(read))


def run_propagate(options: Namespace, progress: Progress) -> None:
    thresholds, read = _thresholds(options), Inputs()
    settings = settings_from(options, PropagationSettings, thresholds_gy=tuple(thresholds.values()))
    given, dose = _certainties(_radii(options), read), dose_from(options, read, options.dose)
    # Only without a transform do the reference and its structures belong with the dose.
    frame, owner = ("", "") if options.transform else (dose.grid.frame, "dose")
    reference = read.image(options.reference, "reference", frame, geometry_only=True)
    grid = reference.grid
    structures = read.structures(options.structures, frame=grid.frame or frame, of=owner) if options.structures else []
    frames = _frame_of(grid, structures), dose.grid.frame
    transform = read.transform(options.transform, *frames) if options.transform else IDENTITY
    constraints, study = constraints_from(options, read), read.dicom("reference") if options.dicom else None
    moving, landmarks = _moving_structures(options, read, dose.grid.frame), landmarks_from(options, read)
    with output_of(options, read) as folder:
        inputs = dose, grid, given, transform, structures, constraints, settings, progress
        result = propagate(*inputs, moving_structures=moving, landmarks=landmarks)
        if study:
            export.write_dicom(folder, result, study, read.entries.get("dose"))
        export.write_propagation(folder, result, reference, thresholds, read.sources(options.identify))
    print_notes(notes_of(read, dose) + _notes(options, result))


class _CoursesOnDisk(Sequence[Course]):
    """Read whenever they are asked for."""

    def __init__(self, options: Namespace, read: Inputs) -> None:
        self._options, self._read, self.rows = options, read, read_courses(options.courses)
        self.reference_frame = ""
        read.files["course table"] = [options.courses]

    def __len__(self) -> int:
        return len(self.rows)

    def path(self, text: str) -> Path:
        return self._options.courses.parent / Path(text.replace("\\", "/")).expanduser()

    def transform(self, number: int, dose_frame: str = "") -> Transform:
        text, role = self.rows[number].transform, f"transform of dose {number + 1}"
        return self._read.transform(self.path(text), self.reference_frame, dose_frame, role) if text else IDENTITY

    def __getitem__(self, number: Any) -> Any:
        row: CourseRow = self.rows[number]
        read, role, moving = self._read, f"dose {number + 1}", []
        dose = read.dose(self.path(row.dose), role, fractions=row.fractions)
        own_radii = [each if isinstance(each, float) else self.path(each) for each in row.radii]
        given = _certainties(own_radii or _radii(self._options), read, f" of {role}")
        if row.structures:
            moving = read.structures(self.path(row.structures), f"structures of {role}", dose.grid.frame, role)
        return Course(dose, given, self.transform(number, dose.grid.frame), moving, weight=row.weight)


def _reference_of(options: Namespace, courses: _CoursesOnDisk, read: Inputs) -> Volume | Grid:
    """By default, the grid of the first dose that needs no transform, or else of the first displacement field."""
    if options.reference:
        return read.image(options.reference, "reference", geometry_only=True)
    for number, row in enumerate(courses.rows, 1):
        if not row.transform:
            with concerning(f"dose {number}"):
                return read.dose(courses.path(row.dose), f"dose {number}", fractions=row.fractions).grid
    with concerning(courses.rows[0].row):
        first = courses.transform(0)
    if not isinstance(first, DisplacementField):
        raise InputError("no dose or transform of the table shows the reference's grid; give --reference")
    return first.grid


def run_accumulate(options: Namespace, progress: Progress) -> None:
    thresholds, read = _thresholds(options), Inputs()
    settings = settings_from(options, AccumulationSettings, thresholds_gy=tuple(thresholds.values()))
    courses = _CoursesOnDisk(options, read)
    reference = _reference_of(options, courses, read)
    grid, backdrop = (reference, None) if isinstance(reference, Grid) else (reference.grid, reference)
    structures = read.structures(options.structures, frame=grid.frame) if options.structures else []
    courses.reference_frame = _frame_of(grid, structures)
    constraints, study = constraints_from(options, read), read.dicom("reference") if options.dicom else None
    with output_of(options, read) as folder:
        result = accumulate(courses, grid, structures, constraints, settings, progress)
        if study:
            export.write_dicom(folder, result, study, None)
        export.write_propagation(folder, result, backdrop, thresholds, read.sources(options.identify))
    cautions = [f"dose {n}: {each}" for n, term in enumerate(result.terms, 1) for each in term.delivery.cautions]
    print_notes(notes_of(read) + cautions + _notes(options, result))
