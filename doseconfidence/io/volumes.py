"""Images, doses and certainty maps."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import get_type_hints

import numpy as np

from doseconfidence.errors import InputError
from doseconfidence.header_keys import (
    CONTAINMENT_KEY,
    COVERAGE_CHECKSUM_KEY,
    COVERAGE_KEY,
    DELIVERY_KEY,
    FORMAT_KEY,
    FORMAT_VERSION,
    QUANTITY_KEY,
)
from doseconfidence.io.files import FileName, reading
from doseconfidence.io.images import ImageFile, as_image, image_suffix, write_image
from doseconfidence.space import Array, CertaintyMap, Delivery, Dose, Grid, Volume


def read_reference(name: FileName) -> Volume:
    """An image wanted for its geometry. Its values are only a backdrop for pictures, so any will do."""
    with reading(name) as path:
        image = ImageFile.open(path)
        first_component = next(image.layers())
        return Volume(np.nan_to_num(first_component, copy=False, posinf=0, neginf=0), image.grid)


def read_volume(name: FileName) -> Volume:
    with reading(name) as path:
        image = ImageFile.open(path)
        return Volume(image.voxels(), image.grid)


def read_dose(name: FileName) -> Dose:
    with reading(name) as path:
        image = ImageFile.open(path)
        require_dose(image.header.get(QUANTITY_KEY))
        return Dose(image.voxels(), image.grid, named_coverage(image), stated_delivery(image.header.get(DELIVERY_KEY)))


def require_dose(quantity: str | None) -> None:
    if quantity:
        raise InputError(f"not a dose, but a result's {quantity}")


def delivery_text(delivery: Delivery) -> str | None:
    return None if delivery == Delivery() else json.dumps(asdict(delivery))


def stated_delivery(text: str | None) -> Delivery:
    try:
        stated = json.loads(text or "{}")
        types = get_type_hints(Delivery) | dict.fromkeys(("prescription_gy", "fractions"), int | float | None)
        if (
            not all(isinstance(value, types[key]) for key, value in stated.items())
            or (stated.get("fractions") or 0) % 1
        ):
            raise TypeError
        return Delivery(**stated)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise InputError(f"its header's {DELIVERY_KEY} is damaged") from None


def read_certainty(name: FileName) -> CertaintyMap:
    with reading(name) as path:
        image = ImageFile.open(path)
        return CertaintyMap(Volume(image.voxels(), image.grid), stated_containment(image.header.get(CONTAINMENT_KEY)))


def stated_containment(text: str | None) -> float:
    try:
        return float(text or 1)
    except ValueError:
        raise InputError(f"its containment must be a number, not '{text}'") from None


def coverage_checksum(coverage: Array) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(coverage, '<f4').data):08x}"


def named_coverage(image: ImageFile) -> Array | None:
    """The coverage volume that a dose's header names."""
    if image.header.get(FORMAT_KEY, FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError("it was written by a newer DoseConfidence")
    if COVERAGE_KEY not in image.header:
        return None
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
    return {FORMAT_KEY: FORMAT_VERSION, COVERAGE_KEY: coverage_name, COVERAGE_CHECKSUM_KEY: coverage_checksum(coverage)}


def write_volume(
    name: FileName,
    volume: Volume,
    coverage: Array | None = None,
    coverage_name: str = "",
    delivery: Delivery = Delivery(),
    quantity: str = "",
    compress: bool = True,
) -> None:
    """A partly unknown volume names its coverage: the file `coverage_name`, or else one that this writes beside it."""
    path, header = Path(name), {FORMAT_KEY: FORMAT_VERSION, QUANTITY_KEY: quantity} if quantity else {}
    header |= coverage_header(path, coverage, volume.grid, coverage_name)
    if text := delivery_text(delivery):
        header |= {FORMAT_KEY: FORMAT_VERSION, DELIVERY_KEY: text}
    write_image(path, as_image(volume.values, volume.grid), header, compress)


def write_dose(name: FileName, dose: Dose) -> None:
    write_volume(name, Volume(dose.gy, dose.grid), dose.coverage, delivery=dose.delivery)


def write_certainty(name: FileName, certainty: CertaintyMap) -> None:
    if image_suffix(Path(name)) != ".nrrd":
        raise InputError(f"{name}: only a .nrrd file can record a radius's containment")
    header = {FORMAT_KEY: FORMAT_VERSION, CONTAINMENT_KEY: str(certainty.containment), QUANTITY_KEY: "radius"}
    write_image(name, as_image(certainty.volume.values, certainty.volume.grid), header)
