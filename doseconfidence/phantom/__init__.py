"""A synthetic prostate case with a known deformation."""

from doseconfidence.phantom.case import PelvicCase, pelvic_case

__all__ = ["PelvicCase", "pelvic_case"]
