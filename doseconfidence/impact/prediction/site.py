"""What a network was trained on, and whether a patient is like that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from doseconfidence.dvh import sole_match
from doseconfidence.dvh.naming import are_mirrored
from doseconfidence.errors import InputError
from doseconfidence.impact.prediction.anatomy import GENERAL_CHANNELS, Anatomy
from doseconfidence.settings.limits import MAX_DOSE_GY, MAX_STRUCTURES
from doseconfidence.space import Array, Structure

_LEAST_ORGANS = 2
_PRESCRIPTION_TOLERANCE = 0.06
_PLACE_TOLERANCE_MM = 25.0


def organs_named(names: Sequence[str], structures: Sequence[Structure]) -> list[Structure | None]:
    return [None if isinstance(found := sole_match(name, structures), str) else found for name in names]


def mirrored_channels(organs: Sequence[str]) -> list[int]:
    """The order of the channels in which left and right organs are exchanged."""
    mapped = [
        next((n for n, other in enumerate(organs) if are_mirrored(own, other)), m) for m, own in enumerate(organs)
    ]
    return [*range(GENERAL_CHANNELS), *(GENERAL_CHANNELS + each for each in mapped)]


def places_mm(anatomy: Anatomy, organs: Sequence[Array]) -> Array:
    """(organs, 3): from the targets' centre to each organ's. NaN for an organ that is absent."""

    def centre_mm(mask: Array) -> Array:
        return anatomy.lattice.to_lps(np.argwhere(mask).mean(0)[::-1])[0] if mask.any() else np.full(3, np.nan)

    return np.reshape([centre_mm(each > 0) for each in organs], (-1, 3)) - centre_mm(anatomy.aims > 0)


@dataclass(frozen=True)
class Site:
    organs: list[str]
    prescriptions_gy: list[float]
    """The least and the greatest of the patients' highest prescriptions."""
    places_mm: list[list[list[float]]]
    """The least and the greatest of `places_mm`."""

    @classmethod
    def stated_in(cls, card: Mapping[str, Any]) -> "Site":
        try:
            site = cls(**card["site"])
            (least_gy, greatest_gy), ends_mm = site.prescriptions_gy, np.array(site.places_mm)
            if (
                isinstance(site.organs, list)
                and len(site.organs) <= MAX_STRUCTURES
                and all(isinstance(name, str) for name in site.organs)
                and 0 < least_gy <= greatest_gy <= MAX_DOSE_GY
                and ends_mm.shape == ((2, len(site.organs), 3) if site.organs else (2, 0))
                and np.isfinite(ends_mm).all()
            ):
                return site
        except (KeyError, TypeError, ValueError):
            pass
        raise InputError("it is damaged: its card does not describe the site that it was trained on")

    def objection(self, anatomy: Anatomy, organs: Sequence[Array]) -> str:
        """Why the patient is not of this site; empty if they are."""
        least_gy, greatest_gy = self.prescriptions_gy
        if (
            not least_gy * (1 - _PRESCRIPTION_TOLERANCE)
            <= anatomy.top_gy
            <= greatest_gy * (1 + _PRESCRIPTION_TOLERANCE)
        ):
            trained = " to ".join(dict.fromkeys(f"{gy:g}" for gy in self.prescriptions_gy))
            return f"it was trained on prescriptions of {trained} Gy, not {anatomy.top_gy:g} Gy"
        found_mm, (least_mm, greatest_mm) = places_mm(anatomy, organs), np.array(self.places_mm)
        if np.isfinite(found_mm[:, 0]).sum() < (needed := min(_LEAST_ORGANS, len(self.organs))):
            return f"it needs at least {needed} of {', '.join(self.organs)}"
        astray = ((found_mm < least_mm - _PLACE_TOLERANCE_MM) | (found_mm > greatest_mm + _PLACE_TOLERANCE_MM)).any(1)
        return f"the targets lie elsewhere, seen from {self.organs[astray.argmax()]}" if astray.any() else ""
