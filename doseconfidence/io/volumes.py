"""Images, doses and certainty maps."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from doseconfidence.errors import InputError
from doseconfidence.io import metadata
from doseconfidence.io.files import FileName
from doseconfidence.io.images import Image, ImageFile, as_image, image_suffix, opened, write_image
from doseconfidence.io.metadata import CONTAINMENT_KEY, COVERAGE_CHECKSUM_KEY, COVERAGE_KEY, QUANTITY_KEY, Header
from doseconfidence.space import Array, CertaintyMap, DisplacementField, Dose, Grid, Volume

_MODALITY_KEY = "0008|0060"


def backdrop_of(values: Array, grid: Grid) -> Volume:
    """Of an image wanted for its geometry. Its values are only a backdrop for pictures, so any will do."""
    return Volume(np.nan_to_num(values, posinf=0, neginf=0), grid)


def read_reference(given: FileName | sitk.Image) -> Volume:
    with opened(given) as image:
        return backdrop_of(next(image.layers()), image.grid)


def read_volume(given: FileName | sitk.Image) -> Volume:
    with opened(given) as image:
        return Volume(image.voxels(), image.grid)


def read_dose(given: FileName | sitk.Image) -> Dose:
    with opened(given) as image:
        stated = metadata.dose_metadata_in(image.header)
        if image.header.get(_MODALITY_KEY, "").strip() == "RTDOSE":
            raise InputError("SimpleITK does not keep what an RTDOSE says of its values; give the file's path")
        return Dose(image.voxels(), image.grid, named_coverage(image), stated)


def read_certainty(given: FileName | sitk.Image) -> CertaintyMap:
    with opened(given) as image:
        return CertaintyMap(Volume(image.voxels(), image.grid), metadata.containment_in(image.header))


def coverage_checksum(coverage: Array) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(coverage, '<f4').data):08x}"


def named_coverage(image: Image) -> Array | None:
    """The coverage volume that a header names."""
    if COVERAGE_KEY not in image.header:
        return None
    if not isinstance(image, ImageFile):
        raise InputError("part of it is unknown, and only the file beside it says where; give its path")
    path = image.path.parent / Path(image.header[COVERAGE_KEY]).name
    if not path.is_file():
        raise InputError(f"part of it is unknown, and {path.name}, which says where, is no longer beside it")
    coverage = read_volume(path).values
    if coverage_checksum(coverage) != image.header.get(COVERAGE_CHECKSUM_KEY):
        raise InputError(f"part of it is unknown, and the {path.name} beside it belongs to another file")
    return coverage


def coverage_header(path: Path, coverage: Array | None, grid: Grid, coverage_name: str = "") -> dict[str, str]:
    """The keys that name the coverage of `path`. Without a `coverage_name`, this also writes its file."""
    if coverage is None:
        return {}
    if image_suffix(path) != ".nrrd":
        raise InputError(f"{path}: part of this dose is unknown, which only a .nrrd file can record")
    if not coverage_name:
        coverage_name = f"{path.stem}_coverage.nrrd"
        write_volume(path.with_name(coverage_name), Volume(coverage, grid), quantity="coverage")
    return {COVERAGE_KEY: coverage_name, COVERAGE_CHECKSUM_KEY: coverage_checksum(coverage)}


def write_volume(
    name: FileName,
    volume: Volume,
    coverage: Array | None = None,
    coverage_name: str = "",
    quantity: str = "",
    header: Mapping[str, str] = {},
    compress: bool = True,
) -> None:
    """A partly unknown volume names its coverage: the file `coverage_name`, or else one that this writes beside it."""
    stated = {**header, QUANTITY_KEY: quantity, **coverage_header(Path(name), coverage, volume.grid, coverage_name)}
    write_image(name, as_image(volume.values, volume.grid), metadata.versioned(stated), compress)


def write_dose(name: FileName, dose: Dose, coverage_name: str = "") -> None:
    header = metadata.dose_header(dose.metadata)
    write_volume(name, Volume(dose.gy, dose.grid), dose.coverage, coverage_name, header=header)


def write_certainty(name: FileName, certainty: CertaintyMap) -> None:
    if image_suffix(Path(name)) != ".nrrd":
        raise InputError(f"{name}: only a .nrrd file can record a radius's containment")
    write_volume(name, certainty.volume, quantity="radius", header={CONTAINMENT_KEY: str(certainty.containment)})


def as_sitk(data: Volume | Dose | CertaintyMap | DisplacementField) -> sitk.Image:
    """A SimpleITK image, with what our files' headers hold as its metadata. Unknown dose is NaN."""
    header: Header = {}
    if isinstance(data, Dose):
        image = as_image(data.gy if data.coverage is None else np.where(data.coverage == 1, data.gy, np.nan), data.grid)
        header = metadata.dose_header(data.metadata)
    elif isinstance(data, CertaintyMap):
        image = as_sitk(data.volume)
        header = {CONTAINMENT_KEY: str(data.containment), QUANTITY_KEY: "radius"}
    elif isinstance(data, DisplacementField):
        image = as_image(data.displacement_mm.astype(np.float64), data.grid)
        header = metadata.transform_header(data.metadata)
    elif isinstance(data, Volume):
        image = as_image(data.values, data.grid)
    else:
        raise InputError(f"a {type(data).__name__} is no volume, dose, certainty map or DVF")
    for key, value in metadata.versioned(header).items():
        image.SetMetaData(key, value)
    return image
