"""From a registration's evidence to a radius that holds the TRE at nine points in ten."""

import json
from pathlib import Path

import numpy as np
from scipy import ndimage

from doseconfidence.registration.evidence import Evidence
from doseconfidence.space import CertaintyMap, Grid, Volume

CONTAINMENT = 0.9
WEIGHTS_FILE = Path(__file__).with_name("radius_weights.json")
"""Of a quantile regression of the TRE's logarithm on the evidence. `make radius-weights` writes it."""
REAL_SCANS_MM = 2.7
"""What simulation cannot teach: real tissue changes between scans. TG-132 expects no better than 2 to 3 mm."""
_EDGE_DECORRELATIONS = (0.025, 0.11)
"""From a deformed copy with added noise, which gets none of that, to two CTs of one patient, which get all of it."""
_LARGEST_MM = 30.0
_STEPS_PER_MM = 16


def radius_from(evidence: Evidence, fixed: Grid, edge_decorrelation: float) -> CertaintyMap:
    weights = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
    logarithm = weights["constant"] + sum(weights[name] * each for name, each in evidence.features.items())
    radius_mm = np.exp(logarithm.clip(max=np.log(_LARGEST_MM)))
    radius_mm = np.hypot(radius_mm, REAL_SCANS_MM * np.interp(edge_decorrelation, _EDGE_DECORRELATIONS, (0, 1)))
    # Beyond what both scans show, the mapping is only continued.
    unseen_mm = ndimage.distance_transform_edt(~evidence.is_in_both, evidence.grid.spacing_mm[::-1])
    radius_mm = np.maximum(radius_mm, unseen_mm - evidence.grid.spacing_mm.max() / 2).clip(max=_LARGEST_MM)
    on_fixed = Volume(radius_mm, evidence.grid).resampled(fixed, outside=_LARGEST_MM).values
    on_fixed *= _STEPS_PER_MM  # finer steps would mean nothing, and would slow the writing of its file
    np.ceil(on_fixed, out=on_fixed)
    on_fixed /= _STEPS_PER_MM
    return CertaintyMap(Volume(on_fixed, fixed), CONTAINMENT)
