"""The impact map: how far a target's surface can be pushed outward before a limit is crossed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # `scipy.spatial` is slow to load, and so loads on first use
from scipy import ndimage

from doseconfidence.dvh import Constraint, Status, judge, named
from doseconfidence.errors import InputError
from doseconfidence.findings import Code, Finding
from doseconfidence.impact.intervals import Probe
from doseconfidence.impact.review import Review
from doseconfidence.numerics.compute import in_blocks
from doseconfidence.runtime.progress import Progress, silent, span
from doseconfidence.settings import ImpactSettings
from doseconfidence.space import Array, Dose, Structure, Volume

FARTHEST_MM = 15.0
LEAST_SHOWN_MM = 0.8
"""Less would be drawn clear, like what is no surface."""
BUMP_WIDTH_MM = 12.0
"""A push is a Gaussian bump with this standard deviation along the surface."""
_NEARER_MM = (7.5, 3.0)
_PATCH_SPACING_MM = 14.0
_PATCHES = (32, 120)
_PATCH_BEAMS = 900
"""Patches times beams, which is what takes the time."""
_BLENDED_PATCHES = 4


@dataclass(frozen=True, eq=False)
class Patch:
    centre_mm: Array
    expansion_mm: float
    constraint: Constraint | None
    """The first to be breached, or None if none is within `FARTHEST_MM`."""


@dataclass(frozen=True, eq=False)
class ImpactMap:
    settings: ImpactSettings
    target: Structure
    dose: Dose
    partial_volumes: Volume
    """Of each voxel that lies in the target."""
    patches: list[Patch]
    """The least expansion first."""
    ignored: list[Constraint]
    """OARs' limits that the plan already breaches, or that cannot be evaluated."""
    absent: list[str]
    cautions: list[Finding]

    @property
    def caveats(self) -> list[Finding]:
        ignored = [Code.LIMITS_NOT_WATCHED(constraints=", ".join(map(str, self.ignored)))] if self.ignored else []
        absent = [Code.OARS_ABSENT(structures=", ".join(self.absent))] if self.absent else []
        return [*ignored, *absent, *self.cautions]

    def expansion_mm(self, points_mm: Array) -> Array:
        """Blended from the nearest patches."""
        tree = scipy.spatial.KDTree([each.centre_mm for each in self.patches])
        away_mm, nearest = tree.query(points_mm, range(1, min(_BLENDED_PATCHES, len(self.patches)) + 1))
        return np.average(np.array([each.expansion_mm for each in self.patches])[nearest], 1, 1 / (away_mm**3 + 1e-6))

    @property
    def volume(self) -> Volume:
        """The allowed expansion in the target's outermost voxels, and 0 elsewhere."""
        rim, values = _rim(self.partial_volumes.values), np.zeros_like(self.partial_volumes.values)
        values[rim] = self.expansion_mm(self.partial_volumes.grid.to_lps(np.argwhere(rim)[:, ::-1])).clip(
            min=LEAST_SHOWN_MM
        )
        return Volume(values, self.partial_volumes.grid)


def _inside(partial_volumes: Array) -> Array:
    return partial_volumes >= partial_volumes.max() / 2


def _rim(partial_volumes: Array) -> Array:
    return _inside(partial_volumes) & ~ndimage.binary_erosion(_inside(partial_volumes))


def _spread_over(points_mm: Array, most: int) -> list[Array]:
    """Each is the farthest from those before it."""
    chosen_mm, away_mm = [], np.full(len(points_mm), np.inf)  # type: ignore[var-annotated]
    while len(chosen_mm) < most and away_mm.max() > _PATCH_SPACING_MM / 2:
        chosen_mm.append(points_mm[away_mm.argmax()])
        away_mm = np.minimum(away_mm, np.linalg.norm(points_mm - chosen_mm[-1], axis=1))
    return chosen_mm


