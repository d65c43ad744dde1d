"""Where a structure's dose is read."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from doseconfidence.numerics.compute import in_blocks
from doseconfidence.space import Array, Grid, Structure
from doseconfidence.space.interpolation import nearest

DoseAt = Callable[[Array], tuple[Array, Array]]
"""From (n, 3) points to their dose and its coverage."""
Strata = tuple[tuple[int, int], ...]
"""Runs of samples: how many there are, and how often each counts. Empty if all count once."""

_SAMPLES_PER_CELL = 8
_MOST_CELLS = 2_000_000
_DENSITIES = (1, 8, 64)
# Around how many of the hottest (1) or coldest (-1) cells which of the densities applies.
_REFINEMENTS = ((1, 100, 1), (-1, 20, 1), (1, 4, 2))
# Steps of the three-dimensional low-discrepancy sequence: powers of the root of x^4 = x + 1.
_STEPS = 1.2207440846057596 ** -np.arange(1.0, 4)
_SEARCH_STARTS = (256, 128, 64, 32, 16, 16, 8, 8, 4, 4, 4, 4)
_TRIALS = 48
_SAMPLES_PER_RUN = 192
_SHRINKAGE = 0.65


@dataclass(frozen=True, eq=False)
class Samples:
    points_mm: Array
    sample_cc: float
    """Of a sample that counts once."""
    strata: Strata = ()


def mask_samples(structure: Structure, dose_grid: Grid) -> Samples:
    """Its voxel centres, subdivided where it is coarser than the dose."""
    dose_voxels_per_step = np.linalg.norm((dose_grid.lps_to_index @ structure.grid.index_to_lps)[:3, :3], axis=0)
    fine = structure.subdivided(np.ceil(dose_voxels_per_step - 0.01).clip(min=1).astype(int))
    return Samples(fine.points_mm(), fine.grid.voxel_cc)


def contour_samples(structure: Structure, dose_at: DoseAt, peaks_mm: Array) -> tuple[Samples, Array, Array]:
    """Densest at the dose's extremes; with their dose and coverage. `peaks_mm` may be too narrow for them to meet."""
    runs = _refined(structure, structure.points_mm(), dose_at)
    strata = tuple((len(run), _DENSITIES[-1] // density) for run, density in zip(runs, _DENSITIES, strict=False))
    points_mm, count = np.concatenate(runs), sum(count * repeats for count, repeats in strata)
    gy, coverage = read_at(points_mm, dose_at)
    _move_to_extremes(structure, points_mm, gy, coverage, dose_at, peaks_mm)
    return Samples(points_mm, structure.volume_cc / max(count, 1), strata), gy, coverage


def _refined(structure: Structure, even_mm: Array, dose_at: DoseAt) -> list[Array]:
    """The points at each density, so that a hot spot of 0.03 cc is resolved even in the whole body.

    Cells are chosen by the dose at their centres: choosing them by the samples that they replace would bias the DVH.
    """
    if not len(even_mm):
        return [even_mm]
    side = np.cbrt(_SAMPLES_PER_CELL * structure.volume_cc / structure.grid.voxel_cc / len(even_mm))
    cells = structure.grid.window(side / 2, tuple(np.ceil(np.array(structure.grid.shape) / side)), side)
    if cells.voxel_count > _MOST_CELLS:  # too scattered to be large
        return [even_mm]
    centres_mm, levels = cells.points_mm(), np.zeros(cells.shape, np.int8)
    inside = np.flatnonzero(structure.contains(centres_mm))
    gy, coverage = dose_at(centres_mm[inside])
    coldest_first = inside[coverage > 0][np.argsort(gy[coverage > 0], kind="stable")]
    for sign, count, level in _REFINEMENTS:
        levels.flat[coldest_first[::-sign][:count]] = level
    levels = ndimage.maximum_filter(levels, 3)
    runs = [even_mm[nearest(levels, cells.to_index(even_mm)) == 0]]
    for level, density in enumerate(_DENSITIES[1:], 1):
        chosen = np.argwhere(levels == level)[:, ::-1].repeat(_SAMPLES_PER_CELL * density, 0)
        runs.append(structure.kept(cells.to_lps(chosen + (0.5 + np.outer(np.arange(len(chosen)), _STEPS)) % 1 - 0.5)))
    return runs


def thinned(samples: Samples, gy: Array) -> tuple[Array, Samples]:
    """A few thousand, and their numbers. All count at the two ends of their DVH, and ever fewer toward its middle."""
    if len(gy) <= 16 * _SAMPLES_PER_RUN:
        return np.arange(len(gy)), samples
    sizes, repeats = np.transpose(samples.strata or [(len(gy), 1)])
    order = np.argsort(gy, kind="stable")
    ends = np.repeat(repeats, sizes)[order].cumsum()
    runs, done, step = [], 0, 1
    while ends[-1] - 2 * done > 4 * _SAMPLES_PER_RUN * step:
        ranks = done + step * np.arange(_SAMPLES_PER_RUN) + step // 2
        runs.append((np.append(ranks, ends[-1] - 1 - ranks), step))
        done, step = done + _SAMPLES_PER_RUN * step, 2 * step
    runs.append((np.arange(done + step // 2, ends[-1] - done, step), step))
    chosen = order[np.searchsorted(ends, np.concatenate([ranks for ranks, _ in runs]), "right")]
    return chosen, Samples(
        samples.points_mm[chosen], samples.sample_cc, tuple((len(ranks), step) for ranks, step in runs)
    )


def read_at(points_mm: Array, dose_at: DoseAt) -> tuple[Array, Array]:
    gy, coverage = np.empty((2, len(points_mm)), np.float32)

    def read(start: int, stop: int) -> None:
        gy[start:stop], coverage[start:stop] = dose_at(points_mm[start:stop])

    in_blocks(read, len(points_mm))
    return gy, coverage


def _move_to_extremes(
    structure: Structure, points_mm: Array, gy: Array, coverage: Array, dose_at: DoseAt, peaks_mm: Array
) -> None:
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
        if sign == 1 and len(peaks_mm := structure.kept(peaks_mm)):
            peak_gy, peak_coverage = dose_at(peaks_mm)
            peak_scores = np.where(peak_coverage == 1, peak_gy, -np.inf)
            found_mm[scores.argmin()], scores[scores.argmin()] = peaks_mm[peak_scores.argmax()], peak_scores.max()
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
