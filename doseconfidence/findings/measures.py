"""What is measured of a registration."""

from enum import StrEnum


class Measure(StrEnum):
    """Those of TG-132, as checks.csv names them."""

    FOLDING = "Folded voxels"
    DSC = "Dice"
    MDA = "Mean surface distance (mm)"
    TRE = "Mean landmark error (mm)"
    CONSISTENCY = "Mean inverse consistency (mm)"
    KNOWN_P95 = "Error at the 95th percentile (mm)"
    KNOWN_MAX = "Greatest error (mm)"
    AXIS_ERROR = "Greatest error along an axis (voxels)"
    """These three are against a known transform."""


def with_abbreviation(label: str) -> str:
    """TG-132's own term first, as in "TRE: mean landmark error (mm)"."""
    measure = Measure(label)
    return f"{measure.name}: {label[0].lower()}{label[1:]}" if measure in (Measure.MDA, Measure.TRE) else label
