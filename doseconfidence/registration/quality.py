"""Measuring how well a transform brings structures and landmarks together."""

from dataclasses import replace

import numpy as np

from doseconfidence.dvh import Status, matching
from doseconfidence.errors import InputError
from doseconfidence.findings.measures import Measure
from doseconfidence.registration.guidance import Counterparts
from doseconfidence.registration.instruments import Continuity
from doseconfidence.registration.tolerances import LandmarkCheck, Quality, StructureCheck, ToleranceCheck
from doseconfidence.runtime.progress import Progress, silent
from doseconfidence.settings import Guided
from doseconfidence.space import IDENTITY, Array, Grid, Structure, Transform, Volume
from doseconfidence.space.overlap import Overlap, grid_around
from doseconfidence.space.structure import bounding_box
from doseconfidence.space.transform import Inverse

_MOST_POINTS = 100_000
_KNOWN_TOLERANCES_MM = {Measure.KNOWN_P95: (0.95, 2), Measure.KNOWN_MAX: (1, 5)}
"""For each, its quantile of the errors, and what TG-132 allows there."""


def carried(structure: Structure, transform: Transform, grid: Grid) -> Structure:
    """A moving structure on the fixed `grid`. Only the box that it lands in is mapped."""
    points_mm = structure.points_mm()
    if len(points_mm):
        indices = grid.to_index(Inverse(transform).continued(points_mm[:: len(points_mm) // 2000 + 1]))
        rim = 3 + 0.25 * np.ptp(indices, axis=0)
        box, window = grid.box_around(grid.to_lps([indices.min(0) - rim, indices.max(0) + rim]))
        mask = structure.mask_on(window, transform)
        is_cut_off = any(
            (own.start == 0 and whole.start > 0) or (whole.start + own.stop == whole.stop < size)
            for own, whole, size in zip(bounding_box(mask), box, grid.shape, strict=True)
        )
        if mask.any() and is_cut_off:  # a thin spur can slip between the points that found the box
            mask, window = structure.mask_on(grid, transform), grid
        return replace(structure, mask=mask, grid=window)
    return Structure.empty(structure.name, structure.colour, structure.fault)


def _overlap(
    pair: tuple[Structure, Structure], transform: Transform, fixed: Grid, moving: Grid
) -> tuple[Overlap | None, float]:
    grid = grid_around(
        pair[0],
        np.concatenate(
            [each.grid.corners_mm for each in (pair[0], carried(pair[1], transform, fixed)) if each.volume_cc]
        ),
    )

    def masks(points_mm: Array) -> Array:
        mapped_mm = transform.map_points(points_mm)
        return np.stack(
            [
                pair[0].contains(points_mm),
                pair[1].contains(mapped_mm),
                fixed.contains(points_mm) & moving.contains(mapped_mm),
            ],
            1,
        )

    own, other, known = np.moveaxis(grid.evaluate(masks, (3,)) > 0, 3, 0)
    seen_proportion = float(known[own].mean()) if own.any() else 0.0
    return Overlap.of(own, other, grid, known) if seen_proportion else None, seen_proportion


def _mean_jacobian(structure: Structure, transform: Transform) -> float | None:
    points_mm = structure.points_mm()
    points_mm = points_mm[:: 10 * len(points_mm) // _MOST_POINTS + 1]
    slopes = [transform.map_points(points_mm + step) - transform.map_points(points_mm - step) for step in np.eye(3) / 2]
    determinants = (slopes[0] * np.cross(slopes[1], slopes[2])).sum(1)
    return None if np.isnan(determinants).all() else float(np.nanmean(determinants))


def _structure_check(
    name: str, counterparts: Counterparts, transform: Transform, grids: tuple[Grid, Grid], guided: Guided
) -> StructureCheck:
    try:
        pair = counterparts.pair(name, "a check")
    except InputError as error:
        return StructureCheck(name, True, None, None, note=str(error))
    (before, _), (after, seen_proportion) = (_overlap(pair, each, *grids) for each in (IDENTITY, transform))
    is_independent = not any(matching(each, pair[:1]) for each in guided.guided_by)
    corners_mm = pair[0].grid.corners_mm
    return StructureCheck(
        name,
        is_independent,
        before,
        after,
        seen_proportion,
        "" if after else "it lies outside the view that the scans share",
        _mean_jacobian(pair[0], transform),
        pair[1].volume_cc / pair[0].volume_cc,
        tuple(np.append(corners_mm.min(0), corners_mm.max(0)).round(2).tolist()),
    )


def _anatomy_mm(scan: Volume) -> Array:
    """Some of its points. Air has no right answer."""
    voxels = np.flatnonzero(scan.values >= scan.values.mean(dtype=float))
    return scan.grid.to_lps(
        np.transpose(np.unravel_index(voxels[:: len(voxels) // _MOST_POINTS + 1], scan.grid.shape)[::-1])
    )


def known_errors_mm(transform: Transform, known: Transform, fixed: Volume, moving: Grid) -> Array:
    """(n, 3), in the anatomy that `known` leads into the moving scan."""
    true_mm = known.map_points(points_mm := _anatomy_mm(fixed))
    errors_mm = (transform.map_points(points_mm) - true_mm)[moving.contains(true_mm)]
    return errors_mm[~np.isnan(errors_mm[:, 0])]


def known_checks(errors_mm: Array, subject: str = "") -> list[ToleranceCheck]:
    lengths_mm, checks = np.linalg.norm(errors_mm, axis=1), []
    for measure, (proportion, tolerance_mm) in _KNOWN_TOLERANCES_MM.items():
        found_mm = float(np.quantile(lengths_mm, proportion))
        status, note = Status.MET if found_mm <= tolerance_mm else Status.VIOLATED, f"mean {lengths_mm.mean():.2f} mm"
        checks.append(ToleranceCheck(measure, subject, None, found_mm, f"≤ {tolerance_mm}", status, note))
    return checks


def _round_trip_mm(transform: Transform, reverse: Transform, fixed: Volume) -> tuple[float, float]:
    points_mm = _anatomy_mm(fixed)
    apart_mm = np.linalg.norm(reverse.map_points(transform.map_points(points_mm)) - points_mm, axis=1)
    if np.isnan(apart_mm).all():
        raise InputError("the reverse transform is unknown wherever the transform leads")
    return float(np.nanmean(apart_mm)), float(np.nanpercentile(apart_mm, 95))


def quality_of(
    transform: Transform,
    determinants: Array,
    fixed: Volume,
    moving: Grid,
    counterparts: Counterparts,
    guided: Guided,
    reverse: Transform | None = None,
    progress: Progress = silent,
) -> Quality:
    """`determinants` are those of the fixed voxels whose mapping is known."""
    (names, unpaired), structures, landmarks = counterparts.split_names(), [], None
    for number, name in enumerate(names):
        progress(number / len(names), "Comparing structures")
        structures.append(_structure_check(name, counterparts, transform, (fixed.grid, moving), guided))
    if pairs := counterparts.landmarks:
        landmarks = LandmarkCheck(
            pairs, not guided.guided_by_landmarks, pairs.tre_mm(IDENTITY), pairs.tre_mm(transform)
        )
    return Quality(
        float(max(fixed.grid.spacing_mm.max(), moving.spacing_mm.max())),
        (float(determinants.min()), float(determinants.max())),
        int(np.count_nonzero(determinants <= 0)),
        1 - determinants.size / fixed.grid.voxel_count,
        structures,
        unpaired,
        landmarks,
        _round_trip_mm(transform, reverse, fixed) if reverse else None,
        Continuity.of(transform, fixed.grid),
    )
