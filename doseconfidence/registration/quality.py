"""Checks of any transform, after AAPM TG-132. They need no torch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from doseconfidence.dvh import Status, matching
from doseconfidence.errors import InputError
from doseconfidence.progress import Progress, silent
from doseconfidence.registration.folding import jacobian_determinants
from doseconfidence.registration.guidance import Counterparts
from doseconfidence.registration.instruments import Continuity
from doseconfidence.settings import Guided
from doseconfidence.space import IDENTITY, Array, DisplacementField, Grid, LandmarkPairs, Structure, Transform, Volume
from doseconfidence.space.overlap import Overlap, grid_around
from doseconfidence.space.structure import bounding_box
from doseconfidence.space.transform import Inverse

LEAST_DICE = 0.8
_LEAST_SEEN_SHARE = 0.5
_DEPENDENT = "not independent: it guided the registration"
_UNPAIRED = "the other scan has no structure of this name"
_MOST_POINTS = 100_000


@dataclass(frozen=True)
class StructureCheck:
    name: str
    is_independent: bool
    before: Overlap | None
    after: Overlap | None
    """Both are taken where the two scans overlap. None where they cannot be; `note` then says why."""
    seen_share: float = 0.0
    """Of the fixed structure, what the transform leads into the moving scan."""
    note: str = ""


@dataclass(frozen=True, eq=False)
class LandmarkCheck:
    pairs: LandmarkPairs
    is_independent: bool
    before_mm: Array
    after_mm: Array
    """NaN where the mapping is unknown."""


@dataclass(frozen=True)
class Finding:
    """One figure against its tolerance."""

    check: str
    subject: str
    before: float | None
    after: float | None
    tolerance: str
    status: Status
    note: str = ""


@dataclass(frozen=True, eq=False)
class Quality:
    tolerance_mm: float
    """The largest side of a voxel of either scan."""
    jacobian_range: tuple[float, float]
    folded_voxels: int
    unknown_share: float
    """Of the fixed scan, where the mapping is unknown."""
    structures: list[StructureCheck]
    unpaired: list[str]
    """Structures that only one of the scans has."""
    landmarks: LandmarkCheck | None
    round_trip_mm: tuple[float, float] | None
    """The mean and the 95th percentile of inverse consistency, with a second transform that leads back."""
    continuity: Continuity

    def _finding(
        self, check: str, subject: str, values: Sequence[float | None], notes: list[str], can_pass: bool
    ) -> Finding:
        """What guided, or is seen only in part, can still fail."""
        (before, after), is_dice, status = values, check == "Dice", Status.NOT_EVALUATED
        if after is not None and not (after >= LEAST_DICE if is_dice else after <= self.tolerance_mm):
            status = Status.VIOLATED
        elif after is not None and can_pass:
            status = Status.MET
        tolerance = f"≥ {LEAST_DICE}" if is_dice else f"≤ {self.tolerance_mm:.2g}"
        return Finding(check, subject, before, after, tolerance, status, "; ".join(filter(None, notes)))

    def _of_structure(self, own: StructureCheck) -> list[Finding]:
        part = f"only {own.seen_share:.0%} of it lies in the view that the scans share" * (own.seen_share < 0.99)
        notes, can_pass = (
            [own.note or part, _DEPENDENT * (not own.is_independent)],
            own.is_independent and own.seen_share >= _LEAST_SEEN_SHARE,
        )
        dice, mean_mm, most_mm = (
            [getattr(each, name, None) for each in (own.before, own.after)]
            for name in ("dice", "mean_mm", "percentile_95_mm")
        )
        tail = "" if most_mm[1] is None else f"95% within {most_mm[1]:.1f} mm"
        return [
            self._finding("Dice", own.name, dice, notes, can_pass),
            self._finding("Mean surface distance (mm)", own.name, mean_mm, [tail, *notes], can_pass),
        ]

    def _of_landmarks(self) -> Finding:
        check, own = "Mean landmark error (mm)", self.landmarks
        if not own:
            return self._finding(check, "", [None, None], ["no landmarks were given"], False)
        known_mm = own.after_mm[~np.isnan(own.after_mm)]
        beyond = len(own.after_mm) - len(known_mm)
        notes = [
            f"{beyond} of {len(own.after_mm)} lie where the mapping is unknown" * bool(beyond),
            _DEPENDENT * (not own.is_independent),
        ]
        values = [float(own.before_mm.mean()), float(known_mm.mean()) if len(known_mm) else None]
        return self._finding(check, "", values, notes, own.is_independent and not beyond)

    @property
    def findings(self) -> list[Finding]:
        notes = ["Jacobian determinant {:.2f} to {:.2f}".format(*self.jacobian_range)]
        notes += [f"the mapping is unknown in {self.unknown_share:.1%} of the fixed scan"] * bool(self.unknown_share)
        mean_mm, most_mm = self.round_trip_mm or (None, None)
        trip = "it needs a registration the other way" if most_mm is None else f"95% within {most_mm:.2f} mm"
        return [
            Finding(
                "Folded voxels",
                "",
                None,
                self.folded_voxels,
                "0",
                Status.VIOLATED if self.folded_voxels else Status.MET,
                "; ".join(notes),
            ),
            *(finding for each in self.structures for finding in self._of_structure(each)),
            *[self._finding("Dice", ", ".join(self.unpaired), [None, None], [_UNPAIRED], False)] * bool(self.unpaired),
            self._of_landmarks(),
            self._finding("Mean inverse consistency (mm)", "", [None, mean_mm], [trip], True),
        ]

    @property
    def summary(self) -> str:
        counts = Counter(each.status for each in self.findings)
        tally = f"Checks: {', '.join(f'{counts[each]} {each}' for each in Status)}."
        is_checked = counts[Status.MET] + counts[Status.VIOLATED] > 1 + bool(self.round_trip_mm)
        advice = "Matching images do not prove a right mapping: check it on contours or landmarks."
        return tally if is_checked else f"{tally} {advice}"


def carried(structure: Structure, transform: Transform, grid: Grid) -> Structure:
    """A moving structure on the fixed `grid`. Only the box that it lands in is mapped."""
    points_mm = structure.points_mm()
    if len(points_mm):
        indices = grid.to_index(Inverse(transform).continued(points_mm[:: len(points_mm) // 2000 + 1]))
        rim = 3 + 0.25 * np.ptp(indices, axis=0)
        first, stop = np.floor(indices.min(0) - rim).clip(min=0), np.minimum(np.ceil(indices.max(0) + rim), grid.size)
        if (stop > first).all():
            mask = structure.mask_on(box := grid.window(first, tuple((stop - first)[::-1])), transform)
            ends = [
                (own.start == 0 and low > 0) or (own.stop == size and high < whole)
                for own, size, low, high, whole in zip(
                    bounding_box(mask), box.shape, first[::-1], stop[::-1], grid.shape, strict=True
                )
            ]
            # A thin spur can slip between the points that found the box.
            mask, box = (structure.mask_on(grid, transform), grid) if any(ends) else (mask, box)
            return Structure(structure.name, mask, box, structure.colour)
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
    seen_share = float(known[own].mean()) if own.any() else 0.0
    return Overlap.of(own, other, grid, known) if seen_share else None, seen_share


def _structure_check(
    name: str, counterparts: Counterparts, transform: Transform, grids: tuple[Grid, Grid], guided: Guided
) -> StructureCheck:
    try:
        pair = counterparts.pair(name, "a check")
    except InputError as error:
        return StructureCheck(name, True, None, None, note=str(error))
    (before, _), (after, seen_share) = (_overlap(pair, each, *grids) for each in (IDENTITY, transform))
    is_independent = not any(matching(each, pair[:1]) for each in guided.guided_by)
    return StructureCheck(
        name,
        is_independent,
        before,
        after,
        seen_share,
        "" if after else "it lies outside the view that the scans share",
    )


def _round_trip_mm(transform: Transform, reverse: Transform, fixed: Volume) -> tuple[float, float]:
    """In the anatomy: air has no right answer."""
    voxels = np.flatnonzero(fixed.values >= fixed.values.mean(dtype=float))
    points_mm = fixed.grid.to_lps(
        np.transpose(np.unravel_index(voxels[:: len(voxels) // _MOST_POINTS + 1], fixed.grid.shape)[::-1])
    )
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
            pairs, not guided.guided_by_landmarks, pairs.errors_mm(IDENTITY), pairs.errors_mm(transform)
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


@dataclass(frozen=True, eq=False)
class Check:
    quality: Quality
    jacobian: Volume
    """The determinant, on the fixed grid."""
    known: Array | None
    """Where the mapping is known, if not everywhere. `jacobian` holds 0 elsewhere."""
    warped: Volume


def check(
    fixed: Volume,
    moving: Volume,
    transform: Transform,
    counterparts: Counterparts = Counterparts(),
    reverse: Transform | None = None,
    guided: Guided = Guided(),
    progress: Progress = silent,
) -> Check:
    """`reverse` leads from the moving scan to the fixed one. `guided` says what `transform` was fitted to."""
    counterparts.require_on(fixed.grid, moving.grid)
    progress(0, "Sampling the transform")
    grid = fixed.grid
    offsets_mm = grid.evaluate(lambda points_mm: transform.map_points(points_mm) - points_mm, (3,))
    unknown = np.isnan(offsets_mm[..., 0])
    # Differences would meet the edge of the unknown.
    unknown = ndimage.binary_dilation(unknown) if unknown.any() else unknown
    if unknown.all():
        raise InputError("the transform does not cover the fixed scan")
    probes_mm = grid.with_spacing(max(grid.size * grid.spacing_mm) / 40).points_mm()
    if not moving.grid.contains(transform.map_points(probes_mm)).any():
        raise InputError("the transform leads no part of the fixed scan into the moving one")
    determinants = (
        jacobian_determinants(DisplacementField(np.nan_to_num(offsets_mm, copy=False), grid)).values * ~unknown
    )
    quality = quality_of(transform, determinants[~unknown], fixed, moving.grid, counterparts, guided, reverse, progress)
    known = (~unknown).astype(np.float32) if unknown.any() else None
    return Check(quality, Volume(determinants, grid), known, moving.resampled(grid, transform))
