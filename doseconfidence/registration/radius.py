"""From a registration's evidence to a radius that holds the true partner of nine points in ten."""

from pathlib import Path

import numpy as np

from doseconfidence.registration.evidence import Evidence
from doseconfidence.space import CertaintyMap, Grid, Volume

CONTAINMENT = 0.9
WEIGHTS_FILE = Path(__file__).with_name("radius_weights.npy")
"""A constant, then a weight for each sign: a quantile regression of the error's logarithm. See tools/fit_radius.py."""
_LARGEST_MM = 30.0
_STEPS_PER_MM = 16


def radius_from(evidence: Evidence, fixed: Grid) -> CertaintyMap:
    weights = np.load(WEIGHTS_FILE)
    radius_mm = np.exp((weights[0] + evidence.signs @ weights[1:]).clip(max=np.log(_LARGEST_MM)))
    on_fixed = Volume(radius_mm, evidence.grid).resampled(fixed, outside=_LARGEST_MM).values
    on_fixed *= _STEPS_PER_MM  # finer steps would mean nothing, and would slow the writing of its file
    np.ceil(on_fixed, out=on_fixed)
    on_fixed /= _STEPS_PER_MM
    return CertaintyMap(Volume(on_fixed, fixed), CONTAINMENT)
