"""The attributes and references that we put on nodes. They are saved with scenes: see docs/files.md."""

FORMAT_ATTRIBUTE = "DoseConfidence.FormatVersion"
FORMAT_VERSION = "1"
LAYER_ATTRIBUTE = "DoseConfidence.Layer"
"""On each output volume: what it shows, in words."""
SLICER_RT_DOSE_ATTRIBUTE = "DicomRtImport.DoseVolume"
COVERAGE_ROLE = "DoseConfidence.Coverage"
PARTLY_UNKNOWN_ATTRIBUTE = "DoseConfidence.PartlyUnknown"
"""Outlives the reference above, which Slicer drops silently when the coverage node is deleted."""
CONTAINMENT_ATTRIBUTE = "DoseConfidence.Containment"
# SlicerRT's DICOM export reads these two from a transform.
FIXED_ROLE = "spatialRegistrationFixed"
MOVING_ROLE = "spatialRegistrationMoving"
