"""Each result as the files of its output folder."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from doseconfidence import io
from doseconfidence.compute import in_blocks
from doseconfidence.impact import Impact
from doseconfidence.io.folder import REPORT_NAME
from doseconfidence.io.tables import write_csv
from doseconfidence.registration import Registration
from doseconfidence.report import Report, html_page, impact_report, json_text, propagation_report, registration_report
from doseconfidence.report.tables import Table, envelope_table, metrics_table
from doseconfidence.space import Volume
from doseconfidence.uncertainty import Propagation


def write_report(folder: Path, report: Report) -> Report:
    """Call this last: the report lists the files beside it."""
    (folder / "report.html").write_text(html_page(report), encoding="utf-8", errors="replace")
    files = sorted(file.name for file in folder.iterdir() if file.is_file())
    (folder / REPORT_NAME).write_text(json_text(report, files), encoding="utf-8")
    return report


def _write_table(path: Path, table: Table) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        write_csv(stream, *table)


def write_registration(folder: Path, result: Registration, fixed: Volume, moving: Volume) -> Report:
    from doseconfidence.io.deformation import write_deformation  # Slicer does not bundle safetensors

    io.write_field(folder / "transform.nrrd", result.field)
    io.write_volume(folder / "warped.nrrd", result.warped)
    write_deformation(folder / "deformation.safetensors", result.deformation)
    return write_report(folder, registration_report(result, fixed, moving))


def write_propagation(
    folder: Path, result: Propagation, reference: Volume | None = None, typed_thresholds: Mapping[str, float] = {}
) -> Report:
    """Probability files are named as their thresholds were typed, if that is given."""
    grid, labels = result.coverage.grid, typed_thresholds or {f"{gy:.10g}": gy for gy in result.probabilities}
    volumes = {name: Volume(getattr(result, name).gy, grid) for name in ("mean", "lower", "upper")}
    volumes |= {"std": result.std} | {f"probability_{label}": result.probabilities[gy] for label, gy in labels.items()}
    writers = [
        partial(io.write_dose, folder / "nominal.nrrd", result.nominal),
        partial(io.write_volume, folder / "coverage.nrrd", result.coverage),
        *(
            partial(io.write_volume, folder / f"{name}.nrrd", volume, result.mean.coverage, "coverage.nrrd")
            for name, volume in volumes.items()
        ),
    ]
    in_blocks(lambda number, _: writers[number](), len(writers), block_size=1)
    if result.envelopes:
        _write_table(folder / "dvh.csv", envelope_table(result))
    if result.constraints:
        _write_table(folder / "metrics.csv", metrics_table(result))
    return write_report(folder, propagation_report(result, reference))


def write_impact(folder: Path, result: Impact, ct: Volume | None = None) -> Report:
    io.write_dose(folder / "dose_after.nrrd", result.dose_after)
    return write_report(folder, impact_report(result, ct))
