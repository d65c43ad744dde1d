"""What all commands do alike: read inputs by their options, own the output folder, and say what was assumed."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from doseconfidence.dvh import Constraint
from doseconfidence.io import Inputs
from doseconfidence.io.folder import output_folder
from doseconfidence.space import Dose, LandmarkPairs, Structure, Volume
from doseconfidence.space.grid import require_same_frame
from doseconfidence.space.overlap import united

Settings = TypeVar("Settings")
ZERO_IN_DICOM = "part of the dose is unknown; other software will take the RTDOSE's 0 there for a dose"


def settings_from(options: Namespace, settings_type: type[Settings], **more: Any) -> Settings:
    names = {field.name for field in fields(settings_type)}  # type: ignore[arg-type]
    return settings_type(
        **{name: value for name, value in vars(options).items() if name in names and value is not None}, **more
    )


def output_of(options: Namespace, read: Inputs) -> AbstractContextManager[Path]:
    def inputs() -> Iterator[Path]:
        """A generator, since a job may read more while it runs."""
        yield from (value for name, value in vars(options).items() if isinstance(value, Path) and name != "output")
        yield from (file for files in read.files.values() for file in files)

    return output_folder(options.output, options.command, inputs())


def dose_from(options: Namespace, read: Inputs, name: Path) -> Dose:
    return read.dose(name, "dose", options.plan, options.prescription_gy, options.fractions)


def constraints_from(options: Namespace, read: Inputs) -> list[Constraint]:
    return read.constraints(options.constraints) if options.constraints else []


def landmarks_from(options: Namespace, read: Inputs) -> LandmarkPairs | None:
    roles = "fixed landmarks", "moving landmarks"
    return LandmarkPairs.of(*map(read.landmarks, options.landmarks, roles)) if options.landmarks else None


def region_from(read: Inputs, name: Path | None, role: str) -> Structure | None:
    """All that a file's structures cover."""
    return united(role, read.structures(name, role)) if name else None


def backdrop_from(read: Inputs, name: Path | None, dose: Dose) -> Volume | None:
    if name is None:
        return None
    ct = read.image(name, "CT", dose.grid.frame)
    require_same_frame(ct.grid, dose.grid, "the CT and the dose")
    return ct


def notes_of(read: Inputs, dose: Dose | None = None) -> list[str]:
    on_inputs = [f"the {role}: {note}" for role, notes in read.notes.items() for note in notes]
    return on_inputs + (dose.delivery.cautions if dose else [])


def print_notes(notes: Iterable[str]) -> None:
    """Call this last: a failure is one line alone."""
    for note in dict.fromkeys(notes):
        print("note:", *note.splitlines(), file=sys.stderr)
