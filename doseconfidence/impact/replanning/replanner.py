"""From edited structures to the change in dose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from doseconfidence.errors import InputError
from doseconfidence.findings import Code, Finding
from doseconfidence.impact.beams.beamlets import Beamlets, Window
from doseconfidence.impact.beams.lattice import occupancy
from doseconfidence.impact.beams.optimiser import optimised
from doseconfidence.impact.replanning.falloff import falloff_change_gy
from doseconfidence.impact.replanning.objectives import Layout, Objectives, Penalty
from doseconfidence.impact.replanning.plan import FIELD_MARGIN_MM, DoseVoxels, FittedPlan
from doseconfidence.impact.replanning.targets import Occupancies, Target, planning_targets
from doseconfidence.runtime.progress import Progress, span
from doseconfidence.space import Array, Dose, Structure, Volume
from doseconfidence.space.dose_metadata import Derivation
from doseconfidence.space.interpolation import nearest

MOST_OARS = 16
_SLAB_MM = 25.0
"""Coplanar beams tie slices together only by their divergence and scatter, so all beyond this keep their dose."""
_APERTURE_MARGIN_MM = 8.0
_STEPS = 22
_CLOSED_PROPORTION = 0.007
"""A beamlet with less fluence than this proportion of the target's dose counts as closed."""
# The farther from the edit, the more the change hangs on objectives that we only guess, and the less of it we claim.
_NEAR_TRUST, _FAR_TRUST, _TRUST_MM = 0.88, 0.62, 15.0
_ACTIVITY_MM = 6.0
_USUAL_MISFIT = 0.025
"""Of the target's dose."""
_MOST_MISFIT_RATIO = 2.5
_MOST_UNSCANNED_PROPORTION = 0.1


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
        oars: Mapping[Structure, bool],
        progress: Progress,
    ) -> None:
        """`oars` tells for each whether only its hot spot is limited. The first few in the dose get objectives."""
        self._dose, self.dose_voxels = dose, DoseVoxels.of(dose, ct)
        dose_voxels = self.dose_voxels
        self._oars: list[Structure] = []
        self.partial_volumes = {each: occupancy(each, dose_voxels.lattice) for each in targets}
        self.targets = planning_targets(dose_voxels, self.partial_volumes)
        if not self.targets:
            raise InputError(
                "the plan gives no dose to any target"
                if targets
                else "no structure is named as a target; say which is one"
            )
        for each in oars:
            is_body = each.volume_cc > 0.5 * len(dose_voxels.gy) * dose_voxels.lattice.voxel_cc
            if (
                len(self._oars) < MOST_OARS
                and not is_body
                and (partial_volumes := occupancy(each, dose_voxels.lattice)).any()
            ):
                self._oars.append(each)
                self.partial_volumes[each] = partial_volumes
        self._before = self._layout({})
        self.plan = FittedPlan.of(dose_voxels, self._before.untreated < 1, span(progress, 0, 0.9))
        self.objectives = Objectives.of(self.plan, dose_voxels.gy, self._before, [oars[each] for each in self._oars])
        self.top_gy = float(self.objectives.aims_gy[0])
        self.misfit_ratio = float(np.clip(self.plan.misfit_gy / (_USUAL_MISFIT * self.top_gy), 1, _MOST_MISFIT_RATIO))
        self.has_beams = self.misfit_ratio < _MOST_MISFIT_RATIO
        self._slices = dose_voxels.voxels // np.prod(dose_voxels.lattice.shape[1:])

    @property
    def cautions(self) -> list[Finding]:
        found = [] if self.has_beams else [Code.BEAMS_DO_NOT_FIT(misfit_gy=self.plan.misfit_gy)]
        if self.dose_voxels.unscanned_proportion > _MOST_UNSCANNED_PROPORTION:
            found.append(Code.NO_CT_THERE(proportion=self.dose_voxels.unscanned_proportion))
        return found

    def shape_of(self, target: Target, edited: Occupancies) -> Structure:
        partial_volumes = target.after(self.partial_volumes, edited, self.dose_voxels.lattice.spacing_mm[::-1])
        return replace(target.structure, mask=partial_volumes >= 0.5, grid=self.dose_voxels.lattice)

    def _layout(self, edited: Occupancies) -> Layout:
        spacing_mm = self.dose_voxels.lattice.spacing_mm[::-1]
        targets = [
            self.dose_voxels.of_volume(each.after(self.partial_volumes, edited, spacing_mm)) for each in self.targets
        ]
        return Layout.of(
            targets, [self.dose_voxels.of_volume(edited.get(each, self.partial_volumes[each])) for each in self._oars]
        )

    def estimate(self, edited: Occupancies) -> Estimate:
        """`edited` are the new partial volumes of the structures that change."""
        dose_voxels, after = self.dose_voxels, self._layout(edited)
        is_moved = np.any(np.not_equal(self._before.targets, after.targets), 0)
        change_gy = np.zeros_like(dose_voxels.gy)
        if not self.has_beams:
            change_gy = falloff_change_gy(dose_voxels, self._before, after)
        elif is_moved.any():
            slices, reach = self._slices[is_moved], _SLAB_MM / dose_voxels.lattice.spacing_mm[2]
            slab = slice(*np.searchsorted(self._slices, [slices[0] - reach, slices[-1] + reach]))
            change_gy[slab] = self._replanned(slab, after[slab], is_moved[slab]) * self._trust(slab, is_moved)
        change = Volume(dose_voxels.as_volume(np.maximum(change_gy, -dose_voxels.gy)), dose_voxels.lattice)
        return Estimate(change, self.top_gy, self.misfit_ratio)

    def _trust(self, slab: slice, is_moved: Array) -> Array:
        lattice, first, last = self.dose_voxels.lattice, *self._slices[slab][[0, -1]]
        away_mm = ndimage.distance_transform_edt(
            ~self.dose_voxels.as_volume(is_moved)[first : last + 1], lattice.spacing_mm[::-1]
        )
        away_mm = away_mm.ravel()[self.dose_voxels.voxels[slab] - first * away_mm[0].size]
        return _FAR_TRUST + (_NEAR_TRUST - _FAR_TRUST) * np.exp(-away_mm / _TRUST_MM)

    def _replanned(self, slab: slice, after: Layout, is_moved: Array) -> Array:
        rays, gy, is_target = self.plan.rays[slab], self.dose_voxels.gy[slab], after.untreated < 1
        rows = Window.around(rays[is_moved], FIELD_MARGIN_MM).rows
        window = Window(rows, Window.around(rays[is_target | is_moved], FIELD_MARGIN_MM).columns)
        beamlets, fluence = Beamlets(rays, window), window.taken_from(self.plan.window, self.plan.fluence)
        # Our objectives are not quite the planner's. This cost makes up the difference, so that an unedited plan stays.
        imbalance = beamlets.back(Penalty(self.objectives, self._before[slab], gy).slope(np.zeros_like(gy)))
        cost = -np.where(fluence < _CLOSED_PROPORTION * self.top_gy, np.minimum(imbalance, 0), imbalance)
        penalty = Penalty(self.objectives, after, gy)
        aperture = window.aperture(rays[is_target | is_moved], _APERTURE_MARGIN_MM)
        freedom = aperture * (fluence / (fluence.mean() + 1e-12) + 0.3) ** -0.3
        start = np.zeros_like(fluence)
        return beamlets.dose(
            optimised(beamlets, penalty.slope, penalty.curvature, start, freedom, _STEPS, -fluence, cost)
        )

    def applied(self, estimate: Estimate) -> Dose:
        """The plan with the change, on its own grid."""
        dose, lattice = self._dose, self.dose_voxels.lattice
        moved, gy = Structure("", estimate.change.values != 0, lattice), dose.gy.copy()
        box, window = dose.grid.box_around(moved.grid.window(-1, tuple(np.add(moved.grid.shape, 2))).corners_mm)
        change_gy = estimate.change.resampled(window, outside=0).values
        is_empty = self.dose_voxels.as_volume(self.dose_voxels.gy == 0)
        uncalculated = np.argwhere((gy[box] == 0) & (change_gy != 0))
        really_zero = nearest(is_empty, lattice.to_index(window.to_lps(uncalculated[:, ::-1]))) > 0
        change_gy[tuple(uncalculated[~really_zero].T)] = 0
        gy[box] = (gy[box] + change_gy).clip(min=0) * (True if dose.coverage is None else dose.coverage[box] > 0)
        return Dose(gy, dose.grid, dose.coverage, replace(dose.metadata, derivation=Derivation.ESTIMATED))
