"""What data says about itself, as text by key.

This is the one mapping: the keys are those of a NRRD header, of a SimpleITK image's metadata and of a node's
attributes, and DICOM objects and stored deformations hold them as JSON.
"""

import json
import math
import operator
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.settings import AccumulationSettings, Guided
from doseconfidence.settings.limits import MAX_RADIUS_MM
from doseconfidence.space import DoseMetadata, Grid, ImageIdentity, TransformMetadata
from doseconfidence.space.dose_metadata import OPTIONAL_NUMBERS, Derivation, Predictor, Scale, Statistic, Summation

Header = Mapping[str, str]

FORMAT_KEY = "DoseConfidence_FormatVersion"
FORMAT_VERSIONS = ("1", "2")
COVERAGE_KEY = "DoseConfidence_Coverage"
"""The name of the file that says where this volume is known."""
COVERAGE_CHECKSUM_KEY = "DoseConfidence_CoverageCRC32"
CONTAINMENT_KEY = "DoseConfidence_Containment"
DOSE_KEY = "DoseConfidence_Delivery"
FRAME_KEY = "DoseConfidence_Frame"
FRAME_ORIGIN_KEY = "DoseConfidence_FrameOrigin"
"""Where its first voxel lay in that frame. A volume that has been moved since has left it."""
MOVING_FRAME_KEY = "DoseConfidence_MovingFrame"
TRANSFORM_KEY = "DoseConfidence_Registration"
QUANTITY_KEY = "DoseConfidence_Quantity"
"""What a result that is no dose holds."""
ROLE_TAG = "DoseConfidence.Role"
"""Among a segment's tags."""
_SAME_PLACE_VOXELS = 0.01
_STORED_PATIENT_DIGITS = 2
"""One patient in 256 has the same, so they tell most patients apart, but pick nobody out of a clinic's list."""


def versioned(header: Header) -> dict[str, str]:
    """Without empty values, and with the format's version if anything is left."""
    stated = {key: value for key, value in header.items() if value}
    return stated and {FORMAT_KEY: FORMAT_VERSIONS[-1]} | stated


def require_known_version(header: Header) -> None:
    if header.get(FORMAT_KEY, "1") not in FORMAT_VERSIONS:
        raise InputError("it was written by a newer DoseConfidence")


