"""What a user chooses about each method. The panels read this before numba is installed, so it stays light."""

from doseconfidence.settings.methods import (
    AccumulationSettings,
    CertaintySettings,
    ConsultSettings,
    DvhSettings,
    Guided,
    ImpactSettings,
    PredictionSettings,
    PropagationSettings,
    RegistrationSettings,
    TrainingSettings,
)
from doseconfidence.settings.option import Option, Settings

__all__ = [
    "AccumulationSettings",
    "CertaintySettings",
    "ConsultSettings",
    "DvhSettings",
    "Guided",
    "ImpactSettings",
    "Option",
    "PredictionSettings",
    "PropagationSettings",
    "RegistrationSettings",
    "Settings",
    "TrainingSettings",
]
