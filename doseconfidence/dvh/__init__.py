"""The one DVH implementation, with TG-263 metrics and constraints on them."""

from doseconfidence.dvh.constraint import Constraint, CumulativeLimit, Interval, Judgement, Status, judge
from doseconfidence.dvh.histogram import Curve, Dvh, curve_levels_gy, levels_up_to, require_overlap
from doseconfidence.dvh.job import Evaluation, StructureMetric, as_capped, as_fractionated, evaluate
from doseconfidence.dvh.metric import Measurement, Metric
from doseconfidence.dvh.naming import matching, named, prescriptions_gy_of, sole_match
from doseconfidence.settings import DvhSettings

__all__ = [
    "Constraint",
    "CumulativeLimit",
    "Curve",
    "Dvh",
    "DvhSettings",
    "Evaluation",
    "Interval",
    "Judgement",
    "Measurement",
    "Metric",
    "Status",
    "StructureMetric",
    "as_capped",
    "as_fractionated",
    "curve_levels_gy",
    "evaluate",
    "judge",
    "levels_up_to",
    "matching",
    "named",
    "prescriptions_gy_of",
    "require_overlap",
    "sole_match",
]
