"""Reading DICOM SEG: binary, fractional or a label map."""

import numpy as np
from pydicom import Dataset

from doseconfidence.errors import InputError
from doseconfidence.io.dicom.datasets import frames_in, required, stored_pixels, word
from doseconfidence.io.dicom.stacks import SAME_PLACE_MM, Stack, axes_of, corner_of
from doseconfidence.io.files import require_bytes
from doseconfidence.io.images import require_size
from doseconfidence.io.structures import require_few_structures
from doseconfidence.space import Array, Grid, Structure

_OFF_PLANE_PROPORTION = 0.1


def _grid_and_planes(frames: list[Dataset]) -> tuple[Grid, Array]:
    """With each frame's k. Frames that would be empty are left out of the file."""
    first = frames[0]
    corners_mm = np.array([corner_of(each, first) for each in frames])
    heights_mm = corners_mm @ axes_of(first)[:, 2]
    lowest, highest = corners_mm[heights_mm.argmin()], corners_mm[heights_mm.argmax()]
    heights_mm -= heights_mm.min()
    gaps_mm = np.diff(np.sort(heights_mm))
    if not (gaps_mm := gaps_mm[gaps_mm > SAME_PLACE_MM]).size:
        return Stack.of(first, corners_mm[:1], 1).grid, np.zeros(len(frames), int)
    stated_mm = (float(first.get(keyword) or 0) for keyword in ("SpacingBetweenSlices", "SliceThickness"))
    for step_mm in (
        *(each for each in stated_mm if SAME_PLACE_MM < each < gaps_mm.min() + SAME_PLACE_MM),
        gaps_mm.min(),
    ):
        last = round(heights_mm.max() / step_mm)
        spanned = Stack.of(first, np.array([lowest, lowest + (highest - lowest) / last]), 1).grid
        require_size(grid := spanned.window(0, (last + 1, *spanned.shape[1:])))
        indices = grid.to_index(corners_mm)
        planes = np.rint(indices[:, 2]).astype(int)
        if np.abs(indices - np.outer(planes, (0, 0, 1))).max() < _OFF_PLANE_PROPORTION:
            return grid, planes
    raise InputError("its frames do not lie on evenly spaced planes")


def read_seg(dataset: Dataset) -> list[Structure]:
    require_few_structures(len(segments := required(dataset, "SegmentSequence")))
    required(dataset, "PerFrameFunctionalGroupsSequence")
    frames, kind = frames_in(dataset), word(dataset, "SegmentationType")
    require_bytes(len(frames) * dataset.Rows * dataset.Columns)
    (grid, planes), pixels = _grid_and_planes(frames), stored_pixels(dataset)
    least = required(dataset, "MaximumFractionalValue") / 2 if kind == "FRACTIONAL" else 1
    structures = []
    for segment in segments:
        number, mask = segment.SegmentNumber, np.zeros(grid.shape, bool)
        for frame, plane, values in zip(frames, planes, pixels, strict=True):
            if kind == "LABELMAP":
                mask[plane] |= values == number
            elif required(frame, "ReferencedSegmentNumber") == number:
                mask[plane] |= values >= least
        if number:  # 0 is a label map's background
            structures.append(Structure(word(segment, "SegmentLabel") or f"Segment {number}", mask, grid))
    return structures
