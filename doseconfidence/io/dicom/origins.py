"""What a DICOM file says about a node that Slicer or SlicerRT has loaded from it."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from doseconfidence.errors import InputError
from doseconfidence.io import metadata
from doseconfidence.io.dicom import rtdose, rtstruct
from doseconfidence.io.dicom.archive import Archive
from doseconfidence.io.dicom.catalogue import Kind, entry_in
from doseconfidence.io.dicom.datasets import frame_of, items, numbers, parsing, read_dataset, word
from doseconfidence.space import Role


@dataclass(frozen=True)
class Origin:
    header: dict[str, str]
    """As a file of ours would have it. The frame's origin is a first voxel's centre, or a contour's first point."""
    dose_units: str = ""
    roles: dict[str, Role] = field(default_factory=dict)
    """By the structures' names."""
    is_partly_unknown: bool = False


@lru_cache(maxsize=64)
def origin_in(path: Path, modified_ns: int) -> Origin:
    with parsing():
        entry = entry_in(path)
        if entry.kind is Kind.STRUCTURES:
            dataset = read_dataset(path)
            contours = (each for roi in items(dataset, "ROIContourSequence") for each in items(roi, "ContourSequence"))
            first = next((each for each in contours if word(each, "ContourGeometricType") in rtstruct.CLOSED), None)
            frame = entry.frames.pop() if len(entry.frames) == 1 else ""
            header = metadata.frame_header(frame, numbers(first, "ContourData")[:3]) if first else {}
            by_number = rtstruct.roles_in(dataset)
            names = {int(roi.ROINumber): word(roi, "ROIName") for roi in items(dataset, "StructureSetROISequence")}
            return Origin(header, roles={name: by_number[n] for n, name in names.items() if n in by_number})
        if "ImagePositionPatient" not in entry.header:
            return Origin({})
        origin = Origin(metadata.frame_header(frame_of(entry.header), numbers(entry.header, "ImagePositionPatient")))
        if entry.kind is not Kind.DOSE:
            return origin
        plan = None
        with suppress(InputError):  # of two copies that differ, a node cannot name one
            plan = Archive().find_plan(path, entry, None)
        stated = rtdose.metadata_of(entry.header, read_dataset(plan.files[0]) if plan else None, [])
        header = origin.header | metadata.dose_header(stated)
        is_partly_unknown = rtdose.PARTLY_UNKNOWN in word(entry.header, "DoseComment")
        return Origin(header, word(entry.header, "DoseUnits"), is_partly_unknown=is_partly_unknown)
