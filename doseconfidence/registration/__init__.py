"""Deformable registration after QueryPhi. torch is imported only when `register` runs."""

from doseconfidence.registration.job import Registration, register
from doseconfidence.settings import RegistrationSettings

__all__ = ["Registration", "RegistrationSettings", "register"]
