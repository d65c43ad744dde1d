"""Each result as the files of its output folder."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from doseconfidence import io
from doseconfidence.compute import in_blocks
from doseconfidence.dvh import Curve, Evaluation
from doseconfidence.impact import DoseSource, Impact, ImpactMap, Prediction
from doseconfidence.io import Source
from doseconfidence.io.folder import REPORT_NAME
from doseconfidence.io.tables import Cell, write_csv
from doseconfidence.registration import Check, Registration
from doseconfidence.report import (
    Report,
    certainty_report,
    check_report,
    evaluation_report,
    html_page,
    impact_map_report,
    impact_report,
    json_text,
    prediction_report,
    propagation_report,
    registration_report,
    tables,
)
from doseconfidence.report.tables import Table
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import CertaintyMap, Delivery, DisplacementField, Grid, Structure, Volume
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
    grid: Grid | None = None,
    with_inverse: bool = False,
) -> Report:
    """Here and below, `sources` are the inputs that the report lists with their checksums.

    The transform is sampled on `grid`, or else on the fixed one.
    """
    from doseconfidence.io.deformation import write_deformation  # Slicer does not bundle safetensors

    deformation, field = result.deformation, result.field
    if grid and grid is not fixed.grid:
        field = replace(deformation.as_field(grid), moving_frame=field.moving_frame)
    _side_by_side(
        partial(io.write_volume, folder / "warped.nrrd", result.warped, compress=False),  # noise hardly shrinks
        partial(io.write_certainty, folder / "radius.nrrd", result.certainty),
        partial(write_deformation, folder / "deformation.safetensors", deformation),
        partial(io.write_field, folder / "transform.nrrd", field),
    )
    if with_inverse:
        back_mm = moving.grid.evaluate(lambda points_mm: deformation.inverse.map_points(points_mm) - points_mm, (3,))
        known = ~np.isnan(back_mm[..., 0])
        io.write_field(
            folder / "inverse.nrrd", DisplacementField(np.nan_to_num(back_mm), moving.grid, fixed.grid.frame), known
        )
    if result.warped_structures:
        io.write_structures(folder / "warped_structures.seg.nrrd", result.warped_structures, fixed.grid)
    if own := result.quality.landmarks:
        back = zip(own.pairs.labels, deformation.inverse.map_points(own.pairs.moving_mm).tolist(), strict=True)
        rows: list[list[Cell]] = [[label, *point_mm] for label, point_mm in back if not math.isnan(point_mm[0])]
        _write_table(folder / "warped_landmarks.csv", Table(["label", "l", "p", "s"], rows))
    _write_table(folder / "checks.csv", tables.findings_table(result.quality))
    sources = sources or [Source.of("fixed image", fixed), Source.of("moving image", moving)]
    return write_report(folder, replace(registration_report(result, fixed, moving), sources=sources))


def write_check(folder: Path, result: Check, fixed: Volume, moving: Volume, sources: Sequence[Source] = ()) -> Report:
    io.write_volume(folder / "jacobian.nrrd", result.jacobian, result.known, quantity="jacobian", compress=False)
    _write_table(folder / "checks.csv", tables.findings_table(result.quality))
    return write_report(folder, replace(check_report(result, fixed, moving), sources=sources))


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
    if result.pieces:
        _write_table(folder / "edits.csv", tables.pieces_table(result))
    return write_report(folder, replace(impact_report(result, ct), sources=sources))


def write_impact_map(
    folder: Path, result: ImpactMap, ct: Volume | None = None, sources: Sequence[Source] = ()
) -> Report:
    io.write_volume(folder / "leeway.nrrd", result.volume, quantity="leeway")
    _write_table(folder / "places.csv", tables.patches_table(result))
    return write_report(folder, replace(impact_map_report(result, ct), sources=sources))


def write_prediction(folder: Path, result: Prediction, ct: Volume, sources: Sequence[Source] = ()) -> Report:
    io.write_dose(folder / "dose.nrrd", result.dose)
    if result.error_gy:
        io.write_volume(folder / "error.nrrd", result.error_gy, quantity="error")
    return write_report(folder, replace(prediction_report(result, ct), sources=sources))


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
        is_planned = result.dose_source is not DoseSource.ESTIMATE and not result.dose.delivery.predicted_by
        label = "dose after the edit" if is_planned else "estimated dose after the edit"
        write_rtdose(folder / "dose_after.dcm", result.dose_after, label, target, source)
    else:
        for name, dose in result.doses.items():
            label = dose.delivery.bound or f"{name} {'sum' if result.terms else 'dose'}"
            label += f" in {dose.delivery.scale}" * bool(dose.delivery.scale)
            write_rtdose(folder / f"{name}.dcm", dose, label, target, source)
