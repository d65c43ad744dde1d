"""Reading RTDOSE."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import RTIonPlanStorage

from doseconfidence.errors import InputError
from doseconfidence.findings import Code, Finding
from doseconfidence.io.dicom.datasets import (
    COVERAGE_ELEMENT,
    items,
    numbers,
    our_header,
    patient_of,
    private_bytes,
    required,
    stored_pixels,
    word,
)
from doseconfidence.io.dicom.rtplan import as_planned
from doseconfidence.io.dicom.stacks import SAME_PLACE_MM, Stack, axes_of, corner_of
from doseconfidence.io.metadata import dose_metadata_in, fields_in_words
from doseconfidence.settings.limits import MAX_DOSE_GY
from doseconfidence.space import Array, Dose, DoseMetadata, Volume
from doseconfidence.space.dose_metadata import Scale, Summation

PARTLY_UNKNOWN = "0 Gy where unknown"
"""In DoseComment, where it outlives the private coverage that an archive may strip."""
DERIVED = ", derived by DoseConfidence"
"""In DerivationDescription, after what the dose is."""
OF_NO_PLAN, PART_OF_NO_PLAN = "DERIVED", "DERIVED_PART"
"""Our own terms for DoseSummationType."""
_GY_PER_UNIT = {"GY": 1.0, "CGY": 0.01}
_PEAK_PROPORTION = 0.1


def _corners_mm(dataset: Dataset, first: Dataset) -> Array:
    corner_mm, axes = corner_of(dataset, first), axes_of(dataset)
    count = int(dataset.get("NumberOfFrames") or 1)
    offsets_mm = numbers(dataset, "GridFrameOffsetVector", count) if count > 1 else np.zeros(1)
    if abs(offsets_mm[0]) > SAME_PLACE_MM:
        # The standard allows z coordinates in place of offsets, for head-first supine axes only.
        if abs(offsets_mm[0] - corner_mm[2]) > SAME_PLACE_MM or axes[2, 2] < 1 - 1e-6:
            raise InputError("its GridFrameOffsetVector starts neither at 0 nor at the first frame's z")
        offsets_mm -= offsets_mm[0]
    return corner_mm + np.outer(offsets_mm, axes[:, 2])


def stack_of(datasets: Sequence[Dataset]) -> Stack:
    """Of one file, or of a file for each plane."""
    required(datasets[0], "ImagePositionPatient")
    return Stack.of(datasets[0], np.concatenate([_corners_mm(each, datasets[0]) for each in datasets]), most_parts=6)


def _scaled(dataset: Dataset) -> Array:
    if not dataset.get("PixelData"):
        raise InputError("this RTDOSE holds no dose values, only a header or DVHs")
    if dataset.BitsStored != dataset.BitsAllocated:
        raise InputError("its BitsStored is not its BitsAllocated, so it is unclear which bits are dose")
    stored, scaling = stored_pixels(dataset), numbers(dataset, "DoseGridScaling", 1)[0]
    if scaling <= 0 or len(stored) != int(dataset.get("NumberOfFrames") or 1):
        raise InputError("its DoseGridScaling is not positive, or its pixels do not fit its frames")
    return (stored * scaling).astype(np.float32)


def read_scaled(datasets: Sequence[Dataset], findings: list[Finding]) -> Volume:
    """In its own DoseUnits."""
    stack = stack_of(datasets)
    findings += stack.findings
    return Volume(stack.regular(np.concatenate(list(map(_scaled, datasets)))), stack.grid)


def derivation_of(header: Dataset) -> str:
    """What one of our own doses is; empty for any other."""
    label, mark, _ = word(header, "DerivationDescription").partition(DERIVED)
    return label if mark else ""


def metadata_of(parts: Sequence[Dataset], plan: Dataset | None, findings: list[Finding]) -> DoseMetadata:
    """Of the sum of these parts of one plan."""
    dataset = parts[0]
    if (dose_type := word(dataset, "DoseType")) == "ERROR":
        raise InputError("not a dose: its DoseType is ERROR, a difference between two doses")
    classes = [word(each, "ReferencedSOPClassUID") for each in items(dataset, "ReferencedRTPlanSequence")]
    is_of_ions = RTIonPlanStorage in (*classes, word(plan or Dataset(), "SOPClassUID"))
    scale = (Scale.RBE if is_of_ions else Scale.EFFECTIVE) if dose_type == "EFFECTIVE" else Scale.PHYSICAL
    if ours := our_header(dataset):
        return replace(dose_metadata_in(ours), patient=patient_of(dataset))
    parts_by_term = {**Summation.__members__, PART_OF_NO_PLAN: Summation.SOME_FRACTIONS}
    part = parts_by_term.get(word(dataset, "DoseSummationType"), Summation.PLAN)
    stated: dict[str, Any] = {"scale": scale, **fields_in_words(derivation_of(dataset))}
    metadata = DoseMetadata(**stated, summation=part, patient=patient_of(dataset))
    metadata = replace(metadata, fractions=1) if metadata.is_of_one_session else metadata
    return as_planned(metadata, parts, plan, findings) if plan else metadata


def _gy_per_relative_unit(highest: float, metadata: DoseMetadata, findings: list[Finding]) -> float:
    """The standard leaves open whether the prescription is stored as 1 or as 100; a plan's maximum tells."""
    if metadata.prescription_gy is None:
        raise InputError(
            "the dose is relative, and no prescription is known; state it (--prescription) or give its RTPLAN"
        )
    full = next((full for full in (1, 100) if 0.5 * full <= highest <= 5 * full), None)
    if full is None or metadata.is_partial:
        raise InputError(
            f"the dose is relative, and its maximum of {highest:.3g} does not tell to what; export it in Gy"
        )
    findings.append(Code.RELATIVE_DOSE(full=full, prescription_gy=metadata.prescription_gy))
    return metadata.prescription_gy / full


