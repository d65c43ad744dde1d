"""NRRD, NIfTI and MetaImage files as arrays with a grid and a header, through SimpleITK."""

import gzip
import os
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from doseconfidence.errors import InputError
from doseconfidence.io.files import FileName, reading, require_bytes, valid_text
from doseconfidence.io.itk_paths import DETACHED_SUFFIXES, for_reading, for_writing
from doseconfidence.io.metadata import frame_header, frame_in
from doseconfidence.io.nifti import Nifti
from doseconfidence.io.raw_nrrd import mapped_vectors
from doseconfidence.numerics.compute import scaled_into
from doseconfidence.space import Array, Grid

MAX_VOXELS = 512 * 512 * 2048
_MAX_HEADER_BYTES = 4_000_000
_PIECE_BYTES = 1 << 20
_READERS = {
    ".seg.nrrd": "NrrdImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
_HEADER_END = re.compile(rb"\ANRRD(?s:.*?)\n\r?\n|^ElementDataFile.*\n", re.MULTILINE)
_COMPRESSED = r"encoding: *gz|CompressedData *= *[T1]"
# ITK passes over these fields.
_IGNORED = {
    r'space units: *"(?!mm|millimet|")|DistanceUnits *= *[cu]m': "its positions are not in mm",
    r"ElementToIntensityFunction(Slope *=(?! *1(\.0*)?\s)|Offset *=(?! *0(\.0*)?\s))": "its values are stored rescaled",
}
_DVF_TYPES = (sitk.sitkVectorFloat32, sitk.sitkVectorFloat64)
_DAMAGED = "the file is truncated or damaged"


def image_suffix(path: Path) -> str | None:
    return next((suffix for suffix in _READERS if path.name.lower().endswith(suffix)), None)


def _text_header(path: Path) -> str:
    """Of a NRRD or MetaImage file, a character for each byte."""
    with path.open("rb") as stream:
        start = stream.read(_MAX_HEADER_BYTES)
    end = _HEADER_END.search(start)
    if not end and len(start) == _MAX_HEADER_BYTES:
        raise InputError(f"{_DAMAGED}, or its header is past the limit of {_MAX_HEADER_BYTES // 10**6} MB")
    return start[: end.end() if end else None].decode("latin-1")


def files_of(path: Path) -> list[Path]:
    """With the file of voxels that a detached header names."""
    if image_suffix(path) not in DETACHED_SUFFIXES:
        return [path]
    named = re.findall(r"^(?:ElementDataFile *=|data ?file:)(.+)", _text_header(path), re.MULTILINE)
    return [path, *filter(Path.is_file, (path.parent / os.fsdecode(name.encode("latin-1").strip()) for name in named))]


def require_size(grid: Grid) -> None:
    if grid.voxel_count > MAX_VOXELS:
        raise InputError(f"it has {grid.voxel_count:,} voxels; the limit is {MAX_VOXELS:,}")


def grid_of(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    if image.GetDimension() != 3:
        raise InputError(f"expected a 3D volume, found {image.GetDimension()}D")
    return Grid.of(image.GetSize()[::-1], image.GetSpacing(), image.GetOrigin(), image.GetDirection())


@contextmanager
def _decoding(part: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        if re.search("bad.alloc|Failed to allocate", str(error)):
            raise MemoryError from None
        if "orthonormal" in str(error):
            raise InputError("its axes are sheared, which ITK cannot read from NIfTI; save it as NRRD") from None
        raise InputError(f"{_DAMAGED}: its {part} cannot be read") from None


@contextmanager
def _pointed_at(path: Path, reader: sitk.ImageFileReader) -> Iterator[None]:
    with for_reading(path, files_of(path)[1:]) as name:
        reader.SetFileName(name)
        yield


def _geometry_and_header(image: sitk.Image | sitk.ImageFileReader) -> tuple[Grid, dict[str, str]]:
    header = {key: valid_text(image.GetMetaData(key)) for key in image.GetMetaDataKeys() if key.isascii()}
    require_size(grid := grid_of(image))
    return replace(grid, frame=frame_in(header, grid)), header


@dataclass(frozen=True)
class Image:
    """One that SimpleITK holds in memory."""

    grid: Grid
    header: dict[str, str]
    source: sitk.Image | sitk.ImageFileReader

    def stated(self, pattern: str) -> re.Match[str] | None:
        """The line of a NRRD or MetaImage header that starts so. ITK does not hand on every field."""
        return re.search(f"^(?:{pattern})", self._text, re.MULTILINE | re.IGNORECASE)

    @property
    def _text(self) -> str:
        return "".join(f"{key}:={value}\n" for key, value in self.header.items())

    @property
    def components(self) -> int:
        return int(self.source.GetNumberOfComponentsPerPixel())

    def voxels(self) -> Array:
        """Shaped (k, j, i)."""
        if self.components != 1:
            raise InputError(f"expected one value a voxel, found {self.components}, as a field or a sequence has")
        return next(self.layers())

    def vectors(self) -> Array:
        """Shaped (k, j, i, 3)."""
        if self.components != 3 or self.source.GetPixelID() not in _DVF_TYPES:
            raise InputError("not a displacement field: it needs three components a voxel, in floating point")
        with self._viewed() as values:
            return scaled_into(np.empty(values.shape, np.float32), values, 1)

    def layers(self) -> Iterator[Array]:
        """Each component, shaped (k, j, i)."""
        component_bytes = sitk.Image([1, 1, 1], self.source.GetPixelID()).GetSizeOfPixelComponent()
        require_bytes(self.grid.voxel_count * self.components * component_bytes)
        with self._viewed() as values:
            if values.dtype.kind == "c":
                raise InputError("its voxels are complex numbers")
            yield from (layer.copy() for layer in np.moveaxis(values, 3, 0))

    @contextmanager
    def _viewed(self) -> Iterator[Array]:
        """Shaped (k, j, i, components), in memory that may be freed afterwards."""
        yield sitk.GetArrayViewFromImage(self.source).reshape(*self.grid.shape, -1)


@dataclass(frozen=True)
class ImageFile(Image):
    """One whose header has been read, and whose voxels have not."""

    path: Path
    stored_header: str | Nifti

    @classmethod
    def open(cls, path: Path) -> "ImageFile":
        suffix = image_suffix(path)
        if suffix is None or path.is_dir():
            raise InputError(f"expected DICOM or a volume file ({', '.join(list(_READERS)[1:])})")
        reader = sitk.ImageFileReader()
        reader.SetImageIO(_READERS[suffix])
        with _decoding("header"), _pointed_at(path, reader):
            stored = Nifti.open(path) if suffix.startswith(".nii") else _text_header(path)
            reader.ReadImageInformation()
            image = cls(*_geometry_and_header(reader), reader, path, stored)
            if isinstance(stored, Nifti):
                stored.require_sform_on(image.grid)
        if cause := next((cause for field, cause in _IGNORED.items() if image.stated(field)), None):
            raise InputError(f"{cause}, which ITK would not notice; convert it")
        return image

    @property
    def _text(self) -> str:
        return self.stored_header if isinstance(self.stored_header, str) else ""

    @property
    def components(self) -> int:
        return int(self.source.GetNumberOfComponents())

    @contextmanager
    def _viewed(self) -> Iterator[Array]:
        is_dvf = self.components == 3 and self.source.GetPixelID() in _DVF_TYPES
        values = mapped_vectors(self.path, self._text, self.grid.shape) if is_dvf else None
        with _decoding("voxels"):
            if isinstance(self.stored_header, Nifti):
                values = self.stored_header.voxels(self.grid.shape, self.components)
            elif values is None:
                with _pointed_at(self.path, self.source):
                    image = self.source.Execute()
                values = sitk.GetArrayViewFromImage(image).reshape(*self.grid.shape, -1)
                if self.stated(_COMPRESSED):
                    self._verify_checksum(values, len(self._text))
        yield values

    def _verify_checksum(self, values: Array, header_bytes: int) -> None:
        """ITK stops unpacking at a fault, or when it has enough voxels, and hands over what it has."""
        source = files_of(self.path)[-1]
        if source == self.path and self.stated(r"data ?file:|ElementDataFile *=(?! *LOCAL)"):
            return  # its voxels are spread over several files
        with source.open("rb") as stream:
            stream.seek(max(source.stat().st_size - 8, 0))
            if stream.read(4) == zlib.crc32(values.data).to_bytes(4, "little"):
                return  # gzip's own checksum, which spares most files a second unpacking
            stream.seek(header_bytes if source == self.path else 0)
            unpacker, size_bytes = zlib.decompressobj(zlib.MAX_WBITS | 32), 0
            while packed := unpacker.unused_data or unpacker.unconsumed_tail or stream.read(_PIECE_BYTES):
                if unpacker.eof:  # gzip may come in several parts
                    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
                size_bytes += len(unpacker.decompress(packed, _PIECE_BYTES))
                if size_bytes > values.nbytes + _PIECE_BYTES:
                    break
                if unpacker.eof and size_bytes >= values.nbytes:
                    return
        raise EOFError


@contextmanager
def opened(given: FileName | sitk.Image) -> Iterator[Image]:
    """Whatever goes wrong with a file is reported with its name."""
    if isinstance(given, str | os.PathLike):
        with reading(given) as path:
            yield ImageFile.open(path)
    elif isinstance(given, sitk.Image):
        yield Image(*_geometry_and_header(given), given)
    else:
        raise InputError(f"expected an image, not a {type(given).__name__}")


def as_image(values: Array, grid: Grid) -> sitk.Image:
    image = sitk.GetImageFromArray(values, isVector=values.ndim == 4)
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.origin_mm.tolist())
    image.SetDirection(grid.direction.ravel().tolist())
    for key, value in frame_header(grid.frame, grid.origin_mm).items():
        image.SetMetaData(key, value)
    return image


def write_image(path: FileName, image: sitk.Image, header: Mapping[str, str] = {}, compress: bool = True) -> None:
    for key, value in header.items():
        image.SetMetaData(key, value)
    try:
        with for_writing(Path(path)) as name:
            sitk.WriteImage(image, name, compress, 1)
    except RuntimeError as error:
        raise OSError(f"cannot write {Path(path).name}: {str(error).strip().splitlines()[-1]}") from None
