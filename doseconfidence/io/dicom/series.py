"""CT, MR and PET series."""

import numpy as np

from doseconfidence.errors import InputError, concerning
from doseconfidence.findings import Finding
from doseconfidence.io.dicom.catalogue import Entry
from doseconfidence.io.dicom.datasets import frame_of, numbers, parsing, read_dataset, read_header, stored_pixels
from doseconfidence.io.dicom.stacks import Stack, axes_of
from doseconfidence.space import Volume

_INT16 = np.iinfo(np.int16)


def read_series(series: Entry, findings: list[Finding]) -> Volume:
    """In the modality's own units, such as HU."""
    first = series.header
    if int(first.get("NumberOfFrames") or 1) > 1:
        raise InputError("multi-frame (enhanced) images are not read; export single slices, or NRRD from Slicer")
    corners_mm = []
    for path in series.files:
        with concerning(path.name), parsing():
            header = read_header(path)
            corners_mm.append(numbers(header, "ImagePositionPatient", 3))
            if (
                (header.Rows, header.Columns, frame_of(header)) != (first.Rows, first.Columns, frame_of(first))
                or not np.allclose(axes_of(header), axes_of(first), atol=1e-3)
                or not np.allclose(numbers(header, "PixelSpacing", 2), numbers(first, "PixelSpacing", 2), rtol=1e-4)
            ):
                raise InputError("it differs from the series' other slices in size, orientation or frame of reference")
    stack = Stack.of(first, np.array(corners_mm), most_parts=2)
    slices = np.empty((len(series.files), *stack.grid.shape[1:]), np.int16)
    for number, path in enumerate(series.files):
        with concerning(path.name), parsing():
            dataset = read_dataset(path)
            values = stored_pixels(dataset)[0] * np.float32(dataset.get("RescaleSlope") or 1)
            values += np.float32(dataset.get("RescaleIntercept") or 0)
        if values.min() < _INT16.min or values.max() > _INT16.max or (np.rint(values) != values).any():
            slices = slices.astype(np.float32, copy=False)
        slices[number] = values
    findings += stack.findings
    return Volume(stack.regular(slices), stack.grid)
