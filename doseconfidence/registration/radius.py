"""From a registration's evidence to a radius that holds the TRE at nine points in ten."""

import json
from pathlib import Path

import numpy as np
from scipy import ndimage

from doseconfidence.registration.evidence import Evidence
from doseconfidence.settings.limits import MAX_RADIUS_MM
from doseconfidence.space import Array, CertaintyMap, Grid, Structure, Volume
from doseconfidence.space.certainty import ESTIMATED_CONTAINMENT

WEIGHTS_FILE = Path(__file__).with_name("radius_weights.json")
"""The radius is the root of the summed squares of these times their lengths. `make radius-weights` writes it."""
REAL_SCANS = ("one millimetre", "voxel size")
"""What simulation cannot teach: tissue changes between scans, and a landmark is no more exact than its voxel."""
CHANGE = "change of the displacement"
_THIN_OVERLAP_MM = 55
"""In a thinner one, a rib can be taken for the next. The fit saw no such pair, so all evidence counts in full."""
_UNSEEN_SLOPE = 0.5
_MOST_IN_AIR_MM = 30.0
_STEPS_PER_MM = 16


def lengths_mm_of(evidence: Evidence, fixed: Grid, moving: Grid) -> dict[str, Array]:
    sizes_mm = 1, np.cbrt(1000 * max(fixed.voxel_cc, moving.voxel_cc))
    own = {name: np.full(evidence.grid.shape, mm) for name, mm in zip(REAL_SCANS, sizes_mm, strict=True)}
    return own | evidence.lengths_mm


def radius_from(
    evidence: Evidence, fixed: Grid, moving: Grid, mismatches_mm: dict[Structure | None, float]
) -> CertaintyMap:
    """It is at least each measured mismatch inside its structure, or for None everywhere."""
    weights, voxels = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8")), evidence.change_mm.grid

    def at_voxels(of_blocks: Array) -> Array:
        return Volume(of_blocks, evidence.grid).resampled(voxels).values

    squares = sum((weights[name] * mm) ** 2 for name, mm in lengths_mm_of(evidence, fixed, moving).items())
    depths_mm = ndimage.distance_transform_edt(np.pad(evidence.is_in_both, 1), evidence.grid.spacing_mm[::-1])
    if 2 * depths_mm.max() - evidence.grid.spacing_mm[0] < _THIN_OVERLAP_MM:
        squares = squares + sum(mm**2 for mm in (*evidence.lengths_mm.values(), evidence.displacement_mm))
    radius_mm = np.hypot(at_voxels(np.sqrt(squares)), weights[CHANGE] * evidence.change_mm.values)
    if evidence.unrefined_mm is not None:  # the rest of the evidence is about the refined deformation
        radius_mm += at_voxels(evidence.unrefined_mm)
    # Beyond what both scans show, the mapping is only continued.
    unseen_mm = ndimage.distance_transform_edt(~evidence.is_in_both, evidence.grid.spacing_mm[::-1])
    most_mm = at_voxels(np.where(evidence.is_anatomy, MAX_RADIUS_MM - 1, _MOST_IN_AIR_MM))
    radius_mm = np.maximum(radius_mm, _UNSEEN_SLOPE * at_voxels(unseen_mm)).clip(max=most_mm)
    on_fixed = Volume(radius_mm, voxels).resampled(fixed, outside=_MOST_IN_AIR_MM).values
    for structure, mismatch_mm in mismatches_mm.items():
        np.maximum(on_fixed, mismatch_mm, out=on_fixed, where=structure.mask_on(fixed) if structure else True)
    on_fixed *= _STEPS_PER_MM  # finer steps would mean nothing, and would slow the writing of its file
    np.ceil(on_fixed, out=on_fixed)
    on_fixed /= _STEPS_PER_MM
    return CertaintyMap(Volume(on_fixed, fixed), ESTIMATED_CONTAINMENT)
