"""A plan from nothing: equally spaced beams and generic objectives."""

import numpy as np

from doseconfidence.impact.beams.beamlets import Beamlets, Window
from doseconfidence.impact.beams.optimiser import optimised
from doseconfidence.impact.beams.rays import Rays
from doseconfidence.space import Array, Grid

BEAM_COUNT = 9
_APERTURE_MARGIN_MM = 8.0
# Weights are for each voxel, relative to one of a target.
_TISSUE_WEIGHT = 0.015
_TISSUE_ALLOWANCE = 0.4
"""Of the highest prescription."""


class Planner:
    """`aims` is the prescription in each voxel, 0 outside the targets. Doses come in its unit."""

    def __init__(self, lattice: Grid, density: Array, body: Array, aims: Array) -> None:
        self._body, self._aims = body, aims[body].astype(np.float32)
        isocentre_mm = lattice.to_lps(np.argwhere(aims > 0).mean(0)[::-1])[0]
        angles_deg = np.arange(BEAM_COUNT) * 360 / BEAM_COUNT
        rays = Rays.through(density, lattice, np.flatnonzero(body), isocentre_mm, angles_deg)
        window = Window.around(rays[self._aims > 0], _APERTURE_MARGIN_MM)
        self._beamlets = Beamlets(rays, window)
        self._aperture = window.aperture(rays[self._aims > 0], _APERTURE_MARGIN_MM)
        self._fluence = self._aperture.astype(np.float32)
        self._fluence *= self._aims[self._aims > 0].mean() / self._beamlets.dose(self._fluence)[self._aims > 0].mean()

    @property
    def dose(self) -> Array:
        """Of open fields at first, then of the last optimisation."""
        dose = np.zeros(self._body.shape, np.float32)
        dose[self._body] = self._beamlets.dose(self._fluence)
        return dose

    def optimise(self, oars: Array, organ_weight: float, steps: int) -> Array:
        """Go on from the last plan, sparing the `oars` (partial volumes) outside the targets. Returns its dose."""
        is_target = self._aims > 0
        held = np.where(is_target, 1, organ_weight * oars[self._body]).astype(np.float32)
        capped, cap = np.float32(_TISSUE_WEIGHT) * ~is_target, np.float32(_TISSUE_ALLOWANCE) * self._aims.max()

        def slope(dose: Array) -> Array:
            return held * (dose - self._aims) + capped * np.maximum(dose - cap, 0)

        self._fluence = optimised(self._beamlets, slope, held + capped, self._fluence, self._aperture, steps)
        return self.dose