@contextmanager
def _decoding(key: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise InputError(f"its header's {key} is damaged") from None


def frame_header(frame: str, origin_mm: Any) -> dict[str, str]:
    return {FRAME_KEY: frame, FRAME_ORIGIN_KEY: " ".join(f"{each:.9g}" for each in origin_mm)} if frame else {}


def frame_in(header: Header, grid: Grid, is_cropped: bool = False) -> str:
    """Of a mask that `is_cropped`, only the voxel centres can be compared."""
    if FRAME_ORIGIN_KEY in header:
        with _decoding(FRAME_ORIGIN_KEY):
            (index,) = grid.to_index(list(map(float, header[FRAME_ORIGIN_KEY].split())))
        if not np.abs(index - np.rint(index) if is_cropped else index).max() < _SAME_PLACE_VOXELS:
            return ""
    return header.get(FRAME_KEY, "")


def dose_record(metadata: DoseMetadata) -> dict[str, object]:
    """As report.json has it: its fields but the patient, and the same in words."""
    has_named_scale = metadata.scale in (Scale.EQD2, Scale.BED, Scale.RBE)
    record = asdict(metadata) | {
        "summation": metadata.summation.name,
        "derivation": metadata.derivation and metadata.derivation.name,
        "is_effective": metadata.is_effective,
        "scale": metadata.scale if has_named_scale else "",
        "part": metadata.summation if metadata.is_partial else "",
        "bound": metadata.label if metadata.is_bound else "",
        "derived": "" if metadata.is_bound else metadata.label,
        "predicted_by": metadata.predicted_by or "",
    }
    del record["patient"]
    return record


def dose_header(metadata: DoseMetadata) -> dict[str, str]:
    record = dose_record(metadata) | {"patient": metadata.patient.partition("/")[0][:_STORED_PATIENT_DIGITS]}
    return {} if metadata == DoseMetadata() else {DOSE_KEY: json.dumps(record)}


def fields_in_words(label: str) -> dict[str, Any]:
    """Those of `DoseMetadata` that a `label` tells. Version 1 stored only that, and an archive may keep no more."""
    label, _, scale = label.partition(" in ")
    found: dict[str, Any] = {"scale": Scale(scale)} if scale else {}
    if percent := re.fullmatch(r"voxelwise ([\d.]+)% bound", label):
        return found | {"statistic": Statistic.QUANTILE, "quantile": float(percent[1]) / 100}
    first, _, rest = label.partition(" ")
    if first == "voxelwise":
        return found | {"statistic": Statistic(rest)}
    if first in (Statistic.NOMINAL, Statistic.MEAN):
        return found | {"statistic": Statistic(first), "derivation": Derivation(rest)}
    return found | {
        "derivation": Derivation.ESTIMATED if first == "estimated" else Derivation(label) if label else None
    }


def _typed_fields(record: dict[str, Any]) -> dict[str, Any]:
    statistic, quantile = Statistic(record["statistic"]), record["quantile"]
    if (statistic is Statistic.QUANTILE) != (quantile is not None and 0 < quantile < 1):
        raise ValueError
    alpha_beta_gy, by_structure = record["alpha_beta_gy"], record["structure_alpha_beta_gy"]
    checked = AccumulationSettings(scale="BED", alpha_beta_gy=alpha_beta_gy or 1, structure_alpha_beta_gy=by_structure)
    return {
        "alpha_beta_gy": checked.alpha_beta_gy if alpha_beta_gy else None,
        "structure_alpha_beta_gy": checked.structure_alpha_beta_gy,
        "statistic": statistic,
        "quantile": quantile if statistic is Statistic.QUANTILE else None,
        "derivation": Derivation[record["derivation"]] if record["derivation"] else None,
        "patient": str(record["patient"]),
        **{key: record.get(key) for key in (*OPTIONAL_NUMBERS, "course_fractions")},
        **{key: bool(record.get(key)) for key in ("mixes_fraction_sizes", "has_source_peaks")},
    }


def dose_metadata_in(header: Header) -> DoseMetadata:
    require_known_version(header)
    if quantity := header.get(QUANTITY_KEY):
        raise InputError(f"not a dose, but a result's {quantity}")
    with _decoding(DOSE_KEY):
        record = json.loads(header.get(DOSE_KEY) or "{}")
        if record.keys() - {*dose_record(DoseMetadata()), "patient"} or record.get("is_effective", 0) not in (0, 1):
            raise ValueError
        is_typed = "statistic" in record
        found = _typed_fields(record) if is_typed else fields_in_words(record.get("bound") or record.get("derived", ""))
        scale = record.get("scale") or (Scale.EFFECTIVE if record.get("is_effective") else Scale.PHYSICAL)
        found |= {
            "prescription_gy": record.get("prescription_gy"),
            "fractions": record.get("fractions"),
            "scale": Scale(scale),
            "summation": Summation(record.get("part") or Summation.PLAN),
            "predicted_by": Predictor(record["predicted_by"]) if record.get("predicted_by") else None,
        }
        return DoseMetadata(**found)


def transform_header(metadata: TransformMetadata) -> dict[str, str]:
    frames = {FRAME_KEY: metadata.fixed.frame, MOVING_FRAME_KEY: metadata.moving.frame}
    record = {"fixed": metadata.fixed.checksum, "moving": metadata.moving.checksum, **asdict(metadata.guided)}
    record |= {"fixed_grid": metadata.fixed.grid, "moving_grid": metadata.moving.grid}
    record |= {
        name: getattr(metadata, name)
        for name in ("passed_checks", "failed_checks", "mismatches_mm", "boxes_mm", "is_inverse")
    }
    return versioned(frames | {TRANSFORM_KEY: json.dumps(record) if any(record.values()) else ""})


def transform_metadata_in(header: Header) -> TransformMetadata:
    require_known_version(header)
    with _decoding(TRANSFORM_KEY):
        record = json.loads(header.get(TRANSFORM_KEY) or "{}")
        fixed, moving = (
            ImageIdentity(header.get(key, ""), str(record.get(side, "")), str(record.get(f"{side}_grid", "")))
            for key, side in ((FRAME_KEY, "fixed"), (MOVING_FRAME_KEY, "moving"))
        )
        passed, failed = (tuple(map(str, record.get(key, ()))) for key in ("passed_checks", "failed_checks"))
        guided = Guided(**{each.name: record[each.name] for each in fields(Guided) if each.name in record})
        mismatches_mm = tuple((str(name), float(mm)) for name, mm in record.get("mismatches_mm", ()))
        if not all(0 <= mm < MAX_RADIUS_MM for _, mm in mismatches_mm):
            raise ValueError
        boxes_mm = tuple((str(name), tuple(map(float, ends))) for name, ends in record.get("boxes_mm", ()))
        if not all(
            len(ends) == 6 and all(map(math.isfinite, ends)) and all(map(operator.lt, ends[:3], ends[3:]))
            for _, ends in boxes_mm
        ):
            raise ValueError
        is_inverse = bool(record.get("is_inverse"))
        return TransformMetadata(fixed, moving, guided, passed, failed, mismatches_mm, boxes_mm, is_inverse)


def header_in(text: str | bytes) -> dict[str, str]:
    """From the JSON of a whole header."""
    with _decoding("metadata"):
        return {key: str(value) for key, value in json.loads(text).items()}


def containment_in(header: Header) -> float:
    if (quantity := header.get(QUANTITY_KEY) or ("dose" if DOSE_KEY in header else "radius")) != "radius":
        raise InputError(f"not a radius, but a result's {quantity}")
    try:
        return float(header.get(CONTAINMENT_KEY) or 1)
    except ValueError:
        raise InputError(f"its containment must be a number, not '{header[CONTAINMENT_KEY]}'") from None
