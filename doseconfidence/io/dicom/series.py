"""CT, MR and PET series, of single slices or enhanced."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset

from doseconfidence.errors import InputError, concerning
from doseconfidence.findings import Finding
from doseconfidence.io.dicom.catalogue import Entry
from doseconfidence.io.dicom.datasets import Undecodable, frames_in, parsing, read_dataset, read_header, stored_pixels
from doseconfidence.io.dicom.stacks import Stack, corner_of
from doseconfidence.io.itk_paths import for_reading
from doseconfidence.space import Array, Volume

_INT16 = np.iinfo(np.int16)


def _rescaled(path: Path, dataset: Dataset) -> Array:
    """Shaped (frames, rows, columns)."""
    stated = [(each.get("RescaleSlope") or 1, each.get("RescaleIntercept") or 0) for each in frames_in(dataset)]
    slopes, intercepts = np.array(stated, np.float32).T[..., None, None]
    try:
        stored = stored_pixels(dataset)
    except Undecodable as error:  # such as lossless JPEG. GDCM rescales every frame as the first.
        try:
            with for_reading(path) as name:
                stored = (sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO="GDCMImageIO")) - intercepts[0]) / slopes[
                    0
                ]
        except RuntimeError:
            raise error from None
    if len(stored) != len(stated):
        raise InputError("it has several frames, and does not say where each lies")
    return stored * slopes + intercepts


def read_series(series: Entry, findings: list[Finding]) -> Volume:
    """In the modality's own units, such as HU."""
    first, corners_mm = frames_in(series.header)[0], []
    for path in series.files:
        with concerning(path.name), parsing():
            corners_mm += [corner_of(each, first) for each in frames_in(read_header(path))]
    stack = Stack.of(first, np.array(corners_mm), most_parts=2)
    slices, done = np.empty((len(corners_mm), *stack.grid.shape[1:]), np.int16), 0
    for path in series.files:
        with concerning(path.name), parsing():
            values = _rescaled(path, read_dataset(path))
        if values.min() < _INT16.min or values.max() > _INT16.max or (np.rint(values) != values).any():
            slices = slices.astype(np.float32, copy=False)
        slices[done : (done := done + len(values))] = values
    findings += stack.findings
    return Volume(stack.regular(slices), stack.grid)
