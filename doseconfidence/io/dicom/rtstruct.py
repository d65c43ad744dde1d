"""Reading RTSTRUCT."""

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag

from doseconfidence.errors import InputError, concerning
from doseconfidence.findings import Code, Finding
from doseconfidence.io.dicom.datasets import frame_of, items, numbers, required, word
from doseconfidence.io.structures import require_few_structures
from doseconfidence.space import Array, Role, Structure
from doseconfidence.space.contours import Contours
from doseconfidence.space.stacking import Drawing, require_few_vertices, stacked

CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_POINT_TYPES = ("MARKER", "ISOCENTER")
_ROLES = {"PTV": Role.PTV, "CTV": Role.TARGET, "GTV": Role.TARGET, "ORGAN": Role.OAR, "OAR": Role.OAR}
_ELSEWHERE = "it lies in another frame of reference"
_CONTOUR_DATA = Tag("ContourData")


def _polygon_mm(contour: Dataset) -> Array:
    stored = getattr(contour.get_item(_CONTOUR_DATA), "value", None)
    # Left to pydicom, each coordinate becomes an object, which takes longer than all the DVHs.
    if isinstance(stored, bytes):
        values = np.array(stored.strip(b"\0 ").split(b"\\"), np.float64)
    else:
        values = numbers(contour, "ContourData")
    if len(values) % 3 or len(values) != 3 * int(contour.get("NumberOfContourPoints") or len(values) // 3):
        raise InputError("a contour does not have the number of points that it states")
    is_offset = contour.get("ContourSlabThickness") and contour.get("ContourOffsetVector")  # PS3.3 2020a C.8.8.6.2
    offset_mm = numbers(contour, "ContourOffsetVector", 3) if is_offset else 0
    return values.reshape(-1, 3) + offset_mm


def _colour(drawn: list[Dataset]) -> tuple[float, ...] | None:
    values = np.ravel(drawn[0].get("ROIDisplayColor") or () if drawn else ())
    return tuple((values.astype(float) / 255).tolist()) if len(values) == 3 else None


def roles_in(dataset: Dataset) -> dict[int, Role]:
    """By ROI number. Some programs call every ROI an organ, so a set that has no target states nothing."""
    observed = (each for each in items(dataset, "RTROIObservationsSequence") if word(each, "ReferencedROINumber"))
    kinds = {int(each.ReferencedROINumber): word(each, "RTROIInterpretedType") for each in observed}
    roles = {number: _ROLES[kind] for number, kind in kinds.items() if kind in _ROLES}
    return roles if set(roles.values()) - {Role.OAR} else {}


def read_rtstruct(dataset: Dataset, wanted_frame: str, findings: list[Finding]) -> list[Structure]:
    """If some ROIs lie in `wanted_frame`, the others get a fault."""
    rois = required(dataset, "StructureSetROISequence")
    require_few_structures(len(rois))
    if len({int(roi.ROINumber) for roi in rois}) < len(rois):
        raise InputError("several of its ROIs have one number, so their contours cannot be told apart")
    drawn: dict[int, list[Dataset]] = {}
    for each in required(dataset, "ROIContourSequence"):
        drawn.setdefault(int(each.ReferencedROINumber), []).append(each)
    observed = items(dataset, "RTROIObservationsSequence")
    markers = {
        each.get("ReferencedROINumber") for each in observed if word(each, "RTROIInterpretedType") in _POINT_TYPES
    }
    drawings, left_out, vertices, roles = [], [], 0, roles_in(dataset)
    for roi in rois:
        number = int(roi.ROINumber)
        name, own = word(roi, "ROIName") or f"ROI {number}", drawn.get(number, [])
        contours = [contour for each in own for contour in items(each, "ContourSequence")]
        closed = [each for each in contours if word(each, "ContourGeometricType") in CLOSED]
        if not closed and (contours or number in markers):
            left_out.append(name)
            continue
        if any(word(each, "ContourGeometricType").startswith("OPEN") for each in contours):
            findings.append(Code.OPEN_CONTOURS(structure=name))
        vertices += sum(int(each.get("NumberOfContourPoints") or 0) for each in closed)
        require_few_vertices(vertices)
        with concerning(name):
            polygons_mm = [_polygon_mm(each) for each in closed if each.get("NumberOfContourPoints") != 0]
        slice_mm = float(closed[0].get("ContourSlabThickness") or 0) if closed else 0
        frame = frame_of(roi, "ReferencedFrameOfReferenceUID")
        drawings.append(
            Drawing(name, polygons_mm, _colour(own), frame, slice_mm if slice_mm > 0 else None, roles.get(number))
        )
    if not drawings:
        raise InputError("it holds only points and open lines, which enclose no volume")
    if left_out:
        findings.append(Code.POINTS_LEFT_OUT(structures=", ".join(left_out)))
    structures = stacked(drawings)
    if wanted_frame and any(each.grid.frame == wanted_frame for each in structures):
        structures = [
            each if each.grid.frame in ("", wanted_frame) else Structure.empty(each.name, each.colour, _ELSEWHERE)
            for each in structures
        ]
    findings += [Code.STRUCTURE_UNREADABLE(structure=each.name, fault=each.fault) for each in structures if each.fault]
    if parted := [each.name for each in structures if isinstance(each.mask, Contours) and not each.mask.joined.all()]:
        findings.append(Code.EMPTY_SLICES(structures=", ".join(parted)))
    return structures
