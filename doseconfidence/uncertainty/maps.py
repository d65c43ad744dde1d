"""One certainty map from all that is said about a transform's error."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from doseconfidence.dvh import matching, named
from doseconfidence.errors import InputError
from doseconfidence.settings import CertaintySettings
from doseconfidence.settings.limits import MAX_RADIUS_MM
from doseconfidence.space import IDENTITY, Array, CertaintyMap, Grid, LandmarkPairs, Structure, Transform, Volume
from doseconfidence.space.certainty import ESTIMATED_CONTAINMENT
from doseconfidence.space.grid import require_same_frame
from doseconfidence.uncertainty.boundaries import mismatch_radius
from doseconfidence.uncertainty.kernels import kernel_for

Certainties = CertaintyMap | Sequence[CertaintyMap]
"""Of several, the largest counts at each point."""


@dataclass(frozen=True, eq=False)
class ByStructure:
    radii_mm: dict[Structure, float]
    elsewhere_mm: float

    def at(self, points_mm: Array) -> Array:
        radii_mm = np.full(len(points_mm), self.elsewhere_mm, np.float32)
        for structure, radius_mm in sorted(self.radii_mm.items(), key=lambda item: item[1]):
            radii_mm[structure.contains(points_mm)] = radius_mm
        return radii_mm


@dataclass(frozen=True, eq=False)
class Largest:
    """Of some maps, each times its factor. Unknown wherever one of them is."""

    factors: dict[CertaintyMap, float]

    def at(self, points_mm: Array) -> Array:
        return np.max([each.at(points_mm) * np.float32(factor) for each, factor in self.factors.items()], 0)


def _holding(
    certainty: CertaintyMap, transform: Transform, landmarks: LandmarkPairs, proportion: float
) -> CertaintyMap:
    tre_mm, radii_mm = landmarks.tre_mm(transform), certainty.at(landmarks.fixed_mm)
    if unusable := [label for label, total in zip(landmarks.labels, tre_mm + radii_mm, strict=True) if np.isnan(total)]:
        raise InputError(f"the landmark '{unusable[0]}' lies beyond the transform or the radius volume")
    # By this rank, a further landmark like the given ones is held with at least the stated probability.
    rank = math.ceil(round(proportion * (len(tre_mm) + (proportion < 1)), 9))
    if rank > len(tre_mm):
        raise InputError(
            f"holding {proportion:.0%} takes at least {math.ceil(round(proportion / (1 - proportion), 9))} landmarks"
        )
    factor = float(np.sort(tre_mm / np.maximum(radii_mm, 1e-9))[rank - 1])
    if not 0 < factor * max(radii_mm.max(), 1e-9) <= MAX_RADIUS_MM:
        raise InputError("no radius fits these landmarks: their errors are 0, or huge beside the radius there")
    if certainty.constant_mm is not None:
        return CertaintyMap(certainty.constant_mm * factor, proportion)
    return CertaintyMap(Largest({certainty: factor}), proportion)


def _largest(parts: Sequence[CertaintyMap], kernel_name: str) -> CertaintyMap:
    """Each is first rescaled to what the result claims to hold. One that changes its kernel keeps its rms error."""
    if len(parts) == 1:
        return parts[0]
    if kernel_name != "auto" or all(each.containment == 1 for each in parts):
        return CertaintyMap(Largest({each: kernel_for(kernel_name, 1).widening(each.containment) for each in parts}))

    def rms(containment: float) -> float:
        kernel = kernel_for(kernel_name, containment)
        return kernel.rms_length * kernel.widening(containment)

    factors = {each: rms(each.containment) / rms(ESTIMATED_CONTAINMENT) for each in parts}
    return CertaintyMap(Largest(factors), ESTIMATED_CONTAINMENT)


def mismatched(transform: Transform, structures: Sequence[Structure]) -> dict[Structure, float]:
    """The structures that failed its checks, with their mismatches. For one that has no namesake, its box."""
    boxes_mm = dict(transform.metadata.boxes_mm)
    found: dict[Structure, float] = {}
    for name, mm in sorted(transform.metadata.mismatches_mm, key=lambda each: each[1]):
        if name and (namesakes := matching(name, structures)):
            found |= dict.fromkeys(namesakes, mm)
        elif name in boxes_mm:
            low_mm, high_mm = np.reshape(boxes_mm[name], (2, 3))
            box = Grid.of((1, 1, 1), high_mm - low_mm, (low_mm + high_mm) / 2)
            found[Structure(name, np.ones(box.shape, bool), box)] = mm
    return found


def lies_mostly_in(regions: Sequence[Structure], structures: Sequence[Structure]) -> bool:
    pairs = itertools.product(regions, structures)
    return any(each.volume_cc and region.contains(each.points_mm()).mean() > 0.5 for region, each in pairs)


def _measured(transform: Transform, structures: Sequence[Structure]) -> list[CertaintyMap]:
    """The mismatches that its failed checks found."""
    own_mm = mismatched(transform, structures)
    anywhere_mm = max((mm for name, mm in transform.metadata.mismatches_mm if not name), default=0)
    radii = ByStructure({each: max(mm, anywhere_mm) for each, mm in own_mm.items()}, anywhere_mm)
    return [CertaintyMap(radii, ESTIMATED_CONTAINMENT)] if own_mm or anywhere_mm else []


def certainty_map(
    reference: Grid,
    given: Certainties,
    transform: Transform = IDENTITY,
    structures: Sequence[Structure] = (),
    settings: CertaintySettings = CertaintySettings(),
    moving_structures: Sequence[Structure] = (),
    landmarks: LandmarkPairs | None = None,
) -> CertaintyMap:
    """The largest of the `given` maps and of those that the settings ask for; then rescaled to any landmarks.

    It is never below what the transform's failed checks measured.
    """
    parts = [given] if isinstance(given, CertaintyMap) else list(given)
    for each in parts:
        if isinstance(each.radius_mm, Volume):
            require_same_frame(each.radius_mm.grid, reference, "the radius volume and the reference")
    if settings.boundary_mismatch:
        limits_mm = settings.min_radius_mm, settings.max_radius_mm
        parts.append(CertaintyMap(mismatch_radius(reference, transform, structures, moving_structures, *limits_mm)))
    if not parts:
        raise InputError("a radius is needed: one value, a volume, or the mismatch of boundaries")
    if settings.structure_radii_mm:
        margins = [each for each in parts if each.constant_mm is not None]
        own_mm = {named(name, structures, "a radius"): radius_mm for name, radius_mm in settings.structure_radii_mm}
        widest = _largest([*margins, CertaintyMap(0)], settings.kernel)
        elsewhere = CertaintyMap(ByStructure(own_mm, float(widest.at(np.zeros((1, 3)))[0])), widest.containment)
        parts = [*(each for each in parts if each not in margins), elsewhere]
    whole = _largest(parts, settings.kernel)
    whole = _holding(whole, transform, landmarks, settings.landmark_share) if landmarks else whole
    return _largest([whole, *_measured(transform, structures)], settings.kernel)


def on_grid(certainty: CertaintyMap, grid: Grid) -> CertaintyMap:
    """As a volume, for showing and saving."""
    if isinstance(certainty.radius_mm, Volume) and certainty.radius_mm.grid.coincides_with(grid):
        return certainty
    radii_mm = grid.evaluate(lambda points_mm: np.fmin(certainty.at(points_mm), MAX_RADIUS_MM))
    return replace(certainty, radius_mm=Volume(radii_mm, grid))
