"""The one DVH implementation, with TG-263 metrics and constraints on them."""

from doseconfidence.dvh.constraint import Constraint, Judgement, Status, judge
from doseconfidence.dvh.histogram import Dvh, curve_levels_gy, require_overlap, sample_points
from doseconfidence.dvh.job import StructureMetric, measure_structures
from doseconfidence.dvh.metric import Measurement, Metric
from doseconfidence.dvh.naming import is_target, matching, prescription_gy_of, sole_match

__all__ = [
    "Constraint",
    "Dvh",
    "Judgement",
    "Measurement",
    "Metric",
    "Status",
    "StructureMetric",
    "curve_levels_gy",
    "is_target",
    "judge",
    "matching",
    "measure_structures",
    "prescription_gy_of",
    "require_overlap",
    "sample_points",
    "sole_match",
]
