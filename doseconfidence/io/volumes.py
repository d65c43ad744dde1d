"""Images, doses and certainty maps."""

import zlib
from pathlib import Path

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.io.images import FileName, ImageFile, as_image, image_suffix, reading, write_image
from doseconfidence.space import Array, CertaintyMap, Dose, Grid, Volume

FORMAT_KEY = "DoseConfidence_FormatVersion"
COVERAGE_KEY = "DoseConfidence_Coverage"
COVERAGE_CHECKSUM_KEY = "DoseConfidence_CoverageCRC32"
CONTAINMENT_KEY = "DoseConfidence_Containment"
FORMAT_VERSION = "1"


def read_grid(name: FileName) -> Grid:
    """The geometry of an image. Its values do not matter, but a damaged file is refused."""
    with reading(name) as path:
        image = ImageFile.open(path)
        image.voxels(finite=False)
        return image.grid


def read_volume(name: FileName) -> Volume:
    with reading(name) as path:
        image = ImageFile.open(path)
        return Volume(image.voxels(), image.grid)


def read_dose(name: FileName) -> Dose:
    with reading(name) as path:
        image = ImageFile.open(path)
        return Dose(image.voxels(), image.grid, named_coverage(image))


def read_certainty(name: FileName) -> CertaintyMap:
    with reading(name) as path:
        image = ImageFile.open(path)
        return CertaintyMap(Volume(image.voxels(), image.grid), stated_containment(image.header.get(CONTAINMENT_KEY)))


def stated_containment(text: str | None) -> float:
    try:
        return float(text or 1)
    except ValueError:
        raise InputError(f"its containment must be a number, not '{text}'") from None


def _checksum(coverage: Array) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(coverage, '<f4').data):08x}"


def named_coverage(image: ImageFile) -> Array | None:
    """The coverage volume that a dose's header names."""
    if image.header.get(FORMAT_KEY, FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError("it was written by a newer DoseConfidence")
    if COVERAGE_KEY not in image.header:
        return None
    path = image.path.parent / Path(image.header[COVERAGE_KEY]).name
    if not path.is_file():
        raise InputError(f"part of this dose is unknown, and {path.name}, which says where, is no longer beside it")
    coverage = read_volume(path).values
    if _checksum(coverage) != image.header.get(COVERAGE_CHECKSUM_KEY):
        raise InputError(f"part of this dose is unknown, and the {path.name} beside it belongs to another dose")
    return coverage


def write_volume(name: FileName, volume: Volume) -> None:
    write_image(name, as_image(volume.values, volume.grid))


def write_dose(name: FileName, dose: Dose, written_coverage: str | None = None) -> None:
    """A partly unknown dose names its coverage: `written_coverage`, or else a file that this writes beside it."""
    path, header = Path(name), {}
    if dose.coverage is not None:
        if image_suffix(path) != ".nrrd":
            raise InputError(f"{path}: part of this dose is unknown, which only a .nrrd file can record")
        coverage_name = written_coverage or f"{path.stem}_coverage.nrrd"
        if not written_coverage:
            write_volume(path.with_name(coverage_name), Volume(dose.coverage, dose.grid))
        header = {
            FORMAT_KEY: FORMAT_VERSION,
            COVERAGE_KEY: coverage_name,
            COVERAGE_CHECKSUM_KEY: _checksum(dose.coverage),
        }
    write_image(path, as_image(dose.gy, dose.grid), header)
