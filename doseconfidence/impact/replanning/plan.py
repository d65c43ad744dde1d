"""Beams and fluence that reproduce a given dose."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from doseconfidence.errors import InputError
from doseconfidence.impact.beams.beamlets import Beamlets, Window
from doseconfidence.impact.beams.directions import beam_angles_deg
from doseconfidence.impact.beams.lattice import body_in, box_corners_mm, density_on, lattice_over
from doseconfidence.impact.beams.optimiser import optimised
from doseconfidence.impact.beams.rays import Rays
from doseconfidence.runtime.progress import Progress
from doseconfidence.space import Array, Dose, Grid, Volume

FIELD_MARGIN_MM = 15.0
_MOST_VOXELS = 700_000
_VOXELS_FOR_DIRECTIONS = 30_000
_STEPS = 100
# Proportions of the highest dose:
_FAINT = 0.03
_TREATED = 0.8


@dataclass(frozen=True, eq=False)
class DoseVoxels:
    """The voxels of a lattice whose dose is known and can change."""

    lattice: Grid
    density: Array
    voxels: Array
    """Flat indices, so they run from inferior to superior."""
    gy: Array
    unscanned_proportion: float
    """Of those with more than a faint dose."""

    @classmethod
    def of(cls, dose: Dose, ct: Volume | None) -> "DoseVoxels":
        """Where there is no CT, all that has dose is water."""
        if not dose.gy.any():
            raise InputError("the plan gives no dose")
        lattice = lattice_over(dose.grid, dose.grid.corners_mm if dose.gy.all() else _reach_mm(dose), _MOST_VOXELS)
        own = dose.resampled(lattice)
        has_dose = own.gy > 0
        density, unscanned = body_in(has_dose).astype(np.float32), np.ones(lattice.shape, bool)
        if ct:
            unscanned = lattice.evaluate(ct.grid.contains) == 0
            density = np.where(unscanned, density, density_on(lattice, ct))
        # Planning systems write 0 where they did not calculate. Only a dose that fades to 0 is really 0 there.
        nearest = ndimage.distance_transform_edt(~has_dose, lattice.spacing_mm[::-1], False, True)
        has_faded = (own.gy[tuple(nearest)] < _FAINT * own.gy.max()) & (body_in(density) if ct else False)
        voxels = np.flatnonzero((has_dose | has_faded) & (True if own.coverage is None else own.coverage > 0))
        return cls(
            lattice, density, voxels, own.gy.ravel()[voxels], float(unscanned[own.gy > _FAINT * own.gy.max()].mean())
        )

    def of_volume(self, values: Array) -> Array:
        return values.ravel()[self.voxels]

    def as_volume(self, values: Array) -> Array:
        volume = np.zeros(self.lattice.shape, values.dtype)
        volume.ravel()[self.voxels] = values
        return volume


def _reach_mm(dose: Dose, beyond_mm: float = 40) -> Array:
    """The box with dose, lengthened along the patient as far as the dose's grid goes."""
    corners_mm, ends_mm = box_corners_mm(dose.gy > 0, dose.grid), box_corners_mm(dose.gy >= 0, dose.grid)[:, 2]
    longer_mm = np.concatenate([corners_mm + np.array([0, 0, step_mm]) for step_mm in (-beyond_mm, beyond_mm)])
    longer_mm[:, 2] = longer_mm[:, 2].clip(ends_mm.min(), ends_mm.max())
    return longer_mm


@dataclass(frozen=True, eq=False)
class FittedPlan:
    angles_deg: Array
    rays: Rays
    """For the voxels of the tissue."""
    window: Window
    beamlets: Beamlets
    fluence: Array
    misfit_gy: float
    """The mean absolute difference from the given dose, where that is more than faint."""

    @classmethod
    def of(cls, dose_voxels: DoseVoxels, is_target: Array, progress: Progress) -> "FittedPlan":
        gy, lattice = dose_voxels.gy, dose_voxels.lattice
        # The plan may treat more than the targets that we were given.
        is_treated, is_lit = is_target | (gy >= _TREATED * gy.max()), gy > _FAINT * gy.max()
        isocentre_mm = lattice.to_lps(np.argwhere(dose_voxels.as_volume(is_target)).mean(0)[::-1])[0]
        # At the skin, the build-up would be mistaken for streaks.
        is_telling = is_lit & dose_voxels.of_volume(ndimage.binary_erosion(dose_voxels.as_volume(gy > 0)))
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(is_telling))[:_VOXELS_FOR_DIRECTIONS]
        chosen = np.union1d(chosen, np.flatnonzero(is_treated)[::20])

        def rays_at(angles_deg: Array) -> Rays:
            progress(0.1, "Finding the plan's beams")
            return Rays.through(dose_voxels.density, lattice, dose_voxels.voxels[chosen], isocentre_mm, angles_deg)

        angles_deg = beam_angles_deg(rays_at, gy[chosen], is_treated[chosen])
        progress(0.7, "Fitting the plan")
        rays = Rays.through(dose_voxels.density, lattice, dose_voxels.voxels, isocentre_mm, angles_deg)
        window = Window.around(rays[is_treated], FIELD_MARGIN_MM)
        beamlets, aperture = Beamlets(rays, window), window.aperture(rays[is_treated], FIELD_MARGIN_MM)
        fluence = optimised(beamlets, lambda found: found - gy, np.ones_like(gy), aperture * 0, aperture, _STEPS)
        return cls(
            angles_deg, rays, window, beamlets, fluence, float(np.abs(beamlets.dose(fluence) - gy)[is_lit].mean())
        )
