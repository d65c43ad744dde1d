"""For a plan that beams do not fit: its own falloff, carried along with the target's surface."""

import numpy as np
from scipy import ndimage

from doseconfidence.impact.replanning.objectives import Layout
from doseconfidence.impact.replanning.plan import DoseVoxels
from doseconfidence.space import Array

_BIN_MM = 2.0


def falloff_change_gy(dose_voxels: DoseVoxels, before: Layout, after: Layout) -> Array:
    """Each dose level's volume is its target with all hotter ones. A voxel takes the largest dose that any leads to."""
    expected_gy = np.zeros((2, len(dose_voxels.gy)), np.float32)
    for pair in zip(np.cumsum(before.targets, 0), np.cumsum(after.targets, 0), before.targets, strict=True):
        *volumes, own = pair
        if not own.any():
            continue
        masks = [dose_voxels.as_volume(each >= volumes[0].max() / 2) for each in volumes]
        away_mm = [
            dose_voxels.of_volume(ndimage.distance_transform_edt(~each, dose_voxels.lattice.spacing_mm[::-1]))
            for each in masks
        ]
        bins = np.ceil(away_mm[0] / _BIN_MM).astype(int)
        counts = np.bincount(bins)
        knots_mm, profile_gy = (
            np.bincount(bins, each)[counts > 0] / counts[counts > 0] for each in (away_mm[0], dose_voxels.gy)
        )
        profile_gy[0] = np.median(dose_voxels.gy[own > 0])
        found_gy = [np.interp(each, knots_mm, np.minimum.accumulate(profile_gy)) for each in away_mm]
        expected_gy = np.maximum(expected_gy, found_gy, dtype=np.float32)
    # Where the plan is colder or hotter than usual, a voxel keeps that proportion of the way to its new level.
    (old_gy, new_gy), top_gy = expected_gy, expected_gy.max()
    rise = (new_gy - old_gy) * ((top_gy - dose_voxels.gy) / np.maximum(top_gy - old_gy, 1e-3)).clip(0, 3)
    return np.where(new_gy > old_gy, rise, (new_gy / np.maximum(old_gy, 1e-3) - 1) * dose_voxels.gy * (old_gy > 0))
