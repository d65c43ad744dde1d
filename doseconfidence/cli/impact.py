"""The commands `impact`, `impact-map` and `predict`."""

from argparse import Namespace
from pathlib import Path

from doseconfidence import export
from doseconfidence.cli.session import (
    ZERO_IN_DICOM,
    backdrop_from,
    constraints_from,
    dose_from,
    notes_of,
    output_of,
    print_notes,
    region_from,
    settings_from,
)
from doseconfidence.errors import InputError
from doseconfidence.impact import DoseBounds, ImpactSettings, PredictionSettings, Review, assess, impact_map, predict
from doseconfidence.io import Inputs
from doseconfidence.io.bounds import bounds_beside
from doseconfidence.progress import Progress
from doseconfidence.report.leeway import leeway_summary
from doseconfidence.report.wording import dose_source_sentences


def _review(options: Namespace, read: Inputs, progress: Progress) -> Review:
    settings = settings_from(options, ImpactSettings)
    if options.dose:
        dose = dose_from(options, read, options.dose)
        structures = read.structures(options.structures, frame=dose.grid.frame, of="dose")
        constraints, ct, bounds = constraints_from(options, read), backdrop_from(read, options.ct, dose), None
        if beside := bounds_beside(options.dose):
            bounds = DoseBounds(read.dose(beside[0], "lower bound"), read.dose(beside[1], "upper bound"), beside[2])
        return Review(dose, structures, constraints, settings, ct, bounds)
    if not options.ct:
        raise InputError("give the plan as --dose, or a --ct to predict one from")
    ct = read.image(options.ct, "CT")
    structures, constraints = read.structures(options.structures, frame=ct.grid.frame), constraints_from(options, read)
    prediction = predict(ct, structures, None, settings_from(options, PredictionSettings), progress)
    read.notes["CT"].append(prediction.reason.rstrip("."))
    return Review(prediction.dose, structures, constraints, settings, ct)


def run_impact(options: Namespace, progress: Progress) -> None:
    masks, read = [text.partition("=")[::2] for text in options.edit], Inputs()
    if not all(name and file for name, file in masks):
        raise InputError("write an edit as NAME=MASK, such as Rectum=edited.nrrd")
    review, replanned_dose = _review(options, read, progress), None
    frame = review.dose.grid.frame
    edited = [read.mask(Path(file).expanduser(), name, frame) for name, file in masks]
    if options.edited_structures:
        edited += read.structures(options.edited_structures, "edited structures", frame)
    if options.replanned_dose:
        stated = options.prescription_gy, options.fractions
        replanned_dose = read.dose(options.replanned_dose, "re-planned dose", None, *stated)
    study = read.dicom("dose" if options.dose else "CT") if options.dicom else None
    with output_of(options, read) as folder:
        result = assess(review, edited, replanned_dose, progress)
        if study:
            export.write_dicom(folder, result, study, read.entries.get("re-planned dose" if replanned_dose else "dose"))
        export.write_impact(folder, result, review.ct, read.sources(options.identify))
    print(f"{result.verdict}: {result.reason}", *dose_source_sentences(result))
    print_notes(
        notes_of(read, review.dose) + [ZERO_IN_DICOM] * (options.dicom and result.dose_after.coverage is not None)
    )


def run_impact_map(options: Namespace, progress: Progress) -> None:
    review = _review(options, read := Inputs(), progress)
    with output_of(options, read) as folder:
        result = impact_map(review, options.mapped_target, progress)
        export.write_impact_map(folder, result, review.ct, read.sources(options.identify))
    print(leeway_summary(result))
    print_notes(notes_of(read, review.dose))


def run_predict(options: Namespace, progress: Progress) -> None:
    settings, read = settings_from(options, PredictionSettings), Inputs()
    ct = read.image(options.ct, "CT")
    structures, mask = read.structures(options.structures, frame=ct.grid.frame), region_from(read, options.mask, "mask")
    with output_of(options, read) as folder:
        result = predict(ct, structures, mask, settings, progress)
        export.write_prediction(folder, result, ct, read.sources(options.identify))
    print(result.reason)
    print_notes(notes_of(read, result.dose))
