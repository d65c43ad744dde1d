"""Reading spatial and deformable registrations. The object's own frame of reference is the "registered" one."""

from dataclasses import replace

import numpy as np
from pydicom import Dataset
from scipy import ndimage

from doseconfidence.errors import InputError
from doseconfidence.findings import Code, Finding
from doseconfidence.io.dicom.datasets import frame_of, items, numbers, our_header, required
from doseconfidence.io.dicom.stacks import axes_of
from doseconfidence.io.images import require_size
from doseconfidence.io.metadata import transform_metadata_in
from doseconfidence.space import Affine, Array, Composite, DisplacementField, Grid, Inverse, Transform
from doseconfidence.space.partial_field import PartialDvf


def _product(matrices: list[Dataset]) -> Array:
    """The first is applied first."""
    product = np.eye(4)
    for each in matrices:
        product = numbers(each, "FrameOfReferenceTransformationMatrix", 16).reshape(4, 4) @ product
    if not np.allclose(product[3], (0, 0, 0, 1)):
        raise InputError("its matrix is not affine: the last row must be 0 0 0 1")
    return product


def _inverse(transform: Transform) -> Transform:
    return Affine(np.linalg.inv(transform.matrix)) if isinstance(transform, Affine) else Inverse(transform)


def _rigid_into_source(item: Dataset) -> Transform:
    """A spatial registration stores the way back, from the source to the registered frame."""
    return _inverse(Affine(_product(list(required(required(item, "MatrixRegistrationSequence")[0], "MatrixSequence")))))


def _deformed_into_source(item: Dataset, frame: str, byte_order: str) -> Transform:
    """source = post(pre(x) + offset(x)), with x in the registered frame (PS3.3 C.20.3.1.1)."""
    pre, post = (_product(items(item, f"{when}DeformationMatrixRegistrationSequence")) for when in ("Pre", "Post"))
    if not items(item, "DeformableRegistrationGridSequence"):
        return Affine(post @ pre)
    stored = item.DeformableRegistrationGridSequence[0]
    shape, spacing_mm = tuple(numbers(stored, "GridDimensions", 3)[::-1]), numbers(stored, "GridResolution", 3)
    placed = Grid.of(shape, spacing_mm, numbers(stored, "ImagePositionPatient", 3), axes_of(stored))
    grid = Grid(placed.shape, placed.index_to_lps, frame)
    require_size(grid)
    offsets_mm = np.frombuffer(required(stored, "VectorGridData"), byte_order + "f4")
    if len(offsets_mm) != 3 * grid.voxel_count:
        raise InputError("its VectorGridData does not fit its GridDimensions")
    offsets_mm = offsets_mm.reshape(*grid.shape, 3)
    undefined = np.isnan(offsets_mm).any(3)
    if undefined.any():
        offsets_mm = offsets_mm[tuple(ndimage.distance_transform_edt(undefined, None, False, True))]
    field = DisplacementField(Affine(post @ pre).as_field(grid).displacement_mm + offsets_mm @ post[:3, :3].T, grid)
    return PartialDvf(field, undefined[..., None].astype(np.float32)) if undefined.any() else field


def _is_identity(transform: Transform) -> bool:
    return isinstance(transform, Affine) and np.allclose(transform.matrix, np.eye(4), atol=1e-9)


def read_reg(dataset: Dataset, fixed_frame: str, moving_frame: str, findings: list[Finding]) -> Transform:
    """From `fixed_frame` to `moving_frame`, whichever way round it is stored. Either may be unknown, and so empty."""
    registered = frame_of(dataset)
    if "DeformableRegistrationSequence" in dataset:
        byte_order = "<" if dataset.is_little_endian else ">"
        stored = [
            (frame_of(item, "SourceFrameOfReferenceUID"), _deformed_into_source(item, registered, byte_order))
            for item in dataset.DeformableRegistrationSequence
        ]
    else:
        stored = [(frame_of(item), _rigid_into_source(item)) for item in required(dataset, "RegistrationSequence")]
    sources = [(frame, each) for frame, each in stored if frame != registered or not _is_identity(each)] or stored[:1]
    # Each way through the object: the frames that it leads from and to, and its steps.
    ways = [(registered, frame, [each]) for frame, each in sources]
    ways += [(frame, registered, [_inverse(each)]) for frame, each in sources if frame != registered]
    ways += [
        (start, end, [_inverse(first), second])
        for start, first in sources
        for end, second in sources
        if len({start, end, registered}) == 3 and fixed_frame and moving_frame
    ]
    fitting = [way for way in ways if fixed_frame in ("", way[0]) and moving_frame in ("", way[1])]
    if not fitting:
        raise InputError("this registration does not link the frames of reference of the reference and the dose")
    if not (fixed_frame or moving_frame) or fitting[0][0] == fitting[0][1]:
        fitting = [way for way in fitting if way[0] == registered]
        findings.append(Code.DIRECTION_ASSUMED())
    if len(fitting) > 1:
        raise InputError(f"it holds {len(fitting)} registrations that could be meant; export the one that is needed")
    start, end, steps = fitting[0]
    ours = transform_metadata_in(our_header(dataset))
    ours = ours if start == registered else ours.inverted
    stated = replace(ours, fixed=replace(ours.fixed, frame=start), moving=replace(ours.moving, frame=end))
    found = steps[0] if len(steps) == 1 else Composite(tuple(steps))
    if isinstance(found, Inverse):
        return Inverse(replace(found.forward, metadata=stated.inverted))
    return replace(found, metadata=stated)
