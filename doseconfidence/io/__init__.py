"""Files to and from the core types."""

from doseconfidence.io.constraints import read_constraints, write_constraints
from doseconfidence.io.structures import read_mask, read_structures, write_structures
from doseconfidence.io.transforms import read_transform, write_field
from doseconfidence.io.volumes import read_certainty, read_dose, read_reference, read_volume, write_dose, write_volume

__all__ = [
    "read_certainty",
    "read_constraints",
    "read_dose",
    "read_mask",
    "read_reference",
    "read_structures",
    "read_transform",
    "read_volume",
    "write_constraints",
    "write_dose",
    "write_field",
    "write_structures",
    "write_volume",
]
