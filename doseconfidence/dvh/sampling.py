"""Where a structure's dose is read."""

from collections.abc import Callable

import numpy as np

from doseconfidence.compute import in_blocks
from doseconfidence.space import Array, Grid, Structure

DoseAt = Callable[[Array], tuple[Array, Array]]
"""From (n, 3) points to their dose and its coverage."""

_SEARCH_STARTS = (256, 128, 64, 32, 16, 16, 8, 8, 4, 4, 4, 4)
_TRIALS = 48
_SHRINKAGE = 0.65


def sample_points(structure: Structure, dose_grid: Grid) -> tuple[Array, float]:
    """Where to sample, and the cc that a sample stands for. A mask is subdivided where it is coarser than the dose."""
    dose_voxels_per_step = np.linalg.norm((dose_grid.lps_to_index @ structure.grid.index_to_lps)[:3, :3], axis=0)
    points_mm = structure.subdivided(np.ceil(dose_voxels_per_step - 0.01).clip(min=1).astype(int)).points_mm()
    return points_mm, structure.volume_cc / max(len(points_mm), 1)


def read_at(points_mm: Array, dose_at: DoseAt) -> tuple[Array, Array]:
    gy, coverage = np.empty((2, len(points_mm)), np.float32)

    def read(start: int, stop: int) -> None:
        gy[start:stop], coverage[start:stop] = dose_at(points_mm[start:stop])

    in_blocks(read, len(points_mm))
    return gy, coverage


def move_to_extremes(structure: Structure, points_mm: Array, gy: Array, coverage: Array, dose_at: DoseAt) -> None:
    """Move the hottest and the coldest sample, in place, to the hottest and coldest points that a search finds.

    Samples fall short of a contour's surface and of a narrow peak, which is where a maximum lies.
    """
    known = np.flatnonzero(coverage == 1)
    if len(known) < _SEARCH_STARTS[0]:
        return
    generator, spacing_mm = np.random.default_rng(0), np.cbrt(1000 * structure.volume_cc / len(points_mm))
    for sign in (1, -1):
        starts = known[np.argpartition(-sign * gy[known], _SEARCH_STARTS[0] - 1)[: _SEARCH_STARTS[0]]]
        found_mm, scores = points_mm[starts], sign * gy[starts]
        replaced = starts[scores.argmax()]
        for turn, count in enumerate(_SEARCH_STARTS):
            steps_mm = generator.normal(0, spacing_mm * _SHRINKAGE**turn, (_TRIALS, 3))
            trials_mm = (found_mm[:count, None] + steps_mm).reshape(-1, 3)
            trial_gy, trial_coverage = dose_at(trials_mm)
            valid = (trial_coverage == 1) & structure.contains(trials_mm)
            trial_scores = np.where(valid, sign * trial_gy, -np.inf).reshape(count, _TRIALS)
            best = np.arange(count) * _TRIALS + trial_scores.argmax(1)
            better = trial_scores.ravel()[best] > scores[:count]
            found_mm = np.where(better[:, None], trials_mm[best], found_mm[:count])
            scores = np.maximum(trial_scores.ravel()[best], scores[:count])
            order = np.argsort(-scores, kind="stable")
            found_mm, scores = found_mm[order], scores[order]
        points_mm[replaced], gy[replaced] = found_mm[0], sign * scores[0]
