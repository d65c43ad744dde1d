"""What a DICOM file says about a node that Slicer or SlicerRT has loaded from it."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from doseconfidence.errors import InputError
from doseconfidence.io import metadata
from doseconfidence.io.dicom import rtdose, rtstruct
from doseconfidence.io.dicom.archive import Archive
from doseconfidence.io.dicom.catalogue import Entry, Kind, entry_in
from doseconfidence.io.dicom.datasets import (
    frame_of,
    frames_in,
    items,
    numbers,
    parsing,
    patient_of,
    read_dataset,
    word,
)
from doseconfidence.space import Role


@dataclass(frozen=True)
class Origin:
    header: dict[str, str]
    """As a file of ours would have it. The frame's origin is a first voxel's centre, or a contour's first point."""
    dose_units: str = ""
    roles: dict[str, Role] = field(default_factory=dict)
    """By the structures' names."""
    is_partly_unknown: bool = False
    patient: str = ""


@lru_cache(maxsize=64)
def origin_in(path: Path, modified_ns: int) -> Origin:
    with parsing():
        entry = entry_in(path)
        found = _of_structures(entry) if entry.kind is Kind.STRUCTURES else _of_volume(entry)
        return replace(found, patient=patient_of(entry.header))


def _of_structures(entry: Entry) -> Origin:
    dataset = read_dataset(entry.files[0])
    contours = (each for roi in items(dataset, "ROIContourSequence") for each in items(roi, "ContourSequence"))
    first = next((each for each in contours if word(each, "ContourGeometricType") in rtstruct.CLOSED), None)
    frame = entry.frames.pop() if len(entry.frames) == 1 else ""
    header = metadata.frame_header(frame, numbers(first, "ContourData")[:3]) if first else {}
    by_number = rtstruct.roles_in(dataset)
    names = {int(roi.ROINumber): word(roi, "ROIName") for roi in items(dataset, "StructureSetROISequence")}
    return Origin(header, roles={name: by_number[n] for n, name in names.items() if n in by_number})


def _of_volume(entry: Entry) -> Origin:
    if "ImagePositionPatient" not in (first := frames_in(entry.header)[0]):
        return Origin({})
    header = metadata.frame_header(frame_of(first), numbers(first, "ImagePositionPatient"))
    if entry.kind is not Kind.DOSE:
        return Origin(header)
    archive, plan = Archive(), None
    with suppress(InputError):  # of two copies that differ, a node cannot name one
        plan = archive.find_plan(entry.files[0], entry, None)
    stated = rtdose.metadata_of([entry.header], None, [])
    with suppress(InputError):  # its voxels tell how many fractions it holds, but the node's may have been mended
        stated = archive.dose(entry, plan, None, []).metadata
    is_partly_unknown = rtdose.PARTLY_UNKNOWN in word(entry.header, "DoseComment")
    return Origin(header | metadata.dose_header(stated), word(entry.header, "DoseUnits"), {}, is_partly_unknown)
