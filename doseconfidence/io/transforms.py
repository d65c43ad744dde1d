"""ITK transform files and displacement fields."""

import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from doseconfidence.errors import InputError
from doseconfidence.header_keys import FRAME_KEY, MOVING_FRAME_KEY
from doseconfidence.io.images import (
    FileName,
    ImageFile,
    grid_of,
    image_suffix,
    on_grid,
    reading,
    write_image,
)
from doseconfidence.io.volumes import coverage_header, named_coverage
from doseconfidence.space import Affine, Array, BSpline, Composite, DisplacementField, Transform
from doseconfidence.space.partial_field import PartialField

_SLAB = 16
_ITK_SUFFIXES = (".tfm", ".txt", ".h5", ".hdf5", ".mat")


def read_transform(name: FileName) -> Transform:
    if Path(name).suffix == ".safetensors":
        from doseconfidence.io.deformation import read_deformation  # Slicer does not bundle safetensors

        return read_deformation(name)
    with reading(name) as path:
        if image_suffix(path):
            image = ImageFile.open(path)
            field = DisplacementField(image.voxels(), image.grid, image.header.get(MOVING_FRAME_KEY, ""))
            known = named_coverage(image)
            return field if known is None else PartialField(field, (known == 0).astype(np.float32)[..., None])
        if path.suffix.lower() not in _ITK_SUFFIXES:
            raise InputError(f"expected a REG, a displacement field or an ITK transform ({', '.join(_ITK_SUFFIXES)})")
        _check_listing(path)
        try:
            return _from_itk(sitk.ReadTransform(str(path)))
        except RuntimeError:
            raise InputError("not a readable ITK transform: it is truncated, damaged or not finite") from None


def _check_listing(path: Path) -> None:
    """Refuse what SimpleITK would read in part: it drops all but the first of a list, and defaults what is missing."""
    content = path.read_bytes()
    kinds = re.findall(rb"([A-Za-z0-9]{1,40})Transform_(?:double|float)_\d_\d", content)
    if any(kind.startswith(b"Inverse") for kind in kinds):
        raise InputError(
            "it holds one of Slicer's inverted transforms; use it in Slicer, or convert it to a grid there"
        )
    if len(kinds) > 1 and b"Composite" not in kinds:
        raise InputError("it lists several transforms without a composite; save it again from Slicer as .h5")
    if path.suffix.lower() in (".tfm", ".txt"):
        parts = len(kinds) - kinds.count(b"Composite")
        if content.count(b"FixedParameters:") < parts:
            raise InputError("the file is truncated: a transform lacks its FixedParameters")


def _from_itk(transform: sitk.Transform) -> Transform:
    if transform.GetDimension() != 3:
        raise InputError(f"expected a 3D transform, found {transform.GetDimension()}D")
    if transform.IsLinear():
        origin, *axes = (np.array(transform.TransformPoint(point)) for point in np.eye(4, 3, -1).tolist())
        return Affine(np.vstack([np.column_stack([*(np.array(axes) - origin), origin]), [0, 0, 0, 1]]))
    transform = transform.Downcast()
    if isinstance(transform, sitk.CompositeTransform):
        last_first = reversed(range(transform.GetNumberOfTransforms()))
        return Composite(tuple(_from_itk(transform.GetNthTransform(n)) for n in last_first))
    if isinstance(transform, sitk.DisplacementFieldTransform):
        field = transform.GetDisplacementField()
        return DisplacementField(sitk.GetArrayFromImage(field), grid_of(field))
    if isinstance(transform, sitk.BSplineTransform) and transform.GetOrder() == 3:
        images = transform.GetCoefficientImages()
        return BSpline(np.stack([sitk.GetArrayFromImage(image) for image in images], 3), grid_of(images[0]))
    raise InputError("only linear, cubic B-spline, displacement-field and composite transforms can be read")


def write_field(name: FileName, field: DisplacementField, known: Array | None = None) -> None:
    """In double precision, which is all that ITK's `DisplacementFieldTransform` accepts. `known` is its coverage."""
    image = on_grid(sitk.Image(field.grid.size.tolist(), sitk.sitkVectorFloat64, 3), field.grid)
    for k in range(0, len(field.displacement_mm), _SLAB):  # a whole second copy would cost a gigabyte
        slab_mm = field.displacement_mm[k : k + _SLAB].astype(float)
        image[:, :, k : k + len(slab_mm)] = sitk.GetImageFromArray(slab_mm, isVector=True)
    frames = {FRAME_KEY: field.grid.frame, MOVING_FRAME_KEY: field.moving_frame}
    coverage = None if known is None or known.all() else known.astype(np.float32)
    header = {key: frame for key, frame in frames.items() if frame} | coverage_header(Path(name), coverage, field.grid)
    write_image(name, image, header, compress=False)
