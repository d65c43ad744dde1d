"""From edited structures to the change in dose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from doseconfidence.errors import InputError
from doseconfidence.impact.beams.beamlets import Beamlets, Window
from doseconfidence.impact.beams.lattice import occupancy
from doseconfidence.impact.beams.optimiser import optimised
from doseconfidence.impact.replanning.falloff import falloff_change_gy
from doseconfidence.impact.replanning.objectives import Layout, Objectives, Penalty
from doseconfidence.impact.replanning.plan import FIELD_MARGIN_MM, FittedPlan, Tissue
from doseconfidence.impact.replanning.targets import Occupancies, Target, planning_targets
from doseconfidence.progress import Progress, span
from doseconfidence.space import Array, Dose, Structure, Volume
from doseconfidence.space.interpolation import nearest

MOST_ORGANS = 16
_SLAB_MM = 25.0
"""Coplanar beams tie slices together only by their divergence and scatter, so all beyond this keep their dose."""
_APERTURE_MARGIN_MM = 8.0
_STEPS = 22
_CLOSED_SHARE = 0.007
"""A beamlet with less fluence than this share of the target's dose counts as closed."""
# The farther from the edit, the more the change hangs on objectives that we only guess, and the less of it we claim.
_NEAR_TRUST, _FAR_TRUST, _TRUST_MM = 0.88, 0.62, 15.0
_ACTIVITY_MM = 6.0
_USUAL_MISFIT = 0.025
"""Of the target's dose."""
_MOST_MISFIT_RATIO = 2.5
_MOST_UNSCANNED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Estimate:
    change: Volume
    """In Gy."""
    top_gy: float
    """The dose of the highest target."""
    misfit_ratio: float
    """How many times worse than usual the beams fit the plan; at least 1."""

    def change_at(self, points_mm: Array) -> Array:
        return np.nan_to_num(self.change.at(points_mm), copy=False)

    @cached_property
    def activity(self) -> Volume:
        """The size of the change around each voxel."""
        widths = _ACTIVITY_MM / self.change.grid.spacing_mm[::-1]
        return Volume(np.sqrt(ndimage.gaussian_filter(self.change.values**2, widths, truncate=2.5)), self.change.grid)


