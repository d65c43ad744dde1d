"""NIfTI-1 voxels, which ITK misreads without a word.

It turns missing and non-finite ones into 0, scales only a third of a field, and takes those of a.nii for a.nii.gz's.
nibabel reads them well, but Slicer does not bundle it.
"""

import gzip
import struct
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.space import Array, Grid
from doseconfidence.space.grid import FLIP_VECTORS

_HEADER_BYTES = 352
_MOST_SPARE_BYTES = 1 << 20
_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
_MM_PER_UNIT = {1: 1000, 3: 0.001}
_RAS_DISPLACEMENTS = 1006
_SAME_PLACE_VOXELS = 0.3
"""The rounding of a qform that is nearly a half turn moves the corners of 512 voxels almost this far."""


def _opened(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


@dataclass(frozen=True)
class Nifti:
    path: Path
    header: bytes

    @classmethod
    def open(cls, path: Path) -> "Nifti":
        with _opened(path) as stream:
            header = stream.read(_HEADER_BYTES)
        if header[4:7] == b"n+2":
            raise InputError("it is NIfTI-2; save it as NIfTI-1")
        return cls(path, header)

    @property
    def _byte_order(self) -> str:
        return "<" if self.header[0] else ">"  # the file starts with its header's size, a small integer

    def _fields(self, layout: str, offset: int) -> tuple[float, ...]:
        return struct.unpack_from(self._byte_order + layout, self.header, offset)

    def require_sform_on(self, grid: Grid) -> None:
        """ITK may prefer the qform or pixdim, where most other software takes the sform."""
        if self._fields("h", 254)[0] > 0:
            sform = np.reshape(self._fields("12f", 280), (3, 4)) * _MM_PER_UNIT.get(self.header[123] & 7, 1)
            corners = grid.to_index(grid.corners_mm)
            stated = grid.to_index((corners @ sform[:, :3].T + sform[:, 3]) * FLIP_VECTORS)
            if not np.abs(stated - corners).max() < _SAME_PLACE_VOXELS:
                raise InputError(
                    "its sform places it elsewhere than its qform or pixdim does; make them agree, or set sform_code 1"
                )

    def voxels(self, shape: tuple[int, ...], components: int) -> Array:
        """Shaped (k, j, i, components)."""
        (intent, datatype), (offset, slope, intercept) = self._fields("2h", 68), self._fields("3f", 108)
        if datatype not in _TYPES:
            raise InputError("its voxels are colours or complex numbers")
        if not 0 <= offset <= 100 * _MOST_SPARE_BYTES:
            raise EOFError
        values = np.empty((*shape, components), _TYPES[int(datatype)])
        with _opened(self.path) as stream:
            stream.seek(max(int(offset), _HEADER_BYTES))
            for component in np.moveaxis(values, 3, 0):
                for plane in component:
                    if len(content := stream.read(plane.nbytes)) < plane.nbytes:
                        raise EOFError
                    plane[:] = np.frombuffer(content, plane.dtype.newbyteorder(self._byte_order)).reshape(plane.shape)
            if len(stream.read(_MOST_SPARE_BYTES)) == _MOST_SPARE_BYTES:  # gzip checks its checksum at the end
                raise EOFError
        if slope and np.isfinite(slope) and (slope, intercept) != (1, 0):
            values = values * np.float32(slope) + np.nan_to_num(np.float32(intercept))
        if intent == _RAS_DISPLACEMENTS and components == 3 and values.dtype.kind == "f":
            values *= FLIP_VECTORS
        return values
