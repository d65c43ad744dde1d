"""Deformable registration after QueryPhi. torch is imported only when `register` runs."""

from doseconfidence.registration.checking import Check, check
from doseconfidence.registration.guidance import Counterparts, Start
from doseconfidence.registration.job import Registration, register
from doseconfidence.registration.tolerances import Quality
from doseconfidence.settings import Guided, RegistrationSettings

__all__ = [
    "Check",
    "Counterparts",
    "Guided",
    "Quality",
    "Registration",
    "RegistrationSettings",
    "Start",
    "check",
    "register",
]
