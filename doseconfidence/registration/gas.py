"""Pockets of gas that only one of two CTs shows. Matching them would drag their surroundings along."""

import numpy as np
from scipy import ndimage

from doseconfidence.registration.scan import Scan
from doseconfidence.space import Array, Grid, Transform, Volume

_GAS_HU = -400
_LARGEST_POCKET_CC = 300.0
_LEAST_MATCHED_PROPORTION = 0.5
_REACH_VOXELS = 2


def _unmatched(is_gas: Array, is_gas_in_other: Array, voxel_cc: float) -> Array:
    pockets, count = ndimage.label(is_gas)
    is_near = ndimage.maximum_filter(is_gas_in_other, 2 * _REACH_VOXELS + 1)
    sizes, matched = (np.bincount(each, minlength=count + 1) for each in (pockets.ravel(), pockets[is_near]))
    is_unmatched = (matched < _LEAST_MATCHED_PROPORTION * sizes) & (sizes * voxel_cc < _LARGEST_POCKET_CC)
    return is_unmatched[pockets] & is_gas


def transient_gas(fixed: Scan, moving: Scan, transform: Transform, grid: Grid) -> Volume | None:
    """With its rim, on the fixed scan's `grid`. `transform` is a rough one."""
    own, other = (each.hounsfield(float(grid.spacing_mm[0])) for each in (fixed, moving))
    if own is None or other is None:
        return None
    first, second = own.at(points_mm := grid.points_mm()), other.at(transform.map_points(points_mm))
    is_seen = np.isfinite(first + second)
    gas = [((each < _GAS_HU) & is_seen).reshape(grid.shape) for each in (first, second)]
    unmatched = _unmatched(gas[0], gas[1], grid.voxel_cc) | _unmatched(gas[1], gas[0], grid.voxel_cc)
    return Volume(ndimage.maximum_filter(unmatched, 3), grid) if unmatched.any() else None
