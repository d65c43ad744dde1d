"""Result doses as RTDOSE, and a displacement field as a deformable registration."""

import json
import zlib
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from doseconfidence.errors import InputError
from doseconfidence.io.dicom import datasets, rtdose
from doseconfidence.io.dicom.catalogue import Entry
from doseconfidence.io.dicom.datasets import frame_of, parsing, read_header, word
from doseconfidence.io.dicom.elements import code, decimals, item, new_object, reference_to, save
from doseconfidence.io.dicom.lineage import Lineage
from doseconfidence.io.metadata import dose_header, transform_header, versioned
from doseconfidence.io.provenance import content_sha256
from doseconfidence.space import Array, DisplacementField, Dose, Grid
from doseconfidence.space.dose_metadata import Derivation, Scale

_HIGHEST_STORED = {16: 2**16 - 1, 32: 2**31 - 1024}
"""By the number of bits. Some readers take 32 as signed, and dciodvfy cannot read them at all."""
_COARSEST_STEP_GY = 0.005


def _rectangular(grid: Grid) -> Grid:
    """DICOM cannot hold the shear of a tilted gantry. This has the same planes, and covers it."""
    axes = grid.direction
    if np.abs(axes.T @ axes - np.eye(3)).max() <= 1e-4:
        return grid
    turn, steps = np.linalg.qr(grid.index_to_lps[:3, :3])
    upright = Grid.of(grid.shape, np.abs(steps.diagonal()), grid.origin_mm, turn * np.sign(steps.diagonal()))
    reached = upright.to_index(grid.to_lps(np.argwhere(np.ones((2, 2, 2))) * (grid.size - 1))).round(3)
    first, last = np.floor(reached.min(0)), np.ceil(reached.max(0))
    return replace(upright.window(first, tuple((last - first + 1).astype(int)[::-1])), frame=grid.frame)


def _right_handed(grid: Grid, *volumes: Array) -> tuple[Grid, list[Array]]:
    if np.linalg.det(grid.direction) > 0:
        return grid, list(volumes)
    return grid.window((0, 0, grid.shape[0] - 1), grid.shape, (1, 1, -1)), [each[::-1] for each in volumes]


def _placement(grid: Grid) -> dict[str, list[str]]:
    return {
        "ImagePositionPatient": decimals(grid.origin_mm),
        "ImageOrientationPatient": decimals(grid.direction.T[:2].ravel()),
    }


def _add_private(dataset: Dataset, element: int, content: bytes) -> None:
    block = dataset.private_block(datasets.PRIVATE_GROUP, datasets.PRIVATE_CREATOR, create=True)
    block.add_new(element, "OB", content + b"\0" * (len(content) % 2))


def write_rtdose(
    path: Path, dose: Dose, derivation: Derivation, reference: Entry, lineage: Lineage = Lineage()
) -> None:
    """`dose` lies in the frame of `reference`."""
    dose = dose.resampled(_rectangular(dose.grid))
    stated = replace(dose.metadata, derivation=derivation)
    label = f"{stated.label} in {stated.scale}" if stated.scale in (Scale.EQD2, Scale.BED) else stated.label
    grid, (gy, *coverage) = _right_handed(dose.grid, *(each for each in (dose.gy, dose.coverage) if each is not None))
    bits = 16 if (top_gy := max(float(gy.max()), 1e-3)) / _HIGHEST_STORED[16] <= _COARSEST_STEP_GY else 32
    scaling = float(f"{top_gy / _HIGHEST_STORED[bits]:.9g}")
    with parsing():
        content = " ".join([content_sha256(dose), *(each.SOPInstanceUID for each in lineage.headers)])
        dataset = new_object(reference, uid.RTDoseStorage, "RTDOSE", f"derived: {label}", content)
        elements = item(
            OperatorsName="",
            ImageType=["DERIVED", "SECONDARY", "DOSE"],
            DerivationDescription=f"{label}{rtdose.DERIVED}; not calculated by a planning system",
            DoseComment=f"Derived: {label[:32]}; {rtdose.PARTLY_UNKNOWN}" if coverage else f"Derived: {label[:32]}",
            DoseUnits="GY",
            DoseType="EFFECTIVE" if stated.scale is not Scale.PHYSICAL else "PHYSICAL",
            DoseGridScaling=f"{scaling:.9g}",
            **_placement(grid),
            PixelSpacing=decimals(grid.spacing_mm[1::-1]),
            SliceThickness=decimals(grid.spacing_mm[2:]),
            GridFrameOffsetVector=decimals(np.arange(grid.shape[0]) * grid.spacing_mm[2]),
            FrameIncrementPointer=0x3004000C,
            **dict(zip(("NumberOfFrames", "Rows", "Columns"), grid.shape, strict=True)),
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=bits,
            BitsStored=bits,
            HighBit=bits - 1,
            PixelRepresentation=0,
        )
        dataset.update(elements)
        dataset.update(lineage.elements(stated))
    for each in coverage:
        _add_private(dataset, datasets.COVERAGE_ELEMENT, zlib.compress(each.astype("<f4").tobytes(), 1))
    _add_private(dataset, datasets.HEADER_ELEMENT, json.dumps(versioned(dose_header(stated))).encode())
    dataset.add_new(
        "PixelData",
        "OW",
        b"".join(np.rint(each / np.float64(scaling)).astype(f"<u{bits // 8}").tobytes() for each in gy),
    )
    save(path, dataset)


