"""Files to and from the core types."""

from doseconfidence.io.constraints import read_constraints, write_constraints
from doseconfidence.io.inputs import Inputs
from doseconfidence.io.landmarks import read_landmarks
from doseconfidence.io.provenance import Source
from doseconfidence.io.readers import read_dose, read_mask, read_reference, read_structures, read_transform, read_volume
from doseconfidence.io.structures import write_structures
from doseconfidence.io.transforms import write_dvf
from doseconfidence.io.volumes import as_sitk, read_certainty, write_certainty, write_dose, write_volume

__all__ = [
    "Inputs",
    "Source",
    "as_sitk",
    "read_certainty",
    "read_constraints",
    "read_dose",
    "read_landmarks",
    "read_mask",
    "read_reference",
    "read_structures",
    "read_transform",
    "read_volume",
    "write_certainty",
    "write_constraints",
    "write_dose",
    "write_dvf",
    "write_structures",
    "write_volume",
]
