"""ITK transform files and displacement vector fields (DVFs)."""

import json
import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from doseconfidence.errors import InputError
from doseconfidence.io.files import FileName, reading, require_bytes
from doseconfidence.io.folder import REPORT_NAME, earlier_run
from doseconfidence.io.foreign_transforms import read_foreign
from doseconfidence.io.images import Image, as_image, grid_of, image_suffix, opened, require_size, write_image
from doseconfidence.io.itk_paths import for_reading, holding
from doseconfidence.io.metadata import transform_header, transform_metadata_in, versioned
from doseconfidence.io.raw_nrrd import replace_vectors
from doseconfidence.io.volumes import coverage_header, named_coverage
from doseconfidence.settings import Guided
from doseconfidence.space import Affine, Array, BSpline, Composite, DisplacementField, Grid, Inverse, Transform
from doseconfidence.space.partial_field import PartialDvf

_GRID_PARAMETERS = 18
_LINEAR_PARAMETERS = {
    **dict.fromkeys(("Translation", "Scale", "Versor"), 3),
    **dict.fromkeys(("Euler3D", "VersorRigid3D"), 6),
    **dict.fromkeys(("Similarity3D", "QuaternionRigid"), 7),
    **dict.fromkeys(("ScaleVersor3D", "CenteredEuler3D"), 9),
    **dict.fromkeys(("Affine", "MatrixOffset", "Rigid3D", "ComposeScaleSkewVersor3D"), 12),
    **dict.fromkeys(("ScaleSkewVersor3D", "CenteredAffine"), 15),
}
_TEXT_SUFFIXES = (".tfm", ".txt")
_ITK_SUFFIXES = (*_TEXT_SUFFIXES, ".h5", ".hdf5", ".mat")
_DIRECTION_KEY = "displacement field type"
_AS_TRANSFORM = {"intent_code": "1006", _DIRECTION_KEY: "resampling"}
"""With these, Slicer loads a NRRD file as a transform, not as a volume."""
_CLASS_NAME = re.compile(rb"(Inverse)?([A-Z]\w{1,40}?Transform(?:Base)?)(_(?:double|float)_\d_\d)")
_INVERTED = "it chains one of Slicer's inverted transforms; use it in Slicer, or convert it to a grid there"
_DAMAGED = "not a readable ITK transform: it is truncated, damaged or not finite"


def read_transform(given: FileName | sitk.Image | sitk.Transform) -> Transform:
    if isinstance(given, sitk.Transform):
        return _from_itk(given)
    if isinstance(given, sitk.Image):
        return _read_dvf(given)
    if Path(given).suffix == ".safetensors":
        from doseconfidence.io.deformation import read_deformation  # Slicer does not bundle safetensors

        return _with_reported_guidance(read_deformation(given), Path(given))
    if image_suffix(Path(given)):
        return _with_reported_guidance(_read_dvf(given), Path(given))
    with reading(given) as path:
        require_bytes(path.stat().st_size)
        if foreign := read_foreign(path):
            return foreign
        if path.suffix not in _ITK_SUFFIXES:
            raise InputError(f"expected a REG, a displacement field or an ITK transform ({', '.join(_ITK_SUFFIXES)})")
        try:
            return _read_listed(path)
        except InputError:
            raise
        except (RuntimeError, ValueError, OverflowError, struct.error):
            raise InputError(_DAMAGED) from None


def _read_dvf(given: FileName | sitk.Image) -> Transform:
    with opened(given) as image:
        _require_lps_offsets(image)
        stated = transform_metadata_in(image.header)
        dvf, known = DisplacementField(image.vectors(), image.grid, metadata=stated), named_coverage(image)
        if image.header.get(_DIRECTION_KEY, "resampling") != "resampling":  # as Slicer marks an inverted one
            return Inverse(dvf)
        return dvf if known is None else PartialDvf(dvf, (known == 0).astype(np.float32)[..., None], metadata=stated)


def _with_reported_guidance(transform: Transform, path: Path) -> Transform:
    """In format version 1, only the report beside a transform says what guided it."""
    job, files = earlier_run((path := path.resolve()).parent)
    if transform.metadata.fixed.checksum or job != "register" or path not in files:
        return transform
    try:
        ours = json.loads(path.with_name(REPORT_NAME).read_text(encoding="utf-8"))["settings"]
        guided = Guided(guided_by=ours["guided_by"], guided_by_landmarks=ours["guided_by_landmarks"])
    except (KeyError, TypeError):
        raise InputError(f"the {REPORT_NAME} beside the transform is damaged, so what guided it is unknown") from None
    return replace(transform, metadata=replace(transform.metadata, guided=guided))


