"""Each command: read the files, run the job, write the result."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from doseconfidence import export
from doseconfidence.cli.demo import run_demo
from doseconfidence.cli.evaluation import run_dvh, run_report
from doseconfidence.cli.session import (
    backdrop_from,
    constraints_from,
    dose_from,
    notes_of,
    output_of,
    print_notes,
    settings_from,
)
from doseconfidence.errors import InputError
from doseconfidence.impact import ImpactSettings, assess_edits
from doseconfidence.io import Inputs
from doseconfidence.progress import Progress
from doseconfidence.registration import RegistrationSettings, register
from doseconfidence.space import IDENTITY, CertaintyMap, LandmarkPairs
from doseconfidence.uncertainty import PropagationSettings, propagate

_ZERO_IN_DICOM = "part of the dose is unknown; other software will take the RTDOSE's 0 there for a dose"


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _demo(options: Namespace, progress: Progress) -> None:
    with output_of(options, Inputs()) as folder:
        summary = run_demo(folder, progress)
    print(f"{summary}\nOpen {options.output / 'report.html'}")


def _register(options: Namespace, progress: Progress) -> None:
    settings, read, landmarks = settings_from(options, RegistrationSettings), Inputs(), None
    if options.landmarks:
        landmarks = LandmarkPairs.of(*map(read.landmarks, options.landmarks, ("fixed landmarks", "moving landmarks")))
    fixed, moving = read.image(options.fixed, "fixed image"), read.image(options.moving, "moving image")
    studies = [read.dicom("fixed image"), read.dicom("moving image")] if options.dicom else []
    with output_of(options, read) as folder:
        result = register(fixed, moving, settings, progress)
        if studies:
            export.write_dicom(folder, result, *studies)
        export.write_registration(folder, result, fixed, moving, read.sources(options.identify), landmarks)
    print_notes(
        notes_of(read) + [f"the deformation folds in {result.folded_voxels} voxels"] * bool(result.folded_voxels)
    )


def _propagate(options: Namespace, progress: Progress) -> None:
    if typo := [text for text in options.threshold if _number(text) is None]:
        raise InputError(f"a threshold must be a number of Gy, not '{typo[0]}'")
    thresholds, read = {text.strip(): float(text) for text in options.threshold}, Inputs()
    settings = settings_from(options, PropagationSettings, thresholds_gy=tuple(thresholds.values()))
    radius_mm = _number(options.radius)
    if radius_mm is None and not Path(options.radius).exists():
        raise InputError(f"the radius '{options.radius}' is not a number of mm, and there is no such file")
    certainty = read.certainty(options.radius) if radius_mm is None else CertaintyMap(radius_mm)
    dose = dose_from(options, read, options.dose)
    # Only without a transform do the reference and its structures belong with the dose.
    frame, owner = ("", "") if options.transform else (dose.grid.frame, "dose")
    reference = read.image(options.reference, "reference", frame, geometry_only=True)
    grid = reference.grid
    structures = read.structures(options.structures, frame=grid.frame or frame, of=owner) if options.structures else []
    fixed_frame = grid.frame or next((each.grid.frame for each in structures if each.grid.frame), "")
    transform = read.transform(options.transform, fixed_frame, dose.grid.frame) if options.transform else IDENTITY
    constraints, study = constraints_from(options, read), read.dicom("reference") if options.dicom else None
    with output_of(options, read) as folder:
        result = propagate(dose, grid, certainty, transform, structures, constraints, settings, progress)
        if study:
            export.write_dicom(folder, result, study, read.entries.get("dose"))
        export.write_propagation(folder, result, reference, thresholds, read.sources(options.identify))
    notes = [f"{each.constraint} is {each.status}: {each.note}" for each in result.constraints if each.note]
    notes += [_ZERO_IN_DICOM] * (options.dicom and result.nominal.coverage is not None)
    print_notes(notes_of(read, dose) + notes)


def _impact(options: Namespace, progress: Progress) -> None:
    settings, read = settings_from(options, ImpactSettings), Inputs()
    masks = [text.partition("=")[::2] for text in options.edit]
    if not all(name and file for name, file in masks):
        raise InputError("write an edit as NAME=MASK, such as Rectum=edited.nrrd")
    dose, replanned_dose = dose_from(options, read, options.dose), None
    frame = dose.grid.frame
    structures = read.structures(options.structures, frame=frame, of="dose")
    constraints = constraints_from(options, read)
    edited = [read.mask(Path(file).expanduser(), name, frame) for name, file in masks]
    edited += (
        read.structures(options.edited_structures, "edited structures", frame) if options.edited_structures else []
    )
    if options.replanned_dose:
        replanned_dose = read.dose(
            options.replanned_dose, "re-planned dose", None, options.prescription_gy, options.fractions
        )
    ct, study = backdrop_from(read, options.ct, dose), read.dicom("dose") if options.dicom else None
    with output_of(options, read) as folder:
        result = assess_edits(dose, structures, edited, constraints, replanned_dose, settings, progress)
        if study:
            export.write_dicom(folder, result, study, read.entries.get("re-planned dose" if replanned_dose else "dose"))
        export.write_impact(folder, result, ct, read.sources(options.identify))
    print(f"{result.verdict}: {result.reason}")
    print_notes(notes_of(read, dose) + [_ZERO_IN_DICOM] * (options.dicom and result.dose_after.coverage is not None))


COMMANDS: dict[str, Callable[[Namespace, Progress], None]] = {
    "demo": _demo,
    "register": _register,
    "propagate": _propagate,
    "dvh": run_dvh,
    "report": run_report,
    "impact": _impact,
}
