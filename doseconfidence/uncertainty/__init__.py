"""Dose propagation with registration uncertainty, after Heldmann et al. (2026). Needs no torch."""

from doseconfidence.dvh import Interval
from doseconfidence.settings import AccumulationSettings, PropagationSettings
from doseconfidence.uncertainty.bands import DvhBands
from doseconfidence.uncertainty.intervals import ConstraintInterval
from doseconfidence.uncertainty.job import Propagation, accumulate, propagate
from doseconfidence.uncertainty.maps import certainty_map, on_grid
from doseconfidence.uncertainty.model import Course

__all__ = [
    "AccumulationSettings",
    "ConstraintInterval",
    "Course",
    "DvhBands",
    "Interval",
    "Propagation",
    "PropagationSettings",
    "accumulate",
    "certainty_map",
    "on_grid",
    "propagate",
]
