"""The whole chain on the phantom."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from doseconfidence import export, io
from doseconfidence.cli.session import output_of
from doseconfidence.impact import assess_edits
from doseconfidence.phantom import PelvicCase, pelvic_case
from doseconfidence.progress import Progress, span
from doseconfidence.registration import register
from doseconfidence.report.document import Report, as_section, data_of, tag
from doseconfidence.space import CertaintyMap
from doseconfidence.uncertainty import PropagationSettings, propagate

RADIUS_MM = 3.0
THRESHOLD_GY = 70.0


def _write_inputs(folder: Path, case: PelvicCase) -> None:
    grid = case.planning_ct.grid
    io.write_volume(folder / "planning_ct.nrrd", case.planning_ct)
    io.write_volume(folder / "daily_ct.nrrd", case.daily_ct)
    io.write_dose(folder / "dose.nrrd", case.dose)
    io.write_structures(folder / "structures.seg.nrrd", case.structures, grid)
    io.write_structures(folder / "daily_structures.seg.nrrd", case.daily_structures, grid)
    io.write_structures(folder / "edited_rectum.seg.nrrd", [case.edited_rectum], grid)
    io.write_constraints(folder / "constraints.csv", case.constraints)


def _run_chain(folder: Path, progress: Progress) -> str:
    """Returns a summary."""
    for name in ("phantom", "register", "propagate", "impact"):
        (folder / name).mkdir()
    progress(0, "Making the phantom")
    case = pelvic_case()
    _write_inputs(folder / "phantom", case)
    planning = case.planning_ct
    registration = register(planning, case.daily_ct, progress=span(progress, 0.1, 0.8))
    propagation = propagate(
        case.dose,
        planning.grid,
        CertaintyMap(RADIUS_MM),
        registration.field,
        case.structures,
        case.constraints,
        PropagationSettings(thresholds_gy=(THRESHOLD_GY,)),
        span(progress, 0.8, 0.9),
    )
    impact = assess_edits(case.dose, case.structures, [case.edited_rectum], case.constraints)
    progress(0.9, "Writing the report")
    shared = {"dose": case.dose, "structures": case.structures, "constraints": case.constraints}
    sources = [io.Source.of(role, content) for role, content in shared.items()]
    mapped_from = [*sources, io.Source.of("reference", planning), io.Source.of("transform", registration.field)]
    reports = [
        export.write_registration(folder / "register", registration, planning, case.daily_ct),
        export.write_propagation(folder / "propagate", propagation, planning, sources=mapped_from),
        export.write_impact(folder / "impact", impact, planning, [*sources, io.Source.of("edit", case.edited_rectum)]),
    ]
    organs_mm = np.concatenate([each.points_mm() for each in case.structures if each.name in ("Bladder", "Rectum")])
    before_mm, after_mm = (
        float(np.linalg.norm(case.daily_to_planning.map_points(partners_mm) - organs_mm, axis=1).mean())
        for partners_mm in (organs_mm, registration.field.map_points(organs_mm))
    )
    summary = (
        f"Registration brings the mean error in bladder and rectum from {before_mm:.1f} to {after_mm:.1f} mm. "
        f"The rectum edit is judged {impact.verdict}."
    )
    introduction = tag(
        "p",
        "A synthetic prostate patient arrives with a fuller bladder and a wider rectum than at planning. The planned "
        "dose falls on that day's anatomy and is mapped back to the planning CT. Separately, a reviewer draws the "
        f"rectum's front wall up to 5 mm further forward. {summary}",
    )
    sections = list(map(as_section, reports))
    data = {"mean_error_before_mm": before_mm, "mean_error_after_mm": after_mm} | {
        each.job: data_of(each) for each in reports
    }
    export.write_report(folder, Report("demo", "DoseConfidence on a pelvic phantom", data, [introduction, *sections]))
    return summary


def run_demo(options: Namespace, progress: Progress) -> None:
    with output_of(options, io.Inputs()) as folder:
        summary = _run_chain(folder, progress)
    print(f"{summary}\nOpen {options.output / 'report.html'}")
