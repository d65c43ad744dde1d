"""Reading RTDOSE, with what its RTPLAN says."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np
from pydicom import Dataset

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
from doseconfidence.io.dicom.stacks import SAME_PLACE_MM, Stack, axes_of
from doseconfidence.io.metadata import dose_metadata_in, fields_in_words
from doseconfidence.space import Array, Dose, DoseMetadata, Volume
from doseconfidence.space.dose_metadata import Scale, Summation

PARTLY_UNKNOWN = "0 Gy where unknown"
"""In DoseComment, where it outlives the private coverage that an archive may strip."""
DERIVED = ", derived by DoseConfidence"
"""In DerivationDescription, after what the dose is."""
_GY_PER_UNIT = {"GY": 1.0, "CGY": 0.01}


def stack_of(dataset: Dataset) -> Stack:
    corner_mm, axes = numbers(dataset, "ImagePositionPatient", 3), axes_of(dataset)
    count = int(dataset.get("NumberOfFrames") or 1)
    offsets_mm = numbers(dataset, "GridFrameOffsetVector", count) if count > 1 else np.zeros(1)
    if abs(offsets_mm[0]) > SAME_PLACE_MM:
        # The standard allows z coordinates in place of offsets, for head-first supine axes only.
        if abs(offsets_mm[0] - corner_mm[2]) > SAME_PLACE_MM or axes[2, 2] < 1 - 1e-6:
            raise InputError("its GridFrameOffsetVector starts neither at 0 nor at the first frame's z")
        offsets_mm -= offsets_mm[0]
    return Stack.of(dataset, corner_mm + np.outer(offsets_mm, axes[:, 2]), most_parts=6)


def read_scaled(dataset: Dataset, findings: list[Finding]) -> Volume:
    """In its own DoseUnits."""
    stack = stack_of(dataset)
    if not dataset.get("PixelData"):
        raise InputError("this RTDOSE holds no dose values, only a header or DVHs")
    if dataset.BitsStored != dataset.BitsAllocated:
        raise InputError("its BitsStored is not its BitsAllocated, so it is unclear which bits are dose")
    stored, scaling = stored_pixels(dataset), numbers(dataset, "DoseGridScaling", 1)[0]
    if scaling <= 0 or len(stored) != len(stack.order):
        raise InputError("its DoseGridScaling is not positive, or its pixels do not fit its frames")
    findings += stack.findings
    return Volume(stack.regular((stored * scaling).astype(np.float32)), stack.grid)


def _planned_gy(plan: Dataset, findings: list[Finding]) -> float | None:
    targets = [
        each
        for each in items(plan, "DoseReferenceSequence")
        if word(each, "DoseReferenceType") == "TARGET" and each.get("TargetPrescriptionDose")
    ]
    # A point's dose is what the plan happens to give there.
    volumes = [each for each in targets if word(each, "DoseReferenceStructureType") in ("SITE", "VOLUME")]
    doses_gy = sorted({round(float(each.TargetPrescriptionDose), 4) for each in volumes or targets})
    if len(doses_gy) > 1:
        findings.append(Code.SEVERAL_PRESCRIPTIONS(doses=" and ".join(f"{gy:g}" for gy in doses_gy)))
    return doses_gy[0] if len(doses_gy) == 1 else None


def derivation_of(header: Dataset) -> str:
    """What one of our own doses is; empty for any other."""
    label, mark, _ = word(header, "DerivationDescription").partition(DERIVED)
    return label if mark else ""


def metadata_of(dataset: Dataset, plan: Dataset | None, findings: list[Finding]) -> DoseMetadata:
    dose_type, summation = word(dataset, "DoseType"), word(dataset, "DoseSummationType")
    if dose_type == "ERROR":
        raise InputError("not a dose: its DoseType is ERROR, a difference between two doses")
    groups = items(plan, "FractionGroupSequence") if plan else []
    if summation == "FRACTION" and len(groups) == 1:
        summation = "PLAN"
    stated: dict[str, Any] = {"scale": Scale.EFFECTIVE if dose_type == "EFFECTIVE" else Scale.PHYSICAL}
    ours = our_header(dataset)
    metadata = dose_metadata_in(ours) if ours else DoseMetadata(**stated | fields_in_words(derivation_of(dataset)))
    part = Summation.__members__.get(summation, Summation.PLAN)
    metadata = replace(metadata, summation=part, patient=patient_of(dataset))
    if plan is None or summation != "PLAN":
        return metadata
    fractions = int(groups[0].get("NumberOfFractionsPlanned") or 0) if len(groups) == 1 else 0
    prescription_gy = metadata.prescription_gy or _planned_gy(plan, findings)
    return replace(metadata, prescription_gy=prescription_gy, fractions=metadata.fractions or fractions or None)


def _gy_per_relative_unit(highest: float, metadata: DoseMetadata, findings: list[Finding]) -> float:
    """The standard leaves open whether the prescription is stored as 1 or as 100; a plan's maximum tells."""
    if metadata.prescription_gy is None:
        raise InputError("the dose is relative, and no prescription is known; give --prescription GY or its RTPLAN")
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


def read_rtdose(dataset: Dataset, metadata: DoseMetadata, findings: list[Finding]) -> Dose:
    scaled, units = read_scaled(dataset, findings), str(required(dataset, "DoseUnits")).strip().upper()
    if units == "RELATIVE":
        gy_per_unit = _gy_per_relative_unit(float(scaled.values.max()), metadata, findings)
    elif units in _GY_PER_UNIT:
        gy_per_unit = _GY_PER_UNIT[units]
    else:
        raise InputError(f"its DoseUnits are '{units}', not GY or RELATIVE")
    return Dose(scaled.values * np.float32(gy_per_unit), scaled.grid, _coverage(dataset, stack_of(dataset)), metadata)
