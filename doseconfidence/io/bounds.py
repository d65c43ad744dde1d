"""The uncertainty that `propagate` or `accumulate` left beside a dose."""

import csv
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from doseconfidence.io.files import FileName
from doseconfidence.io.folder import earlier_run
from doseconfidence.io.tables import as_typed

Intervals = dict[tuple[str, str], tuple[float, float, float]]
"""The nominal, lower and upper value, by structure name and metric."""


def intervals_in(rows: Iterable[Mapping[str, Any]]) -> Intervals:
    """From the cells of a table of metrics."""
    intervals = {
        (as_typed(row["structure"]), row["metric"]): (float(row["nominal"]), float(row["lower"]), float(row["upper"]))
        for row in rows
        if all(row.get(name) not in (None, "") for name in ("structure", "metric", "nominal", "lower", "upper"))
    }
    return {key: values for key, values in intervals.items() if math.isfinite(sum(values)) and values[1] <= values[2]}


def bounds_beside(dose: FileName) -> tuple[Path, Path, Intervals] | None:
    """The files of the lower and the upper dose, and the metrics' intervals."""
    path = Path(dose).resolve()
    job, files = earlier_run(path.parent)
    lower, upper, metrics = (path.with_name(name) for name in ("lower.nrrd", "upper.nrrd", "metrics.csv"))
    if (
        job not in ("propagate", "accumulate")
        or path.stem not in ("nominal", "mean")
        or not files >= {path, lower, upper}
    ):
        return None
    lines = metrics.read_text(encoding="utf-8", errors="replace").splitlines() if metrics in files else []
    try:
        return lower, upper, intervals_in(csv.DictReader(lines))
    except (ValueError, csv.Error):  # saved again by a spreadsheet; the bounds alone give a wider interval
        return lower, upper, {}
