"""Where a plan's beams come from, judged by the streaks in its dose."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from doseconfidence.impact.beams.beamlets import Beamlets, Window
from doseconfidence.impact.beams.optimiser import optimised
from doseconfidence.impact.beams.rays import Rays
from doseconfidence.space import Array

ARC_ANGLES_DEG = np.arange(0.0, 360, 15)
_CANDIDATES_DEG = np.arange(0.0, 360, 5)
_MARGIN_MM = 15.0
_PIXEL_MM = 2.0
_STEPS = 60
_HELD_OUT_EVERY = 5
_TOLERATED_LOSS = 1.06
"""A beam goes if the misfit grows by less than this without it."""
_ARC_HANDICAP = 1.25
"""An arc has the freedom to fit what the model lacks, so it must win by this much."""
_MOST_KEPT_IN_A_ROW = 3


@dataclass(frozen=True, eq=False)
class _Trial:
    detail: Array
    """For each beam, how much fine structure it explains."""
    misfit: float
    """In voxels that were left out of the fit."""

    @classmethod
    def of(cls, rays: Rays, dose: Array, window: Window, aperture: Array) -> "_Trial":
        beamlets, is_fitted = Beamlets(rays, window, _PIXEL_MM), np.arange(len(dose)) % _HELD_OUT_EVERY > 0
        weights, start = is_fitted.astype(np.float32), np.zeros(aperture.shape)
        fluence = optimised(beamlets, lambda found: weights * (found - dose), weights, start, aperture, _STEPS)
        ripple = fluence - ndimage.uniform_filter1d(fluence, 5, axis=2)
        misfit = np.abs(beamlets.dose(fluence) - dose)[~is_fitted].mean()
        return cls(np.sqrt((ripple**2 * beamlets.back(weights)).sum((0, 2))), float(misfit))


def _peaks_deg(detail: Array) -> Array:
    before, after = np.roll(detail, 1), np.roll(detail, -1)
    at = (detail > before) & (detail >= after)
    offsets = (after - before)[at] / (2 * (2 * detail - before - after)[at])
    return (_CANDIDATES_DEG[at] + offsets * _CANDIDATES_DEG[1]) % 360


def beam_angles_deg(rays_at: Callable[[Array], Rays], dose: Array, is_treated: Array) -> Array:
    """Those of static beams, or `ARC_ANGLES_DEG` where these fit better. `rays_at(angles)` are for the same voxels."""

    def trial_of(angles_deg: Array) -> Callable[[Array | slice], _Trial]:
        rays = rays_at(angles_deg)
        window = Window.around(rays[is_treated], _MARGIN_MM)
        aperture = window.aperture(rays[is_treated], _MARGIN_MM)
        return lambda beams: _Trial.of(rays[:, beams], dose, window, aperture[:, beams])

    angles_deg = _peaks_deg(trial_of(_CANDIDATES_DEG)(slice(None)).detail)
    if not len(angles_deg):
        return ARC_ANGLES_DEG
    # Each beam leaves a ghost from the opposite side, which only attenuation and divergence tell apart.
    trial_with, kept, needed, in_a_row = trial_of(angles_deg), np.arange(len(angles_deg)), [], 0  # type: ignore[var-annotated]
    best = trial_with(kept)
    while in_a_row < _MOST_KEPT_IN_A_ROW and len(kept) > max(len(needed), 1):
        weakest = next(beam for beam in kept[np.argsort(best.detail)] if beam not in needed)
        without = trial_with(kept[kept != weakest])
        if without.misfit < _TOLERATED_LOSS * best.misfit:
            best, kept, in_a_row = without, kept[kept != weakest], 0
        else:
            needed, in_a_row = [*needed, weakest], in_a_row + 1
    is_arc = _ARC_HANDICAP * trial_of(ARC_ANGLES_DEG)(slice(None)).misfit < best.misfit
    return ARC_ANGLES_DEG if is_arc else angles_deg[kept]
