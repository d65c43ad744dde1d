"""Whether a contour edit crosses a dose limit, after Willmann et al. (2025). Needs no torch."""

from doseconfidence.impact.edits import Edit
from doseconfidence.impact.job import DoseSource, Impact, assess_edits
from doseconfidence.impact.verdict import Change, ConstraintChange, Verdict
from doseconfidence.settings import ImpactSettings

__all__ = ["Change", "ConstraintChange", "DoseSource", "Edit", "Impact", "ImpactSettings", "Verdict", "assess_edits"]
