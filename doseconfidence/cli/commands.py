"""Each command: read the files, run the job, write the result."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from doseconfidence import export
from doseconfidence.cli.demo import run_demo
from doseconfidence.cli.evaluation import run_dvh, run_report
from doseconfidence.cli.session import (
    ZERO_IN_DICOM,
    backdrop_from,
    constraints_from,
    dose_from,
    landmarks_from,
    notes_of,
    output_of,
    print_notes,
    settings_from,
)
from doseconfidence.cli.uncertainty import run_accumulate, run_certainty, run_propagate
from doseconfidence.errors import InputError
from doseconfidence.impact import ImpactSettings, assess_edits
from doseconfidence.io import Inputs
from doseconfidence.progress import Progress
from doseconfidence.registration import RegistrationSettings, register


def _demo(options: Namespace, progress: Progress) -> None:
    with output_of(options, Inputs()) as folder:
        summary = run_demo(folder, progress)
    print(f"{summary}\nOpen {options.output / 'report.html'}")


def _register(options: Namespace, progress: Progress) -> None:
    settings, read = settings_from(options, RegistrationSettings), Inputs()
    landmarks = landmarks_from(options, read)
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
    print_notes(notes_of(read, dose) + [ZERO_IN_DICOM] * (options.dicom and result.dose_after.coverage is not None))


COMMANDS: dict[str, Callable[[Namespace, Progress], None]] = {
    "demo": _demo,
    "register": _register,
    "certainty": run_certainty,
    "propagate": run_propagate,
    "accumulate": run_accumulate,
    "dvh": run_dvh,
    "report": run_report,
    "impact": _impact,
}
