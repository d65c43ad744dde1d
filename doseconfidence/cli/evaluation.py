"""The `dvh` command, and `report`, which is `dvh` for each dose of a DICOM export."""

import sys
from argparse import Namespace
from dataclasses import replace

from doseconfidence import export
from doseconfidence.cli.session import (
    backdrop_from,
    constraints_from,
    dose_from,
    notes_of,
    output_of,
    print_notes,
    settings_from,
)
from doseconfidence.dvh import Evaluation, Metric, evaluate
from doseconfidence.errors import InputError
from doseconfidence.io import Inputs
from doseconfidence.io.images import reading
from doseconfidence.io.tables import write_csv
from doseconfidence.progress import Progress, span
from doseconfidence.report.document import Report, as_section, data_of
from doseconfidence.settings import DvhSettings

DEFAULT_METRICS = ("Volume[cc]", "Min[Gy]", "Mean[Gy]", "Max[Gy]", "D95%[Gy]", "D2%[Gy]", "D0.03cc[Gy]")


def _unevaluated(result: Evaluation) -> list[str]:
    notes = []
    for each in result.metrics:
        found = each.measurement
        if found.reason:
            covered = "" if found.covered_value is None else f"; the covered part alone has {found.covered_value:g}"
            notes.append(f"{each.structure} {each.metric} is not evaluated: {found.reason}{covered}")
    return notes


def run_dvh(options: Namespace, progress: Progress) -> None:
    if not options.output and (options.constraints or options.ct or options.identify):
        raise InputError("--constraints, --ct and --identify are for the report, which needs -o DIR")
    typed, read = list(options.metric or DEFAULT_METRICS), Inputs()
    metrics, dose = list(map(Metric.parse, typed)), dose_from(options, read, options.dose)
    structures = read.structures(options.structures, frame=dose.grid.frame, of="dose")
    constraints, ct = constraints_from(options, read), backdrop_from(read, options.ct, dose)
    result = evaluate(dose, structures, metrics, constraints, settings_from(options, DvhSettings), progress)
    if options.output:
        with output_of(options, read) as folder:
            export.write_evaluation(folder, result, ct, read.sources(options.identify))
    rows = [
        (each.structure, text, each.measurement.value)
        for each, text in zip(result.metrics, typed * len(structures), strict=True)
    ]
    write_csv(sys.stdout, ("structure", "metric", "value"), rows)
    print_notes([*notes_of(read, dose), *_unevaluated(result)])


def run_report(options: Namespace, progress: Progress) -> None:
    metrics, search = list(map(Metric.parse, options.metric or DEFAULT_METRICS)), Inputs()
    with reading(options.folder) as path, search.archive.parsing():
        doses = search.archive.all_doses(path, options.plan)
    reports, notes = [], []
    with output_of(options, search) as folder:
        for number, entry in enumerate(doses, 1):
            read = Inputs(search.archive)
            read.entries["dose"] = entry
            dose = dose_from(options, read, options.folder)
            structures = read.structures(options.structures or options.folder, frame=dose.grid.frame, of="dose")
            if series := search.archive.backdrop(options.folder, dose.grid.frame, read.entries.get("structures")):
                read.entries["CT"] = series
            ct = backdrop_from(read, options.folder if series else None, dose)
            stage = span(progress, (number - 1) / len(doses), number / len(doses))
            result = evaluate(
                dose, structures, metrics, constraints_from(options, read), settings_from(options, DvhSettings), stage
            )
            (own_folder := folder / f"dose_{number}").mkdir()
            report = export.write_evaluation(own_folder, result, ct, read.sources(options.identify))
            plan = read.entries.get("plan of the dose")
            reports.append(replace(report, title=f"Dose {number}" + (f": {plan.summary}" if plan else "")))
            notes += notes_of(read, dose)
        data = {"doses": [{"title": each.title} | data_of(each) for each in reports]}
        export.write_report(folder, Report("report", "Dose-volume report", data, list(map(as_section, reports))))
    print(f"Open {options.output / 'report.html'}")
    print_notes(notes)
