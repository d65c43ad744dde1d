"""Reading RTDOSE, with what its RTPLAN says."""

import zlib
from dataclasses import replace

import numpy as np
from pydicom import Dataset

from doseconfidence.errors import InputError
from doseconfidence.io.dicom.datasets import items, numbers, required, stored_pixels, word
from doseconfidence.io.dicom.stacks import SAME_PLACE_MM, Stack, axes_of
from doseconfidence.space import Array, Delivery, Dose, Volume

PRIVATE_GROUP, PRIVATE_CREATOR, COVERAGE_ELEMENT = 0x3005, "DoseConfidence 1", 0x01
PARTLY_UNKNOWN = "0 Gy where unknown"
"""In DoseComment, where it outlives the private coverage that an archive may strip."""
DERIVED = ", derived by DoseConfidence"
"""In DerivationDescription, after what the dose is."""
PARTS = {
    "FRACTION": "one fraction group",
    "BEAM": "single beams",
    "BRACHY": "single application setups",
    "FRACTION_SESSION": "one session",
    "BEAM_SESSION": "single beams in one session",
    "BRACHY_SESSION": "single application setups in one session",
    "CONTROL_POINT": "single control points",
    "RECORD": "a treatment record",
}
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


def read_scaled(dataset: Dataset, notes: list[str]) -> Volume:
    """In its own DoseUnits."""
    stack = stack_of(dataset)
    if not dataset.get("PixelData"):
        raise InputError("this RTDOSE holds no dose values, only a header or DVHs")
    if dataset.BitsStored != dataset.BitsAllocated:
        raise InputError("its BitsStored is not its BitsAllocated, so it is unclear which bits are dose")
    stored, scaling = stored_pixels(dataset), numbers(dataset, "DoseGridScaling", 1)[0]
    if scaling <= 0 or len(stored) != len(stack.order):
        raise InputError("its DoseGridScaling is not positive, or its pixels do not fit its frames")
    notes += stack.notes
    return Volume(stack.regular((stored * scaling).astype(np.float32)), stack.grid)


def _planned_gy(plan: Dataset, notes: list[str]) -> float | None:
    targets = [
        each
        for each in items(plan, "DoseReferenceSequence")
        if word(each, "DoseReferenceType") == "TARGET" and each.get("TargetPrescriptionDose")
    ]
    # A point's dose is what the plan happens to give there.
    volumes = [each for each in targets if word(each, "DoseReferenceStructureType") in ("SITE", "VOLUME")]
    doses_gy = sorted({round(float(each.TargetPrescriptionDose), 4) for each in volumes or targets})
    if len(doses_gy) > 1:
        notes.append(f"its plan prescribes {' and '.join(f'{gy:g}' for gy in doses_gy)} Gy, so none is taken as 100%")
    return doses_gy[0] if len(doses_gy) == 1 else None


def derivation_of(header: Dataset) -> str:
    """What one of our own doses is; empty for any other."""
    label, mark, _ = word(header, "DerivationDescription").partition(DERIVED)
    return label if mark else ""


def delivery_of(dataset: Dataset, plan: Dataset | None, notes: list[str]) -> Delivery:
    dose_type, summation = word(dataset, "DoseType"), word(dataset, "DoseSummationType")
    if dose_type == "ERROR":
        raise InputError("not a dose: its DoseType is ERROR, a difference between two doses")
    groups = items(plan, "FractionGroupSequence") if plan else []
    if summation == "FRACTION" and len(groups) == 1:
        summation = "PLAN"
    derived = derivation_of(dataset)
    bound, scale = derived if derived.startswith("voxelwise") else "", derived.partition(" in ")[2]
    delivery = Delivery(None, None, dose_type == "EFFECTIVE", PARTS.get(summation, ""), derived, bound, scale)
    if plan is None or summation != "PLAN":
        return delivery
    fractions = int(groups[0].get("NumberOfFractionsPlanned") or 0) if len(groups) == 1 else 0
    return replace(delivery, prescription_gy=_planned_gy(plan, notes), fractions=fractions or None)


def _gy_per_relative_unit(highest: float, delivery: Delivery, notes: list[str]) -> float:
    """The standard leaves open whether the prescription is stored as 1 or as 100; a plan's maximum tells."""
    if delivery.prescription_gy is None:
        raise InputError("the dose is relative, and no prescription is known; give --prescription GY or its RTPLAN")
    full = next((full for full in (1, 100) if 0.5 * full <= highest <= 5 * full), None)
    if full is None or delivery.part:
        raise InputError(
            f"the dose is relative, and its maximum of {highest:.3g} does not tell to what; export it in Gy"
        )
    notes.append(f"it is stored relative; {full} was taken as the prescription of {delivery.prescription_gy:g} Gy")
    return delivery.prescription_gy / full


def _coverage(dataset: Dataset, stack: Stack) -> Array | None:
    if PRIVATE_CREATOR in dataset.private_creators(PRIVATE_GROUP):
        packed = dataset.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[COVERAGE_ELEMENT].value
        unpacked = zlib.decompressobj().decompress(packed, 4 * stack.grid.voxel_count + 1)
        return stack.regular(np.frombuffer(unpacked, "<f4").reshape(stack.grid.shape))
    if PARTLY_UNKNOWN in word(dataset, "DoseComment"):
        raise InputError("part of this dose is unknown, and the private element that says where has been removed")
    return None


def read_rtdose(dataset: Dataset, delivery: Delivery, notes: list[str]) -> Dose:
    scaled, units = read_scaled(dataset, notes), str(required(dataset, "DoseUnits")).strip().upper()
    if units == "RELATIVE":
        gy_per_unit = _gy_per_relative_unit(float(scaled.values.max()), delivery, notes)
    elif units in _GY_PER_UNIT:
        gy_per_unit = _GY_PER_UNIT[units]
    else:
        raise InputError(f"its DoseUnits are '{units}', not GY or RELATIVE")
    return Dose(scaled.values * np.float32(gy_per_unit), scaled.grid, _coverage(dataset, stack_of(dataset)), delivery)
