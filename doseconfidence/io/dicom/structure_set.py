"""Structures as an RTSTRUCT on the slices of an image."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from doseconfidence.io.dicom.catalogue import Entry
from doseconfidence.io.dicom.datasets import frames_in, numbers, parsing, read_header
from doseconfidence.io.dicom.elements import decimals, item, new_object, reference_to, save
from doseconfidence.io.dicom.stacks import axes_of
from doseconfidence.io.provenance import content_sha256
from doseconfidence.space import Grid, Structure
from doseconfidence.space.tracing import polygons_around

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
_LONGEST_NAME_BYTES = 64


def _plane_of(header: Dataset) -> Grid:
    spacing_mm = (*numbers(header, "PixelSpacing", 2)[::-1], 1)
    return Grid.of(
        (1, header.Rows, header.Columns), spacing_mm, numbers(header, "ImagePositionPatient"), axes_of(header)
    )


def _slices_in(header: Dataset) -> dict[Grid, Dataset]:
    """Each one's plane, and a reference to it."""
    slices = {_plane_of(each): reference_to(header) for each in frames_in(header)}
    for number, each in enumerate(slices.values() if len(slices) > 1 else (), 1):
        each.ReferencedFrameNumber = number
    return slices


def _contours(structure: Structure, slices: Mapping[Grid, Dataset]) -> list[Dataset]:
    found = []
    for plane, reference in slices.items():
        heights = plane.to_index(corners_mm := structure.grid.corners_mm)[:, 2]
        if heights.min() <= 0 <= heights.max():
            window = plane.box_around(corners_mm)[1]
            found += [
                item(
                    ContourImageSequence=[reference],
                    ContourGeometricType="CLOSED_PLANAR",
                    NumberOfContourPoints=len(each),
                    ContourData=decimals(window.to_lps(np.pad(each, [(0, 0), (0, 1)])).round(4).ravel()),
                )
                for each in polygons_around(structure.mask_on(window)[0])
            ]
    return found


def _as_name(text: str) -> str:
    plain = "".join(each if each.isprintable() and each != "\\" else " " for each in text)
    return plain.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")


def write_rtstruct(path: Path, types: Mapping[Structure, str], image: Entry, label: str) -> None:
    """`types` has each structure's RTROIInterpretedType."""
    with parsing():
        slices = {plane: own for file in image.files for plane, own in _slices_in(read_header(file)).items()}
        content = f"{content_sha256(list(types.items()))} {image.series}"
        dataset = new_object(image, uid.RTStructureSetStorage, "RTSTRUCT", label, content)
    series = item(SeriesInstanceUID=image.header.SeriesInstanceUID, ContourImageSequence=list(slices.values()))
    study = item(ReferencedSOPClassUID=_STUDY_CLASS, ReferencedSOPInstanceUID=dataset.StudyInstanceUID)
    study.RTReferencedSeriesSequence, frame = [series], dataset.FrameOfReferenceUID
    dataset.update(
        item(
            OperatorsName="",
            StructureSetLabel=label,
            StructureSetDate="",
            StructureSetTime="",
            ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
            ApprovalStatus="UNAPPROVED",
        )
    )
    for number, (structure, kind) in enumerate(types.items(), 1):
        described = item(ROINumber=number, ROIName=_as_name(structure.name), ReferencedFrameOfReferenceUID=frame)
        described.ROIGenerationAlgorithm = "AUTOMATIC"
        drawn = item(ReferencedROINumber=number)
        drawn.ROIDisplayColor = [round(255 * each) for each in structure.colour or (0.5, 0.5, 0.5)]
        if contours := _contours(structure, slices):
            drawn.ContourSequence = contours
        observed = item(ObservationNumber=number, ReferencedROINumber=number)
        observed.RTROIInterpretedType, observed.ROIInterpreter = kind, ""
        dataset.StructureSetROISequence.append(described)
        dataset.ROIContourSequence.append(drawn)
        dataset.RTROIObservationsSequence.append(observed)
    save(path, dataset)