def _require_lps_offsets(image: Image) -> None:
    """ITK hands over any vectors as they are stored, whatever the header says of them."""
    if image.header.get("intent_name") == "NREG_TRANS":
        raise InputError("it is NiftyReg's, whose vectors are not LPS displacements; convert it to an ITK field")
    frame = image.stated("measurement frame:(.*)")
    is_turned = frame and list(map(float, re.findall(r"-?\.?\d[\d.e+-]*", frame[1]))) != np.eye(3).ravel().tolist()
    if image.components == 3 and (is_turned or image.stated("space: *(right|left.anterior|RAS|LAS)")):
        raise InputError("its space or measurement frame is not LPS, so its vectors may not be; save it in LPS")
    is_marked = {"intent_code", _DIRECTION_KEY} & image.header.keys()
    if image.components == 3 and frame and image.stated("# Complete NRRD file format") and not is_marked:
        raise InputError(
            "Slicer saved it as a vector volume, and one that it converts from a transform points the other way; "
            "save the transform node itself"
        )


def _read_listed(path: Path) -> Transform:
    content = path.read_bytes()
    names = [
        _CLASS_NAME.search(content, max(found.start() - 50, 0), found.end())
        for found in re.finditer(rb"Transform(?:Base)?_(?:double|float)_\d_\d", content)
    ]
    listed = list(filter(None, names))
    _check_listing(path, content, [each[2] for each in listed])
    if (is_inverted := any(each[1] for each in listed)) and listed[1:]:
        raise InputError(_INVERTED)
    # SimpleITK knows neither Slicer's nor ANTs' name for a class. A binary file must keep its length.
    renamed = content
    for each in listed:
        if (known := each[2].replace(b"MatrixOffsetTransformBase", b"AffineTransform") + each[3]) != each[0]:
            renamed = renamed.replace(
                each[0], known if path.suffix in _TEXT_SUFFIXES else known.ljust(len(each[0]), b"\0")
            )
    with for_reading(path) if renamed is content else holding(renamed, path.suffix) as readable:
        transform = sitk.ReadTransform(readable)
    return Inverse(_from_itk(transform)) if is_inverted else _from_itk(transform)


def _lines_of(content: bytes, key: bytes) -> list[bytes]:
    return re.findall(rb"\n[ \t]*%b *:(.*)" % key, content)


def _check_listing(path: Path, content: bytes, kinds: list[bytes]) -> None:
    """Refuse what SimpleITK would read in part: it drops all but the first of a list, and defaults what is missing."""
    parts = sum(kind != b"CompositeTransform" for kind in kinds)
    if 1 < parts == len(kinds):
        raise InputError("it lists several transforms without a composite; save it again from Slicer as .h5")
    if not parts:
        raise InputError(_DAMAGED)
    if path.suffix == ".mat":
        _check_matlab(content, parts)
    elif path.suffix in _TEXT_SUFFIXES:
        _check_text(content, parts, kinds)


def _check_matlab(content: bytes, parts: int) -> None:
    """Each part is two vectors in MATLAB's version 4, which ITK fills up with whatever is in memory."""
    end = vectors = 0
    while end < len(content):
        precision, rows, columns, _, name_bytes = struct.unpack_from("<5I", content, end)
        end, vectors = end + 20 + name_bytes + rows * columns * (4 if precision // 10 % 10 else 8), vectors + 1
    if end != len(content) or vectors < 2 * parts:
        raise InputError(_DAMAGED)


def _check_text(content: bytes, parts: int, kinds: list[bytes]) -> None:
    moving, fixed = (_lines_of(content, key) for key in (b"Parameters", b"FixedParameters"))
    if min(len(moving), len(fixed)) < parts:
        raise InputError("the file is truncated: a transform lacks its Parameters or FixedParameters")
    if any(line.translate(None, b"0123456789.eE+- \t\r") for line in moving + fixed):
        raise InputError("its parameters are not all finite numbers with a decimal point")
    # ITK takes the numbers that it needs, so with one too many the rest would be out of place.
    for kind, *lines in zip(kinds[::-1], moving[::-1], fixed[::-1], strict=False):
        count, fixed_count = (len(each.split()) for each in lines)
        needed = _LINEAR_PARAMETERS.get(kind.decode().partition("Transform")[0])
        if needed and (count != needed or fixed_count > 3 + (b"Euler" in kind)):
            raise InputError(f"its {kind.decode()} has a number too many or too few; it takes {needed} Parameters")
    for stated in map(bytes.split, fixed):
        if len(stated) == _GRID_PARAMETERS:  # ITK makes room for the grid before it counts the parameters
            require_size(grid := Grid.of(tuple(int(float(size)) for size in stated[:3])))
            if 6 * grid.voxel_count > len(content):
                raise InputError(_DAMAGED)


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


def write_dvf(name: FileName, dvf: DisplacementField, known: Array | None = None) -> None:
    """In double precision, which is all that ITK's `DisplacementFieldTransform` accepts. `known` is its coverage."""
    coverage = None if known is None or known.all() else known.astype(np.float32)
    header = versioned(transform_header(dvf.metadata) | coverage_header(Path(name), coverage, dvf.grid))
    is_streamed = image_suffix(Path(name)) == ".nrrd"
    vectors_mm = dvf.displacement_mm[:1, :1, :1] if is_streamed else dvf.displacement_mm
    header |= _AS_TRANSFORM if is_streamed else {}
    write_image(name, as_image(vectors_mm.astype(np.float64), dvf.grid), header, compress=False)
    if is_streamed:
        replace_vectors(Path(name), dvf.displacement_mm)
