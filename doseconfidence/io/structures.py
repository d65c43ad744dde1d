"""Slicer's .seg.nrrd, label maps, and folders of masks."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from doseconfidence.dvh import matching
from doseconfidence.errors import InputError
from doseconfidence.io.images import FileName, ImageFile, as_image, image_suffix, reading, write_image
from doseconfidence.space import Array, Grid, Structure, Volume

_MAX_LABELS = 1000


def mask_files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*") if image_suffix(file) and not file.name.startswith("."))


def read_structures(name: FileName) -> list[Structure]:
    with reading(name) as path:
        if path.suffix.lower() in (".vtm", ".vtp"):
            raise InputError("Slicer's surface and contour files are read only in Slicer; export RTSTRUCT or .seg.nrrd")
        if not path.is_dir():
            return _structures_in(path)
        if not (files := mask_files_in(path)):
            raise InputError("the folder holds neither DICOM nor mask files (NRRD, NIfTI or MHA)")
    masks = []
    for file in files:
        with reading(file):
            masks.append(only_one(_structures_in(file), _name_of(file)))
    return masks


def only_one(found: Sequence[Structure], name: str) -> Structure:
    """The only structure, or the one of that name among several; under that name."""
    chosen = found if len(found) == 1 else matching(name, found)
    if len(chosen) != 1:
        raise InputError(f"expected one mask for {name}, found {len(found)} labels or segments")
    return replace(chosen[0], name=name)


def _name_of(path: Path) -> str:
    return path.name[: -len(image_suffix(path) or "")]


def _structures_in(path: Path) -> list[Structure]:
    image = ImageFile.open(path)
    voxels = image.voxels()
    if "Segment0_ID" in image.header or "Segment0_Name" in image.header:
        try:
            return _segments(voxels.reshape(*image.grid.shape, -1), image.grid, image.header)
        except (ValueError, IndexError):
            raise InputError("the file is damaged: its header's segments do not fit its voxels") from None
    labels = np.unique(voxels[Volume(voxels, image.grid).values != 0])
    if len(labels) <= 1 and not (labels < 0).any():
        return [Structure(_name_of(path), voxels != 0, image.grid)]
    if len(labels) > _MAX_LABELS or labels[0] < 0 or (labels % 1).any():
        raise InputError("not a mask or a label map: it has negative, fractional or very many different values")
    return [Structure(f"Label_{int(label)}", voxels == label, image.grid) for label in labels]


def _segments(layers: Array, grid: Grid, header: dict[str, str]) -> list[Structure]:
    layers = np.ascontiguousarray(np.moveaxis(layers, 3, 0))
    structures: list[Structure] = []
    for number in itertools.count():
        key = f"Segment{number}_"
        name = header.get(key + "Name") or header.get(key + "ID")
        if name is None:
            break
        # Before Slicer 4.11 each segment had a layer of its own, and neither of these keys.
        layer, label = layers[int(header.get(key + "Layer", number))], header.get(key + "LabelValue")
        colour = tuple(map(float, header.get(key + "Color", "").split())) or None
        structures.append(Structure(name, layer == int(label) if label else layer != 0, grid, colour))
    return structures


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
        header |= {f"Segment{number}_{key}": str(value) for key, value in fields.items()}
    write_image(name, as_image(np.stack(layers, 3) if len(layers) > 1 else layers[0], grid), header)
