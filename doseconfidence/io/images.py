"""NRRD, NIfTI and MetaImage files as arrays with a grid and a header, through SimpleITK."""

import gzip
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from doseconfidence.errors import InputError, concerning
from doseconfidence.header_keys import FRAME_KEY
from doseconfidence.space import Array, Grid
from doseconfidence.space.grid import require_finite

FileName = str | os.PathLike[str]

MAX_VOXELS = 512 * 512 * 2048
_READERS = {
    ".seg.nrrd": "NrrdImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
_NIFTI_FLOATS = {"16": "f4", "64": "f8"}
_DAMAGED = "the file is truncated or damaged"


def image_suffix(path: Path) -> str | None:
    return next((suffix for suffix in _READERS if path.name.lower().endswith(suffix)), None)


def files_of(path: Path) -> list[Path]:
    """With the file of voxels that a detached header names."""
    if image_suffix(path) not in (".mhd", ".nhdr"):
        return [path]
    named = re.findall(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", path.read_bytes()[:100_000], re.MULTILINE)
    return [path, *filter(Path.is_file, (path.parent / os.fsdecode(name) for name in named))]


def require_size(grid: Grid) -> None:
    if grid.voxel_count > MAX_VOXELS:
        raise InputError(f"it has {grid.voxel_count:,} voxels; the limit is {MAX_VOXELS:,}")


@contextmanager
def reading(name: FileName) -> Iterator[Path]:
    """Whatever goes wrong inside is reported with the file's name."""
    path = Path(name)
    with concerning(path):
        if not path.exists():
            raise InputError("no such file")
        try:
            yield path
        except OSError as error:
            other = f"{error.filename} " if error.filename and Path(error.filename) != path else ""
            raise InputError(f"{other}cannot be read: {error.strerror or error}") from None


def grid_of(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    if image.GetDimension() != 3:
        raise InputError(f"expected a 3D volume, found {image.GetDimension()}D")
    return Grid.of(image.GetSize()[::-1], image.GetSpacing(), image.GetOrigin(), image.GetDirection())


@dataclass(frozen=True)
class ImageFile:
    """An image whose header has been read, and whose voxels have not."""

    path: Path
    grid: Grid
    header: dict[str, str]
    reader: sitk.ImageFileReader

    @classmethod
    def open(cls, path: Path) -> "ImageFile":
        suffix = image_suffix(path)
        if suffix is None or path.is_dir():
            raise InputError(f"expected DICOM or a volume file ({', '.join(list(_READERS)[1:])})")
        path.open("rb").close()  # ITK would report a missing permission as a damaged file
        reader = sitk.ImageFileReader()
        reader.SetImageIO(_READERS[suffix])
        reader.SetFileName(str(path))
        try:
            reader.ReadImageInformation()
        except RuntimeError:
            raise InputError(f"{_DAMAGED}: its header cannot be read") from None
        header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        grid = replace(grid_of(reader), frame=header.get(FRAME_KEY, ""))
        require_size(grid)
        return cls(path, grid, header, reader)

    def voxels(self, finite: bool = True) -> Array:
        """Shaped (k, j, i), with a last axis of components if there are several."""
        try:
            if self.reader.GetImageIO() == "NiftiImageIO":
                self._check_nifti_voxels(finite)
            return sitk.GetArrayFromImage(self.reader.Execute())
        except (RuntimeError, EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{_DAMAGED}: its voxels cannot be read") from None

    def _check_nifti_voxels(self, finite: bool) -> None:
        """ITK's NIfTI reader silently turns missing and non-finite voxels into 0."""
        content = self.path.read_bytes()
        if image_suffix(self.path) == ".nii.gz":
            content = gzip.decompress(content)
        count = math.prod(int(self.header[f"dim[{n + 1}]"]) for n in range(int(self.header["dim[0]"])))
        offset = int(float(self.header["vox_offset"]))
        if len(content) < offset + count * int(self.header["bitpix"]) // 8:
            raise EOFError
        if finite and (kind := _NIFTI_FLOATS.get(self.header["datatype"])):
            byte_order = "<" if content[0] else ">"  # the file starts with its header's size, a small integer
            require_finite(np.frombuffer(content, byte_order + kind, count, offset))


def as_image(values: Array, grid: Grid) -> sitk.Image:
    return on_grid(sitk.GetImageFromArray(values, isVector=values.ndim == 4), grid)


def on_grid(image: sitk.Image, grid: Grid) -> sitk.Image:
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.origin_mm.tolist())
    image.SetDirection(grid.direction.ravel().tolist())
    if grid.frame:
        image.SetMetaData(FRAME_KEY, grid.frame)
    return image


def write_image(path: FileName, image: sitk.Image, header: Mapping[str, str] = {}, compress: bool = True) -> None:
    for key, value in header.items():
        image.SetMetaData(key, value)
    try:
        sitk.WriteImage(image, str(path), compress, 1)
    except RuntimeError as error:
        raise OSError(f"cannot write {Path(path).name}: {str(error).strip().splitlines()[-1]}") from None