def _watched(review: Review) -> tuple[list[tuple[Constraint, float, Probe]], list[Constraint]]:
    """The OARs' limits that the plan meets, with their values, and the others."""
    if review.reservation:
        raise InputError(str(review.reservation))
    met, ignored = [], []
    for constraint, match in review.matches:
        if isinstance(match, str):
            ignored.append(constraint)
        elif match not in review.targets:
            found = constraint.metric.measure(review.dvhs[match], review.prescriptions_gy[match])
            if found.value is None or judge(constraint, found).status is not Status.MET:
                ignored.append(constraint)
            else:
                met.append((constraint, found.value, Probe.of(match, review.dose, review.prescriptions_gy[match])))
    if not met:
        raise InputError("the plan meets no OAR's limit, so there is none for a push to cross")
    return met, ignored


def _first_crossing(pushes_mm: Sequence[float], margins: Sequence[Array]) -> tuple[float, int]:
    """The push at which a margin first falls to 0, by linear interpolation, and which margin. One of them must."""
    after = next(number for number, each in enumerate(margins) if (each < 0).any())
    near, far = margins[after - 1], margins[after]
    partial_volumes = np.where(far < 0, near / np.maximum(near - far, 1e-12), np.inf)
    return float(np.interp(partial_volumes.min(), (0, 1), pushes_mm[after - 1 : after + 1])), int(
        partial_volumes.argmin()
    )


def impact_map(review: Review, target: str | None = None, progress: Progress = silent) -> ImpactMap:
    """Of the named target, or else of the one with the highest dose."""
    chosen = named(target, review.targets, "the impact map", "targets") if target else None
    (met, ignored), replanner = _watched(review), review.replanner(span(progress, 0, 0.25))
    chosen, lattice = chosen or replanner.targets[0].structure, replanner.dose_voxels.lattice
    if not any(chosen is each.structure or chosen in each.inner for each in replanner.targets):
        raise InputError(f"the plan gives no dose to {chosen.name}")
    partial_volumes, voxel_mm = replanner.partial_volumes[chosen], float(lattice.spacing_mm.mean())
    outside_mm = ndimage.distance_transform_edt(~_inside(partial_volumes), lattice.spacing_mm[::-1])
    near = np.nonzero(outside_mm < FARTHEST_MM + voxel_mm)
    near_mm, outside_mm = lattice.to_lps(np.transpose(near[::-1])), outside_mm[near]

    def margins_after(centre_mm: Array, push_mm: float) -> Array:
        along_mm2 = (((near_mm - centre_mm) ** 2).sum(1) - outside_mm**2).clip(min=0)
        height_mm, pushed = push_mm * np.exp(-along_mm2 / (2 * BUMP_WIDTH_MM**2)), partial_volumes.copy()
        # The surface lies half a voxel past the last centre inside.
        added = ((height_mm - (outside_mm - voxel_mm).clip(min=0)) / voxel_mm).clip(0, 1)
        pushed[near] = np.maximum(pushed[near], added * (added > 0.1))
        estimate = replanner.estimate({chosen: pushed})
        return np.array(
            [each.margin(value + own.shift(each.metric, estimate.change_at(own.points_mm))) for each, value, own in met]
        )

    def patch_at(centre_mm: Array) -> Patch:
        margins = {0.0: np.array([each.margin(value) for each, value, _ in met])}
        for push_mm in (FARTHEST_MM, *_NEARER_MM):
            margins[push_mm] = margins_after(centre_mm, push_mm)
            if (margins[push_mm] >= 0).all():
                break
        if (margins[FARTHEST_MM] >= 0).all():
            return Patch(centre_mm, FARTHEST_MM, None)
        expansion_mm, first = _first_crossing(*zip(*sorted(margins.items()), strict=True))
        return Patch(centre_mm, expansion_mm, met[first][0])

    most = int(np.clip(_PATCH_BEAMS / len(replanner.plan.angles_deg), *_PATCHES))
    centres_mm, stage = (
        _spread_over(lattice.to_lps(np.argwhere(_rim(partial_volumes))[:, ::-1]), most),
        span(progress, 0.25, 1),
    )
    patches = in_blocks(
        lambda number, _: patch_at(centres_mm[number]), len(centres_mm), 1, stage, "Pushing the surface"
    )
    progress(1, "Done")
    patches.sort(key=lambda each: each.expansion_mm)
    return ImpactMap(
        review.settings,
        chosen,
        review.dose,
        Volume(partial_volumes, lattice),
        patches,
        ignored,
        review.absent,
        replanner.cautions,
    )
