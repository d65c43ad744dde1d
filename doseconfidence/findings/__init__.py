"""What a job has to tell beside its numbers, and how urgent that is. It imports nothing heavy."""

from doseconfidence.findings.catalogue import Code, Finding
from doseconfidence.findings.outcomes import Conclusion, Severity

__all__ = ["Code", "Conclusion", "Finding", "Severity"]
