"""The one DVH implementation, with TG-263 metrics and constraints on them."""

from doseconfidence.dvh.constraint import Constraint, Judgement, Status, judge
from doseconfidence.dvh.histogram import Dvh, sample_points
from doseconfidence.dvh.metric import Measurement, Metric
from doseconfidence.dvh.naming import is_target, matching, prescription_gy_of

__all__ = [
    "Constraint",
    "Dvh",
    "Judgement",
    "Measurement",
    "Metric",
    "Status",
    "is_target",
    "judge",
    "matching",
    "prescription_gy_of",
    "sample_points",
]
