"""The uncertainty that `propagate` or `accumulate` left beside a dose."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from doseconfidence.errors import InputError
from doseconfidence.io.files import FileName
from doseconfidence.io.folder import REPORT_NAME, earlier_run
from doseconfidence.settings import PropagationSettings
from doseconfidence.space import Dose, Volume
from doseconfidence.space.placement import Placed

ERROR_MODEL = ("kernel", "confidence", "correlation_length_mm", "seed")
"""The settings with which error fields are drawn again."""
_TEXTS, _NUMBERS = ("structure", "metric", "relation"), ("limit", "nominal", "lower", "upper", "p_violated")


@dataclass(frozen=True, eq=False)
class Bounds:
    nominal: Path | Dose | Placed[Dose]
    mean: Path | Dose | Placed[Dose]
    std: Path | Volume | Placed[Volume]
    settings: PropagationSettings
    rows: list[dict[str, Any]]
    """Its judged constraints."""

    @classmethod
    def of(cls, volumes: Iterable[Any], settings: Mapping[str, Any], rows: Iterable[Mapping[str, Any]]) -> "Bounds":
        nominal, mean, std = volumes
        typed: list[dict[str, Any]] = [
            {name: str(row[name]) for name in _TEXTS}
            | {name: None if row[name] in (None, "") else float(row[name]) for name in _NUMBERS}
            for row in rows
        ]
        if not all(math.isfinite(row[name] or 0) for row in typed for name in _NUMBERS):
            raise InputError("a constraint's figures are not finite")
        stated = PropagationSettings(**{name: settings[name] for name in ERROR_MODEL if name in settings})
        return cls(nominal, mean, std, stated, typed)


def bounds_beside(dose: FileName) -> Bounds | None:
    path = Path(dose).resolve()
    job, files = earlier_run(path.parent)
    volumes = [path.with_name(f"{name}.nrrd") for name in ("nominal", "mean", "std")]
    if job not in ("propagate", "accumulate") or path not in volumes[:2] or path not in files:
        return None
    if missing := [each.name for each in volumes if each not in files]:
        raise InputError(
            f"{missing[0]}, which holds the dose's uncertainty, is no longer beside it; "
            "to judge without that, copy the dose to another folder"
        )
    try:
        report = json.loads(path.with_name(REPORT_NAME).read_text(encoding="utf-8"))
        return Bounds.of(volumes, report["settings"], report["constraints"])
    except (ValueError, KeyError, TypeError, OverflowError):
        raise InputError(f"the {REPORT_NAME} beside the dose is damaged, so its uncertainty is unknown") from None
