"""Dose propagation with registration uncertainty, after Heldmann et al. (2026). Needs no torch."""

from doseconfidence.settings import PropagationSettings
from doseconfidence.uncertainty.job import Propagation, propagate
from doseconfidence.uncertainty.structures import ConstraintInterval, DvhEnvelope, Interval

__all__ = ["ConstraintInterval", "DvhEnvelope", "Interval", "Propagation", "PropagationSettings", "propagate"]
