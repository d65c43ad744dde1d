"""The attributes and references that we put on nodes, beside `header_keys`. Scenes store them: see docs/panels.md."""

from pathlib import Path

from doseconfidence.header_keys import (
    CONTAINMENT_KEY,
    COVERAGE_CHECKSUM_KEY,
    COVERAGE_KEY,
    DELIVERY_KEY,
    FORMAT_KEY,
    QUANTITY_KEY,
)
from doseconfidence.scene import Node

FORMAT_ATTRIBUTE = "DoseConfidence.FormatVersion"
FORMAT_VERSION = "1"
LAYER_ATTRIBUTE = "DoseConfidence.Layer"
"""On each output volume and segmentation: what it shows, in words."""
SOURCE_FOLDER_ATTRIBUTE = "DoseConfidence.SourceFolder"
"""Where the coverage file of a loaded volume lay."""
OUTDATED_ATTRIBUTE = "DoseConfidence.Outdated"
"""On a run: "inputs" or "settings", whichever has changed since."""
COVERAGE_ROLE = "DoseConfidence.Coverage"
UNLABELLED_ATTRIBUTE = "DoseConfidence.Unlabelled"
"""On a plot series that stays out of the legend, which it does by having no name."""
FIXED_FRAME_ATTRIBUTE = "DoseConfidence.FixedFrame"
"""On a transform from a REG: the frame of reference that it was turned to lead from."""
COPIED_SHAPES_ATTRIBUTE = "DoseConfidence.CopiedShapes"
"""On a copy made for editing: the name and checksum of each segment that equalled its original, as JSON."""
ORIGINAL_ROLE = "DoseConfidence.Original"
"""On a copy made for editing: the structures that it copies."""
MOVING_PARENT_ROLE = "DoseConfidence.MovingParent"
"""On a registration's transform: what the moving scan was already under."""
GUIDED_ATTRIBUTE = "DoseConfidence.Guided"
"""On a registration's transform: `Guided`, as JSON."""
SLICER_RT_DOSE_ATTRIBUTE = "DicomRtImport.DoseVolume"
SLICER_RT_UNIT_ATTRIBUTE = "DicomRtImport.DoseUnitName"
# SlicerRT's DICOM export reads these two from a transform.
FIXED_ROLE = "spatialRegistrationFixed"
MOVING_ROLE = "spatialRegistrationMoving"

_KEYS = (FORMAT_KEY, COVERAGE_KEY, COVERAGE_CHECKSUM_KEY, CONTAINMENT_KEY, DELIVERY_KEY, QUANTITY_KEY)


def adopt_header(volume: Node) -> None:
    """Slicer's reader drops our header keys. As attributes, they outlive cloning the node and saving the scene."""
    path = Path((volume.GetStorageNode() and volume.GetStorageNode().GetFileName()) or "")
    is_settled = volume.GetAttribute(LAYER_ATTRIBUTE) or any(map(volume.GetAttribute, _KEYS))
    if is_settled or path.suffix.lower() not in (".nrrd", ".nhdr") or not path.is_file():
        return
    with path.open("rb") as file:
        while line := file.readline(1 << 16).strip():
            key, _, value = line.decode(errors="replace").partition(":=")
            if key in _KEYS:
                volume.SetAttribute(key, value)
    if volume.GetAttribute(COVERAGE_KEY):
        volume.SetAttribute(SOURCE_FOLDER_ATTRIBUTE, str(path.parent))
