"""From parallel slices at any positions to voxels on a regular grid."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from doseconfidence.errors import InputError
from doseconfidence.findings import Code, Finding
from doseconfidence.io.dicom.datasets import frame_of, numbers
from doseconfidence.io.images import require_size
from doseconfidence.space import Array, Grid

SAME_PLACE_MM = 0.011
"""Many systems round positions to hundredths."""
_EVEN_PROPORTION = 0.02


def axes_of(dataset: Dataset) -> Array:
    """Columns: along a row, down a column, and their normal."""
    along, down = numbers(dataset, "ImageOrientationPatient", 6).reshape(2, 3)
    axes = np.column_stack([along, down, np.cross(along, down)])
    if np.abs(axes.T @ axes - np.eye(3)).max() > 0.01:
        raise InputError("its ImageOrientationPatient is not two perpendicular unit vectors")
    return axes / np.linalg.norm(axes, axis=0)


def corner_of(plane: Dataset, first: Dataset) -> Array:
    """Of one among slices that must all be like the `first`."""
    if (
        (plane.Rows, plane.Columns, frame_of(plane)) != (first.Rows, first.Columns, frame_of(first))
        or not np.allclose(axes_of(plane), axes_of(first), atol=1e-3)
        or not np.allclose(numbers(plane, "PixelSpacing", 2), numbers(first, "PixelSpacing", 2), rtol=1e-4)
    ):
        raise InputError("it differs from the series' other slices in size, orientation or frame of reference")
    return numbers(plane, "ImagePositionPatient", 3)


@dataclass(frozen=True, eq=False)
class Stack:
    grid: Grid
    order: Array
    """The slices, along the grid's k."""
    places: Array | None
    """Where the grid's planes lie among the ordered slices. None: on them."""
    gaps_mm: Array

    @classmethod
    def of(cls, dataset: Dataset, corners_mm: Array, most_parts: int) -> "Stack":
        """`corners_mm` are each slice's first pixel. Uneven gaps get planes up to `most_parts` times the closest's."""
        axes, pixel_mm = axes_of(dataset), numbers(dataset, "PixelSpacing", 2)[::-1]
        if pixel_mm.min() <= 0:
            raise InputError("its PixelSpacing is not positive")
        order = np.argsort(corners_mm @ axes[:, 2])
        corners_mm = corners_mm[order] - (origin_mm := corners_mm[order[0]])
        heights_mm = corners_mm @ axes[:, 2]
        gaps_mm, count, places = np.diff(heights_mm), len(order), None
        if count == 1:
            if not dataset.get("SliceThickness"):
                raise InputError("it is a single plane without a thickness, not a volume")
            step_mm = axes[:, 2] * numbers(dataset, "SliceThickness", 1)
        else:
            if gaps_mm.min() < SAME_PLACE_MM:
                raise InputError("several slices lie at one position, as phases or echoes do; export one of them")
            # A tilted gantry shifts the slices along a line, which a sheared grid holds exactly.
            if np.abs(corners_mm - np.outer(heights_mm / heights_mm[-1], corners_mm[-1])).max() > pixel_mm.min() / 4:
                raise InputError("its slices are shifted against each other")
            if not _fit(heights_mm, count):
                counts = [round(heights_mm[-1] / gaps_mm.min() * parts) + 1 for parts in range(1, most_parts + 1)]
                count = next((each for each in counts if _fit(heights_mm, each)), counts[-1])
                places = np.interp(np.linspace(0, heights_mm[-1], count), heights_mm, np.arange(len(order)))
            step_mm = corners_mm[-1] / (count - 1)
        matrix = np.vstack([np.column_stack([axes[:, :2] * pixel_mm, step_mm, origin_mm]), [0, 0, 0, 1]])
        grid = Grid((count, int(dataset.Rows), int(dataset.Columns)), matrix, frame_of(dataset))
        require_size(grid)
        return cls(grid, order, places, gaps_mm)

    def regular(self, slices: Array) -> Array:
        """`slices`, in the order in which their corners were given, on the grid."""
        if self.places is None:
            return slices[self.order]
        values = np.empty(self.grid.shape, np.float32)
        for plane, place in enumerate(self.places.round(6)):
            below, above = (slices[self.order[int(each)]].astype(np.float32) for each in (place, np.ceil(place)))
            values[plane] = below + (above - below) * np.float32(place % 1)
        return values

    @property
    def findings(self) -> list[Finding]:
        if self.places is None:
            return []
        least_mm, most_mm = float(self.gaps_mm.min()), float(self.gaps_mm.max())
        return [Code.SLICES_INTERPOLATED(least_mm=least_mm, most_mm=most_mm, spacing_mm=self.grid.spacing_mm[2])]


def _fit(heights_mm: Array, count: int) -> bool:
    """Whether every slice lies on its own one of `count` even planes."""
    step_mm = heights_mm[-1] / (count - 1)
    planes = np.rint(heights_mm / step_mm)
    missed_mm = np.abs(heights_mm - planes * step_mm).max()
    return bool(np.diff(planes).all() and missed_mm <= max(SAME_PLACE_MM, _EVEN_PROPORTION * step_mm))
