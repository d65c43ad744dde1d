"""From the fluence of beamlets to dose, and back. A fluence is shaped (rows along the patient, beams, columns)."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from doseconfidence.impact.beams.rays import Rays
from doseconfidence.numerics.banded import Band, band_of, product
from doseconfidence.numerics.compute import vectorised
from doseconfidence.space import Array

PITCH_MM = 5.0
_PIXEL_MM = 1.25
_PENUMBRA_MM = 2.6
_SCATTER_MM = 16.0
_SCATTER_PROPORTION = 0.13
_RIM_BEAMLETS = 7
"""Scatter is followed this far past the outermost beamlet."""


@dataclass(frozen=True)
class Window:
    """A rectangle of beamlets, the same in every beam. Beamlet (0, 0) is centred on the isocentre."""

    rows: range
    columns: range

    @classmethod
    def around(cls, rays: Rays, margin_mm: float) -> "Window":
        def covering(positions_mm: Array) -> range:
            ends = (positions_mm.min() - margin_mm, positions_mm.max() + margin_mm + PITCH_MM)
            return range(*(round(float(end) / PITCH_MM) for end in ends))

        return cls(covering(rays.along_mm), covering(rays.across_mm))

    def aperture(self, rays: Rays, margin_mm: float) -> Array:
        """The beamlets that pass within about `margin_mm` of the voxels of `rays`."""
        rim = int(margin_mm / PITCH_MM)
        shape = (len(self.rows) + 2 * rim, rays.beam_count, len(self.columns) + 2 * rim)
        hit, beams = np.zeros(shape, bool), np.broadcast_to(np.arange(rays.beam_count), rays.gain.shape)
        rows = np.rint(rays.along_mm / PITCH_MM).astype(np.int32) - self.rows.start + rim
        columns = np.rint(rays.across_mm / PITCH_MM).astype(np.int32) - self.columns.start + rim
        inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[2])
        hit[rows[inside], beams[inside], columns[inside]] = True
        steps_mm = np.arange(-rim, rim + 1) * PITCH_MM
        disc = np.hypot(steps_mm[:, None], steps_mm) <= margin_mm
        return ndimage.binary_dilation(hit, disc[:, None])[rim : shape[0] - rim, :, rim : shape[2] - rim]

    def taken_from(self, other: "Window", fluence: Array) -> Array:
        """The fluence of `other` on this window; 0 where that has none."""
        rows, columns = np.array(self.rows) - other.rows.start, np.array(self.columns) - other.columns.start
        padded = np.pad(fluence, ((1, 1), (0, 0), (1, 1)))
        return padded[(rows + 1).clip(0, len(padded) - 1)][:, :, (columns + 1).clip(0, padded.shape[2] - 1)]


@vectorised
def _gather(pixels: Array, at: Array, gain: Array) -> Array:
    dose = np.empty(len(at), np.float32)
    for voxel in range(len(at)):
        total = np.float32(0)
        for beam in range(at.shape[1]):
            total += pixels[at[voxel, beam]] * gain[voxel, beam]
        dose[voxel] = total
    return dose


@vectorised
def _scatter(values: Array, at: Array, gain: Array, pixels: Array) -> None:
    for voxel in range(len(at)):
        value = values[voxel]
        if value != 0:
            for beam in range(at.shape[1]):
                pixels[at[voxel, beam]] += value * gain[voxel, beam]


def _profiles(positions_mm: Array, centres_mm: Array, width_mm: float) -> Array:
    """(positions, centres): a beamlet's edges, blurred by a Gaussian."""
    away_mm = positions_mm[:, None] - centres_mm
    proportions = special.ndtr((away_mm + PITCH_MM / 2) / width_mm) - special.ndtr((away_mm - PITCH_MM / 2) / width_mm)
    return np.where(proportions > 1e-6, proportions, 0).astype(np.float32)


class _Axis:
    def __init__(self, beamlets: range, positions_mm: Array, pixel_mm: float) -> None:
        centres_mm = np.array(beamlets) * PITCH_MM
        rimmed_mm = np.arange(beamlets.start - _RIM_BEAMLETS, beamlets.stop + _RIM_BEAMLETS) * PITCH_MM
        pixels_mm = np.arange(rimmed_mm[0] - 2 * PITCH_MM, rimmed_mm[-1] + 2 * PITCH_MM, pixel_mm)
        scatter, penumbra = _profiles(rimmed_mm, centres_mm, _SCATTER_MM), _profiles(pixels_mm, rimmed_mm, _PENUMBRA_MM)
        penumbra[[0, -1]] = 0  # all that lies farther out reads these
        self.scatter, self.penumbra = band_of(scatter), band_of(penumbra)
        self.scatter_back, self.penumbra_back = band_of(scatter.T), band_of(penumbra.T)
        self.size = len(pixels_mm)
        self.at = np.rint((positions_mm - float(pixels_mm[0])) / pixel_mm).clip(0, self.size - 1).astype(np.uint32)


def _mixed(along: Band, across: Band, values: Array) -> Array:
    """Apply a matrix to the rows, and one to the columns. Those take two transposes, so they get the fewer rows."""

    def by_rows(values: Array) -> Array:
        return product(along, values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def by_columns(values: Array) -> Array:
        turned = product(across, np.ascontiguousarray(values.reshape(-1, values.shape[2]).T))
        return np.ascontiguousarray(turned.T).reshape(*values.shape[:2], -1)

    values = np.ascontiguousarray(values, np.float32)
    return by_rows(by_columns(values)) if len(along[0]) > len(values) else by_columns(by_rows(values))


class Beamlets:
    """The linear map from the fluence of a window to the dose in the voxels of `rays`."""

    def __init__(self, rays: Rays, window: Window, pixel_mm: float = _PIXEL_MM) -> None:
        self._along = _Axis(window.rows, rays.along_mm, pixel_mm)
        self._across = _Axis(window.columns, rays.across_mm, pixel_mm)
        beams = np.arange(rays.beam_count, dtype=np.uint32)
        at = (self._along.at * np.uint32(len(beams)) + beams) * np.uint32(self._across.size) + self._across.at
        self._at = np.ascontiguousarray(at)
        self._gain = np.ascontiguousarray(rays.gain, np.float32)
        self._inner = np.s_[_RIM_BEAMLETS:-_RIM_BEAMLETS, :, _RIM_BEAMLETS:-_RIM_BEAMLETS]

    def dose(self, fluence: Array) -> Array:
        spread = _mixed(self._along.scatter, self._across.scatter, fluence * np.float32(_SCATTER_PROPORTION))
        spread[self._inner] += fluence * np.float32(1 - _SCATTER_PROPORTION)
        return _gather(_mixed(self._along.penumbra, self._across.penumbra, spread).ravel(), self._at, self._gain)

    def back(self, by_dose: Array) -> Array:
        """The transpose of `dose`."""
        pixels = np.zeros((self._along.size, self._gain.shape[1], self._across.size), np.float32)
        _scatter(by_dose.astype(np.float32, copy=False), self._at, self._gain, pixels.ravel())
        spread = _mixed(self._along.penumbra_back, self._across.penumbra_back, pixels)
        scattered = _mixed(self._along.scatter_back, self._across.scatter_back, spread)
        return scattered * np.float32(_SCATTER_PROPORTION) + spread[self._inner] * np.float32(1 - _SCATTER_PROPORTION)
