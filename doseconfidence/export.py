"""Each result as the files of its output folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from doseconfidence import io
from doseconfidence.compute import in_blocks
from doseconfidence.dvh import Curve, Evaluation
from doseconfidence.impact import Impact
from doseconfidence.io import Source
from doseconfidence.io.folder import REPORT_NAME
from doseconfidence.io.tables import write_csv
from doseconfidence.registration import Registration
from doseconfidence.report import (
    Report,
    certainty_report,
    evaluation_report,
    html_page,
    impact_report,
    json_text,
    propagation_report,
    registration_report,
    tables,
)
from doseconfidence.report.tables import Table
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import CertaintyMap, Delivery, LandmarkPairs, Structure, Volume
from doseconfidence.uncertainty import Propagation

if TYPE_CHECKING:
    from doseconfidence.io.dicom.catalogue import Entry


def write_report(folder: Path, report: Report) -> Report:
    """Call this last: the report lists the files beside it."""
    (folder / "report.html").write_text(html_page(report), encoding="utf-8", errors="replace")
    files = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    (folder / REPORT_NAME).write_text(json_text(report, files), encoding="utf-8")
    return report


def _side_by_side(*writers: Callable[[], None]) -> None:
    in_blocks(lambda number, _: writers[number](), len(writers), block_size=1)


def _write_table(path: Path, table: Table) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        write_csv(stream, *table)


def _write_curves(folder: Path, curves: Sequence[tuple[str, Curve]], own_layout: Table | None = None) -> None:
    if curves:
        _write_table(folder / "dvh.csv", own_layout or tables.curves_table(curves))
        _write_table(folder / "dvh_slicerrt.csv", tables.slicer_rt_table(curves))


def write_registration(
    folder: Path,
    result: Registration,
    fixed: Volume,
    moving: Volume,
    sources: Sequence[Source] = (),
    landmarks: LandmarkPairs | None = None,
) -> Report:
    """Here and below, `sources` are the inputs that the report lists with their checksums."""
    from doseconfidence.io.deformation import write_deformation  # Slicer does not bundle safetensors

    _side_by_side(
        partial(io.write_volume, folder / "warped.nrrd", result.warped),
        partial(io.write_field, folder / "transform.nrrd", result.field),
        partial(io.write_certainty, folder / "radius.nrrd", result.certainty),
    )
    write_deformation(folder / "deformation.safetensors", result.deformation)
    sources = sources or [Source.of("fixed image", fixed), Source.of("moving image", moving)]
    return write_report(folder, replace(registration_report(result, fixed, moving, landmarks), sources=sources))


def write_certainty(
    folder: Path,
    certainty: CertaintyMap,
    settings: PropagationSettings,
    reference: Volume,
    structures: Sequence[Structure] = (),
    sources: Sequence[Source] = (),
) -> Report:
    io.write_certainty(folder / "radius.nrrd", certainty)
    return write_report(folder, replace(certainty_report(certainty, settings, reference, structures), sources=sources))


def write_propagation(
    folder: Path,
    result: Propagation,
    reference: Volume | None = None,
    typed_thresholds: Mapping[str, float] = {},
    sources: Sequence[Source] = (),
) -> Report:
    """Probability files are named as their thresholds were typed, if that is given."""
    grid, labels = result.coverage.grid, typed_thresholds or {f"{gy:.10g}": gy for gy in result.probabilities}
    doses = {name: dose for name, dose in result.doses.items() if name != "nominal"}
    others = {"std": result.std} | {f"probability_{label}": result.probabilities[gy] for label, gy in labels.items()}
    volumes = [(name, Volume(dose.gy, grid), dose.delivery, "") for name, dose in doses.items()]
    volumes += [(name, volume, Delivery(), name) for name, volume in others.items()]
    writers = [
        partial(io.write_dose, folder / "nominal.nrrd", result.nominal),
        partial(io.write_volume, folder / "coverage.nrrd", result.coverage, quantity="coverage"),
        *(
            partial(
                io.write_volume, folder / f"{name}.nrrd", volume, result.mean.coverage, "coverage.nrrd", delivery, what
            )
            for name, volume, delivery, what in volumes
        ),
    ]
    if result.waived:
        writers.append(partial(io.write_volume, folder / "in_out_waived.nrrd", result.waived, quantity="in/out waiver"))
    if result.radius_map:
        writers.append(partial(io.write_certainty, folder / "radius.nrrd", result.radius_map))
    _side_by_side(*writers)
    if result.dvhs:
        _write_curves(folder, [(each.structure.name, each.nominal) for each in result.dvhs], tables.bands_table(result))
    if result.constraints:
        _write_table(folder / "metrics.csv", tables.metrics_table(result))
    return write_report(folder, replace(propagation_report(result, reference), sources=sources))


def write_impact(folder: Path, result: Impact, ct: Volume | None = None, sources: Sequence[Source] = ()) -> Report:
    io.write_dose(folder / "dose_after.nrrd", result.dose_after)
    curves = [
        (f"{pair[0].structure.name} {when}", curve)
        for pair in result.curves
        for when, curve in zip(("before", "after"), pair, strict=True)
    ]
    _write_curves(folder, curves)
    _write_table(folder / "constraints_judged.csv", tables.changes_table(result))
    return write_report(folder, replace(impact_report(result, ct), sources=sources))


def write_evaluation(
    folder: Path, result: Evaluation, ct: Volume | None = None, sources: Sequence[Source] = ()
) -> Report:
    _write_curves(folder, [(each.structure.name, each) for each in result.curves if each.structure.volume_cc])
    _write_table(folder / "metrics.csv", tables.values_table(result))
    if result.constraints:
        _write_table(folder / "constraints_judged.csv", tables.judgements_table(result))
    return write_report(folder, replace(evaluation_report(result, ct), sources=sources))


def write_dicom(
    folder: Path, result: Registration | Propagation | Impact, target: "Entry", source: "Entry | None"
) -> None:
    """Call this first. `target` is the fixed image, the reference or the plan's dose; `source` was mapped onto it."""
    from doseconfidence.io.dicom.writing import write_reg, write_rtdose

    if isinstance(result, Registration):
        write_reg(folder / "transform.dcm", result.field, target, source or target)
    elif isinstance(result, Impact):
        write_rtdose(folder / "dose_after.dcm", result.dose_after, "dose after the edit", target, source)
    else:
        for name, dose in result.doses.items():
            label = dose.delivery.bound or f"{name} {'sum' if result.terms else 'dose'}"
            label += f" in {dose.delivery.scale}" * bool(dose.delivery.scale)
            write_rtdose(folder / f"{name}.dcm", dose, label, target, source)