def _coverage(dataset: Dataset, stack: Stack) -> Array | None:
    if packed := private_bytes(dataset, COVERAGE_ELEMENT):
        unpacked = zlib.decompressobj().decompress(packed, 4 * stack.grid.voxel_count + 1)
        return stack.regular(np.frombuffer(unpacked, "<f4").reshape(stack.grid.shape))
    if PARTLY_UNKNOWN in word(dataset, "DoseComment"):
        raise InputError("part of this dose is unknown, and the private element that says where has been removed")
    return None


def _has_source_peaks(gy: Array) -> bool:
    """Dose falls so fast around a source that little is above the limit. Most of a plan in cGy is."""
    above, around = (int(np.count_nonzero(gy > each)) for each in (MAX_DOSE_GY, MAX_DOSE_GY / 10))
    return 0 < above < _PEAK_PROPORTION * around


def read_rtdose(datasets: Sequence[Dataset], metadata: DoseMetadata, findings: list[Finding]) -> Dose:
    scaled, units = read_scaled(datasets, findings), str(required(datasets[0], "DoseUnits")).strip().upper()
    if units == "RELATIVE":
        gy_per_unit = _gy_per_relative_unit(float(scaled.values.max()), metadata, findings)
    elif units in _GY_PER_UNIT:
        gy_per_unit = _GY_PER_UNIT[units]
    else:
        raise InputError(f"its DoseUnits are '{units}', not GY or RELATIVE")
    gy = scaled.values * np.float32(gy_per_unit)
    metadata = replace(metadata, has_source_peaks=metadata.has_source_peaks or _has_source_peaks(gy))
    return Dose(gy, scaled.grid, _coverage(datasets[0], stack_of(datasets)), metadata)


def summed(parts: Sequence[Dose]) -> Dose:
    if not all(each.grid.coincides_with(parts[0].grid) for each in parts):
        raise InputError("the doses of its plan's beams lie on different grids; sum them with accumulate")
    has_peaks = any(each.metadata.has_source_peaks for each in parts)
    gy = reduce(np.add, (each.gy for each in parts))
    return Dose(
        gy, parts[0].grid, None, replace(parts[0].metadata, has_source_peaks=has_peaks or _has_source_peaks(gy))
    )
