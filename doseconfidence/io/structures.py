"""Slicer's .seg.nrrd, label maps, and folders of masks."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from doseconfidence.dvh import matching
from doseconfidence.errors import InputError
from doseconfidence.io.files import FileName, reading, valid_text
from doseconfidence.io.images import Image, ImageFile, as_image, image_suffix, opened, write_image
from doseconfidence.io.metadata import ROLE_TAG
from doseconfidence.settings.limits import MAX_STRUCTURES
from doseconfidence.space import Array, Grid, Role, Structure
from doseconfidence.space.grid import require_finite
from doseconfidence.space.structure import bounding_box

_SEGMENT_KEY = re.compile(r"Segment([0-9]{1,9})_(?:ID|Name)")
_GREATEST_INDEXED_LABEL = 65_535


def require_few_structures(count: int) -> None:
    if count > MAX_STRUCTURES:
        raise InputError(f"it holds {count:,} structures; the limit is {MAX_STRUCTURES:,}")


def mask_files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*") if image_suffix(file) and not file.name.startswith("."))


def read_structures(given: FileName | sitk.Image) -> list[Structure]:
    if isinstance(given, sitk.Image | sitk.Transform):
        with opened(given) as image:
            return _structures_in(image, "mask")
    with reading(given) as path:
        if path.suffix.lower() in (".vtm", ".vtp"):
            raise InputError("Slicer's surface and contour files are read only in Slicer; export RTSTRUCT or .seg.nrrd")
        if not path.is_dir():
            return _structures_in(ImageFile.open(path), _name_of(path))
        if not (files := mask_files_in(path)):
            raise InputError("the folder holds neither DICOM nor mask files (NRRD, NIfTI or MHA)")
        require_few_structures(len(files))
    masks = []
    for file in files:
        with reading(file):
            masks.append(only_one(_structures_in(ImageFile.open(file), _name_of(file)), _name_of(file)))
    return masks


def only_one(found: Sequence[Structure], name: str) -> Structure:
    """The only structure, or the one of that name among several; under that name."""
    chosen = found if len(found) == 1 else matching(name, found)
    if len(chosen) != 1:
        raise InputError(f"expected one mask for {name}, found {len(found)} labels or segments")
    return replace(chosen[0], name=name)


def _name_of(path: Path) -> str:
    return valid_text(path.name[: -len(image_suffix(path) or "")])


def _structures_in(image: Image, name: str) -> list[Structure]:
    if numbers := {found[1] for key in image.header if (found := _SEGMENT_KEY.fullmatch(key))}:
        require_few_structures(len(numbers))
        return _segments(image, sorted(numbers, key=int))
    voxels = image.voxels()
    require_finite(voxels)
    labels = np.unique(voxels[voxels != 0])
    if len(labels) <= 1 and not (labels < 0).any():
        return [Structure(name, voxels != 0, image.grid)]
    if labels[0] < 0 or (labels % 1).any():
        raise InputError("not a mask or a label map: it has negative or fractional values")
    if len(labels) > MAX_STRUCTURES:
        raise InputError(f"not a mask or a label map: it has {len(labels):,} values; the limit is {MAX_STRUCTURES:,}")
    whole = list(map(int, labels))
    return [
        Structure(f"Label_{label}", *region)
        for label, region in zip(whole, _regions(voxels, image.grid, whole), strict=True)
    ]


def _regions(layer: Array, grid: Grid, labels: Sequence[int | None]) -> Iterator[tuple[Array, Grid]]:
    """Each label's mask in a box around it, all found in one pass. None stands for every label."""

    def cropped(values: Array, on: Grid, box: tuple[slice, ...]) -> tuple[Array, Grid]:
        return values[box], on.window([axis.start for axis in box[::-1]], values[box].shape)

    layer, grid = cropped(layer, grid, bounding_box(layer))
    greatest = min(max(filter(None, labels), default=1), _GREATEST_INDEXED_LABEL)
    indexed = layer.clip(0, greatest + 1).astype(np.int32) if layer.dtype.kind == "f" else layer
    boxes = dict(enumerate(ndimage.find_objects(indexed, greatest), 1)) if any(labels) else {}
    for label in labels:
        values, window = cropped(layer, grid, boxes[label] or np.s_[0:1, 0:1, 0:1]) if label in boxes else (layer, grid)
        yield values != 0 if label is None else values == label, window


def _colour(text: str) -> tuple[float, ...] | None:
    colour = tuple(map(float, text.split()))
    return colour if len(colour) == 3 and all(0 <= each <= 1 for each in colour) else None


def _role_among(tags: str) -> Role | None:
    return next((role for role in Role if f"{ROLE_TAG}:{role}" in tags.split("|")), None)


def _segments(image: Image, numbers: Sequence[str]) -> list[Structure]:
    if image.stated("Segmentation_(Master|Source)Representation:=Fractional"):
        raise InputError("its segments are fractional; save them from Slicer as a binary labelmap")
    header, keys = image.header, [f"Segment{number}_" for number in numbers]
    try:
        # Before Slicer 4.11 each segment had a layer of its own, and neither of these keys.
        layers = {key: int(header.get(key + "Layer", number)) for key, number in zip(keys, numbers, strict=True)}
        labels = {key: int(text) if (text := header.get(key + "LabelValue")) else None for key in keys}
        colours = {key: _colour(header.get(key + "Color", "")) for key in keys}
        are_labels = all(label is None or 0 < label < 2**31 for label in labels.values())
        if not (are_labels and set(layers.values()) <= set(range(min(image.components, MAX_STRUCTURES)))):
            raise ValueError
    except ValueError:
        raise InputError("the file is damaged: its header's segments do not fit its voxels") from None
    structures = {}
    for number, layer in zip(range(max(layers.values()) + 1), image.layers(), strict=False):
        require_finite(layer)
        own = [key for key in keys if layers[key] == number]
        for key, region in zip(own, _regions(layer, image.grid, [labels[key] for key in own]), strict=True):
            name = header.get(key + "Name") or header.get(key + "ID") or key[:-1]
            structures[key] = Structure(
                name, *region, colours[key], stated_role=_role_among(header.get(key + "Tags", ""))
            )
    return [structures[key] for key in keys]


def write_structures(name: FileName, structures: Sequence[Structure], grid: Grid) -> None:
    """A .seg.nrrd on `grid`, with as many layers as the overlaps need."""
    layers: list[Array] = []
    header = {"Segmentation_MasterRepresentation": "Binary labelmap"}
    for number, structure in enumerate(structures):
        mask = structure.mask_on(grid)
        free = next((n for n, layer in enumerate(layers) if not layer[mask].any()), len(layers))
        if free == len(layers):
            layers.append(np.zeros(grid.shape, np.min_scalar_type(len(structures))))
        layers[free][mask] = number + 1
        fields = {
            "ID": f"Segment_{number + 1}",
            "Name": structure.name,
            "Layer": free,
            "LabelValue": number + 1,
            "Color": " ".join(map(str, structure.colour or (0.5, 0.5, 0.5))),
            "Extent": " ".join(f"0 {size - 1}" for size in grid.size),
        }
        if structure.stated_role:
            fields["Tags"] = f"{ROLE_TAG}:{structure.stated_role}|"
        header |= {f"Segment{number}_{key}": str(value) for key, value in fields.items()}
    write_image(name, as_image(np.stack(layers, 3) if len(layers) > 1 else layers[0], grid), header)
