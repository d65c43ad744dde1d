"""The `dvh` command, and `report`, which is `dvh` for each dose of a DICOM export."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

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
from doseconfidence.errors import InputError, concerning
from doseconfidence.io import Inputs
from doseconfidence.io.files import reading
from doseconfidence.io.tables import write_csv
from doseconfidence.progress import Progress, span
from doseconfidence.report.document import Report, as_section, data_of, tag
from doseconfidence.report.wording import prescription_sentence
from doseconfidence.settings import DvhSettings
from doseconfidence.space import Dose, Volume

DEFAULT_METRICS = ("Volume[cc]", "Min[Gy]", "Mean[Gy]", "Max[Gy]", "D95%[Gy]", "D2%[Gy]", "D0.03cc[Gy]")


def _unevaluated(result: Evaluation) -> list[str]:
    notes = []
    for each in result.metrics:
        found = each.measurement
        if found.reason:
            covered = "" if found.covered_value is None else f"; the covered part alone has {found.covered_value:g}"
            notes.append(f"{each.structure} {each.metric} is not evaluated: {found.reason}{covered}")
    return notes


def _named_prescriptions(result: Evaluation) -> list[str]:
    """Where a name such as PTV_10, which may mean a margin, has outranked the plan."""
    metrics = [each.metric for each in result.metrics] + [each.metric for each, _ in result.constraints]
    planned_gy = result.dose.delivery.prescription_gy
    is_outranked = planned_gy and set(result.prescriptions_gy.values()) != {planned_gy}
    is_used = any(each.dose_unit == "%" for each in metrics)
    return [f"going by names, {prescription_sentence(result.prescriptions_gy)}"] if is_outranked and is_used else []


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
    print_notes([*notes_of(read, dose), *_named_prescriptions(result), *_unevaluated(result)])


def _backdrop(folder: Path, read: Inputs, dose: Dose) -> Volume | None:
    """Nobody asked for it, so it must not stop the report."""
    if series := read.archive.backdrop(folder, dose.grid.frame, read.entries.get("structures")):
        read.entries["CT"] = series
        try:
            return backdrop_from(read, folder, dose)
        except InputError:
            read.notes["CT"].append("it cannot be read, so the pictures lack it; give it as --ct to dvh to learn why")
    return None


def _title(number: int, read: Inputs, dose: Dose, identify: bool) -> str:
    plan, delivery = read.entries.get("plan of the dose"), dose.delivery
    parts = [
        f"plan '{plan.label}'" if plan and (identify or plan.has_plain_label) else "",
        f"{delivery.prescription_gy:g} Gy prescribed" if delivery.prescription_gy else "",
        delivery.part,
        delivery.derived,
    ]
    return ", ".join(filter(None, [f"Dose {number}", *parts]))


def run_report(options: Namespace, progress: Progress) -> None:
    metrics, search = list(map(Metric.parse, options.metric or DEFAULT_METRICS)), Inputs()
    settings = settings_from(options, DvhSettings)
    with reading(options.folder) as path, search.archive.parsing():
        doses = search.archive.all_doses(path, options.plan)
        contoured = search.archive.contoured(path, doses) if not options.structures else doses
    left_out = [
        f"{each.summary} is left out: no structure set shares its frame" for each in doses if each not in contoured
    ]
    reports, notes, listing = [], list(left_out), []
    with output_of(options, search) as folder:
        for number, entry in enumerate(contoured, 1):
            read = Inputs(search.archive)
            read.entries["dose"] = entry
            with concerning(entry.files[0].name):
                dose = dose_from(options, read, options.folder)
                structures = read.structures(options.structures or options.folder, frame=dose.grid.frame, of="dose")
            ct, constraints = _backdrop(options.folder, read, dose), constraints_from(options, read)
            stage = span(progress, (number - 1) / len(contoured), number / len(contoured))
            result = evaluate(dose, structures, metrics, constraints, settings, stage)
            (own_folder := folder / f"dose_{number}").mkdir()
            report = export.write_evaluation(own_folder, result, ct, read.sources(options.identify))
            reports.append(replace(report, title=_title(number, read, dose, options.identify)))
            listing.append(_title(number, read, dose, identify=True))
            notes += [*notes_of(read, dose), *_named_prescriptions(result)]
        data = {"doses": [{"title": each.title} | data_of(each) for each in reports], "left_out": left_out}
        body = [*(tag("p", f"{each}.", class_="caution") for each in left_out), *map(as_section, reports)]
        export.write_report(folder, Report("report", "Dose-volume report", data, body))
    print(*listing, f"Open {options.output / 'report.html'}", sep="\n")
    print_notes(notes)