class Replanner:
    def __init__(
        self,
        dose: Dose,
        ct: Volume | None,
        targets: Sequence[Structure],
        organs: Mapping[Structure, bool],
        progress: Progress,
    ) -> None:
        """`organs` tells for each whether only its hot spot is limited. The first few in the dose get objectives."""
        self._dose, self.tissue = dose, Tissue.of(dose, ct)
        tissue = self.tissue
        self._organs: list[Structure] = []
        self.shares = {each: occupancy(each, tissue.lattice) for each in targets}
        self.targets = planning_targets(tissue, self.shares)
        if not self.targets:
            raise InputError(
                "the plan gives no dose to any target"
                if targets
                else "no structure is named as a target; say which is one"
            )
        for each in organs:
            is_body = each.volume_cc > 0.5 * len(tissue.gy) * tissue.lattice.voxel_cc
            if len(self._organs) < MOST_ORGANS and not is_body and (shares := occupancy(each, tissue.lattice)).any():
                self._organs.append(each)
                self.shares[each] = shares
        self._before = self._layout({})
        self.plan = FittedPlan.of(tissue, self._before.untreated < 1, span(progress, 0, 0.9))
        self.objectives = Objectives.of(self.plan, tissue.gy, self._before, [organs[each] for each in self._organs])
        self.top_gy = float(self.objectives.aims_gy[0])
        self.misfit_ratio = float(np.clip(self.plan.misfit_gy / (_USUAL_MISFIT * self.top_gy), 1, _MOST_MISFIT_RATIO))
        self.has_beams = self.misfit_ratio < _MOST_MISFIT_RATIO
        self._slices = tissue.voxels // np.prod(tissue.lattice.shape[1:])

    @property
    def cautions(self) -> list[str]:
        sentences = []
        if not self.has_beams:
            sentences.append(
                f"Coplanar photon beams do not fit this plan (they miss it by {self.plan.misfit_gy:.2g} Gy), so its "
                "falloff is moved with the target instead. That is rougher, and its intervals are not calibrated."
            )
        if (share := self.tissue.unscanned_share) > _MOST_UNSCANNED_SHARE:
            sentences.append(f"For {share:.0%} of the irradiated volume there is no CT, and it is taken for water.")
        return sentences

    def shape_of(self, target: Target, edited: Occupancies) -> Structure:
        shares = target.after(self.shares, edited, self.tissue.lattice.spacing_mm[::-1])
        return replace(target.structure, mask=shares >= 0.5, grid=self.tissue.lattice)

    def _layout(self, edited: Occupancies) -> Layout:
        spacing_mm = self.tissue.lattice.spacing_mm[::-1]
        targets = [self.tissue.of_volume(each.after(self.shares, edited, spacing_mm)) for each in self.targets]
        return Layout.of(targets, [self.tissue.of_volume(edited.get(each, self.shares[each])) for each in self._organs])

    def estimate(self, edited: Occupancies) -> Estimate:
        """`edited` are the new shares of the structures that change."""
        tissue, after = self.tissue, self._layout(edited)
        is_moved = np.any(np.not_equal(self._before.targets, after.targets), 0)
        change_gy = np.zeros_like(tissue.gy)
        if not self.has_beams:
            change_gy = falloff_change_gy(tissue, self._before, after)
        elif is_moved.any():
            slices, reach = self._slices[is_moved], _SLAB_MM / tissue.lattice.spacing_mm[2]
            slab = slice(*np.searchsorted(self._slices, [slices[0] - reach, slices[-1] + reach]))
            change_gy[slab] = self._replanned(slab, after[slab], is_moved[slab]) * self._trust(slab, is_moved)
        change = Volume(tissue.as_volume(np.maximum(change_gy, -tissue.gy)), tissue.lattice)
        return Estimate(change, self.top_gy, self.misfit_ratio)

    def _trust(self, slab: slice, is_moved: Array) -> Array:
        lattice, first, last = self.tissue.lattice, *self._slices[slab][[0, -1]]
        away_mm = ndimage.distance_transform_edt(
            ~self.tissue.as_volume(is_moved)[first : last + 1], lattice.spacing_mm[::-1]
        )
        away_mm = away_mm.ravel()[self.tissue.voxels[slab] - first * away_mm[0].size]
        return _FAR_TRUST + (_NEAR_TRUST - _FAR_TRUST) * np.exp(-away_mm / _TRUST_MM)

    def _replanned(self, slab: slice, after: Layout, is_moved: Array) -> Array:
        rays, gy, is_target = self.plan.rays[slab], self.tissue.gy[slab], after.untreated < 1
        rows = Window.around(rays[is_moved], FIELD_MARGIN_MM).rows
        window = Window(rows, Window.around(rays[is_target | is_moved], FIELD_MARGIN_MM).columns)
        beamlets, fluence = Beamlets(rays, window), window.taken_from(self.plan.window, self.plan.fluence)
        # Our objectives are not quite the planner's. This cost makes up the difference, so that an unedited plan stays.
        imbalance = beamlets.back(Penalty(self.objectives, self._before[slab], gy).slope(np.zeros_like(gy)))
        cost = -np.where(fluence < _CLOSED_SHARE * self.top_gy, np.minimum(imbalance, 0), imbalance)
        penalty = Penalty(self.objectives, after, gy)
        aperture = window.aperture(rays[is_target | is_moved], _APERTURE_MARGIN_MM)
        freedom = aperture * (fluence / (fluence.mean() + 1e-12) + 0.3) ** -0.3
        start = np.zeros_like(fluence)
        return beamlets.dose(
            optimised(beamlets, penalty.slope, penalty.curvature, start, freedom, _STEPS, -fluence, cost)
        )

    def applied(self, estimate: Estimate) -> Dose:
        """The plan with the change, on its own grid."""
        dose, lattice = self._dose, self.tissue.lattice
        moved, gy = Structure("", estimate.change.values != 0, lattice), dose.gy.copy()
        box, window = dose.grid.box_around(moved.grid.window(-1, tuple(np.add(moved.grid.shape, 2))).corners_mm)
        change_gy = estimate.change.resampled(window, outside=0).values
        is_empty = self.tissue.as_volume(self.tissue.gy == 0)
        uncalculated = np.argwhere((gy[box] == 0) & (change_gy != 0))
        really_zero = nearest(is_empty, lattice.to_index(window.to_lps(uncalculated[:, ::-1]))) > 0
        change_gy[tuple(uncalculated[~really_zero].T)] = 0
        gy[box] = (gy[box] + change_gy).clip(min=0) * (True if dose.coverage is None else dose.coverage[box] > 0)
        return Dose(gy, dose.grid, dose.coverage, replace(dose.delivery, derived="estimated dose after an edit"))