def _list_instances(dataset: Dataset, slices_of: dict[Entry, list[Dataset]]) -> None:
    """The Common Instance Reference module, by which a planning system finds the two images."""
    studies: dict[str, list[Dataset]] = {}
    for entry, slices in slices_of.items():
        series = item(SeriesInstanceUID=entry.header.SeriesInstanceUID, ReferencedInstanceSequence=slices)
        studies.setdefault(entry.header.StudyInstanceUID, []).append(series)
    dataset.ReferencedSeriesSequence = studies.pop(dataset.StudyInstanceUID)
    if studies:
        dataset.StudiesContainingOtherReferencedInstancesSequence = [
            item(StudyInstanceUID=study, ReferencedSeriesSequence=series) for study, series in studies.items()
        ]


def write_reg(path: Path, dvf: DisplacementField, fixed: Entry, moving: Entry) -> None:
    """`dvf` leads from the fixed image, whose frame becomes the registered one, into the moving image."""
    moving.require_study()
    if dvf.grid.frame not in ("", frame_of(fixed.header)):
        raise InputError("the transform does not start in the fixed image's frame of reference")
    offsets_mm = dvf.displacement_mm
    if (grid := _rectangular(dvf.grid)) is not dvf.grid:  # NaN, which DICOM allows, where it is unknown
        offsets_mm = grid.evaluate(lambda points_mm: dvf.map_points(points_mm) - points_mm, (3,))
    grid, (offsets_mm,) = _right_handed(grid, offsets_mm)
    now = datetime.now()
    vectors = item(
        **_placement(grid),
        GridDimensions=grid.size.tolist(),
        GridResolution=grid.spacing_mm.tolist(),
        VectorGridData=offsets_mm.astype("<f4").tobytes(),
    )
    unit = {
        "FrameOfReferenceTransformationMatrix": decimals(np.eye(4).ravel()),
        "FrameOfReferenceTransformationMatrixType": "RIGID",
    }
    with parsing():
        content = f"{content_sha256(dvf)} {moving.uid} {now}"
        dataset = new_object(fixed, uid.DeformableSpatialRegistrationStorage, "REG", "deformable registration", content)
        slices_of = {each: [reference_to(read_header(file)) for file in each.files] for each in (fixed, moving)}
        at_rest, deformed = (
            item(
                SourceFrameOfReferenceUID=each.header.FrameOfReferenceUID,
                ReferencedImageSequence=slices_of[each],
                RegistrationTypeCodeSequence=[],
            )
            for each in (fixed, moving)
        )
        deformed.RegistrationTypeCodeSequence = [code("125024", "Image Content-based Alignment")]
        deformed.PreDeformationMatrixRegistrationSequence = [item(**unit)]
        deformed.PostDeformationMatrixRegistrationSequence = [item(**unit)]
        deformed.DeformableRegistrationGridSequence = [vectors]
        dataset.DeformableRegistrationSequence = [deformed, at_rest]  # some readers look only at the first
        _add_private(dataset, datasets.HEADER_ELEMENT, json.dumps(transform_header(dvf.metadata)).encode())
        dataset.ContentDate, dataset.ContentTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
        dataset.ContentLabel, dataset.ContentDescription, dataset.ContentCreatorName = "DOSECONFIDENCE", "", ""
        dataset.Laterality = word(fixed.header, "Laterality")
        _list_instances(dataset, slices_of)
    save(path, dataset)
