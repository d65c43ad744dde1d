"""The job `accumulate`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from doseconfidence.errors import InputError, concerning
from doseconfidence.jobs.inputs import (
    Constraints,
    DoseInput,
    FileName,
    ImageInput,
    Input,
    Kind,
    OnMoving,
    OnReference,
    Radii,
    RadiusInput,
    RescaledTo,
    ToMoving,
)
from doseconfidence.jobs.job import as_function
from doseconfidence.jobs.mapping import DistributionJob, frame_of, transform_from
from doseconfidence.runtime.progress import Progress
from doseconfidence.settings import AccumulationSettings, DvhSettings, Option, Settings
from doseconfidence.settings.methods import FRACTIONS

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.propagation import PropagationResult
    from doseconfidence.space import Dose, Grid, Volume
    from doseconfidence.uncertainty import Course


@dataclass(frozen=True, eq=False)
class CourseInputs(Settings):
    """One row of a course table. A dict with these keys stands for one too."""

    dose: Annotated[DoseInput, Input(Kind.DOSE, "of one fraction or course", is_moving=True)]
    radius: Radii = ()
    transform: ToMoving = None
    moving_structures: OnMoving = None
    landmarks: RescaledTo = None
    weight: Annotated[float | None, Option("a weight", "the proportion of its fractions that was given like this")] = (
        None
    )
    fractions: Annotated[int | None, FRACTIONS] = None
    image: Annotated["ImageInput | None", Input(Kind.IMAGE, "the dose's own scan, for a consult", is_moving=True)] = (
        None
    )
    date: str | None = None

    @classmethod
    def of(cls, given: object) -> "CourseInputs":
        if isinstance(given, cls):
            return given
        names = [each.name for each in fields(cls)]
        if not (isinstance(given, Mapping) and "dose" in given and given.keys() <= set(names)):
            raise InputError(f"a course must be a dict with a dose, and otherwise only: {', '.join(names[1:])}")
        return cls(**given)


def _rows_in(table: Path) -> Iterator[CourseInputs]:
    from doseconfidence.io.courses import read_courses
    from doseconfidence.io.fractions import path_beside

    path = partial(path_beside, table)
    for row in read_courses(table):
        radii: list[Any] = [each if isinstance(each, float) else path(each) for each in row.radii]
        yield CourseInputs(
            path(row.dose) or "",
            radii,
            path(row.transform),
            path(row.structures),
            None,
            row.weight,
            row.fractions,
            path(row.image),
            row.date,
        )


def courses_given(courses: object, read: "Inputs") -> list[CourseInputs]:
    from doseconfidence.uncertainty.courses import require_count

    if isinstance(courses, str | os.PathLike):
        rows, read.files["course table"] = list(_rows_in(Path(courses))), [Path(courses)]
    elif isinstance(courses, Sequence):
        rows = list(map(CourseInputs.of, courses))
    else:
        raise InputError(f"the courses must be a table's path or a list, not a {type(courses).__name__}")
    require_count(len(rows))
    return rows


class _Courses(Sequence["Course"]):
    """Read whenever they are asked for, so that memory does not grow with their number."""

    def __init__(self, rows: list[CourseInputs], job: "AccumulateJob", read: "Inputs") -> None:
        self._rows, self._job, self._read = rows, job, read
        self.reference: Volume | None = None
        self.reference_frame = ""

    def __len__(self) -> int:
        return len(self._rows)

    def _dose(self, number: int) -> "Dose":
        row = self._rows[number]
        return self._read.dose(
            row.dose,
            f"dose {number + 1}",
            stated=DvhSettings(fractions=row.fractions, whole_course=self._job.whole_course),
        )

    def __getitem__(self, number: Any) -> Any:
        from doseconfidence.uncertainty import Course

        row, read, role, dose = self._rows[number], self._read, f"dose {number + 1}", self._dose(number)
        frames = self.reference_frame, dose.grid.frame
        return Course(
            dose,
            read.certainties(row.radius, f" of {role}") or read.certainties(self._job.radius),
            transform_from(self.reference, read, row.transform, frames, f"transform of {role}"),
            read.structures(row.moving_structures, f"structures of {role}", dose.grid.frame, role),
            read.landmarks(row.landmarks, f" of {role}"),
            row.weight,
        )

    def default_grid(self) -> "Grid":
        """That of the first dose that needs no transform, unless another is far larger; or else of the first DVF."""
        from doseconfidence.space import DisplacementField

        largest, largest_cc = None, 0.0
        for number in (n for n, row in enumerate(self._rows) if row.transform is None):
            with concerning(f"dose {number + 1}"):
                grid = self._dose(number).grid
            if grid.voxel_count * grid.voxel_cc > 2 * largest_cc:
                largest, largest_cc = grid, grid.voxel_count * grid.voxel_cc
                self._read.stand_in("reference", f"dose {number + 1}")
        if largest:
            return largest
        with concerning("dose 1"):
            first = self._read.transform(self._rows[0].transform, role="transform of dose 1")
        if not isinstance(first, DisplacementField):
            raise InputError("no dose or transform of the table shows the reference's grid; give --reference")
        return first.grid


@dataclass(frozen=True, eq=False)
class AccumulateJob(DistributionJob, AccumulationSettings):
    """Sum fractions or courses on a reference, with their uncertainty."""

    command = "accumulate"
    omitted = ("fractions",)

    courses: Annotated[
        "FileName | Sequence[CourseInputs | Mapping[str, object]]",
        Input(Kind.COURSES, "the doses to sum", is_positional=True),
    ]
    reference: Annotated[
        "ImageInput | None",
        Input(Kind.REFERENCE, "gives the outputs their grid (default: that of a dose or transform)"),
    ] = None
    structures: OnReference = None
    constraints: Constraints = None
    _: KW_ONLY
    radius: Annotated["RadiusInput | Sequence[RadiusInput]", Input(Kind.RADII, "for the courses that give none")] = ()

    def compute(self, read: "Inputs", progress: Progress) -> "PropagationResult":
        from doseconfidence import uncertainty

        rows = courses_given(self.courses, read)
        if any(each.image is not None and each.transform is None for each in rows):
            raise InputError("a sum registers no image; give the course's transform, or use reirradiation")
        courses = _Courses(rows, self, read)
        if self.reference is not None:
            courses.reference = read.image(self.reference, "reference", geometry_only=True)
        grid = courses.reference.grid if courses.reference else courses.default_grid()
        read.require_dicom_given("reference")
        structures, constraints = read.structures(self.structures, frame=grid.frame), read.constraints(self.constraints)
        courses.reference_frame = frame_of(grid, structures)
        found = uncertainty.accumulate(
            courses, grid, structures, constraints, self.settings(AccumulationSettings), progress
        )
        return self.result(found, courses.reference)


accumulate = as_function(AccumulateJob)
