"""One HTML and one JSON rendering of each result. Neither names a file or a patient unless its sources do."""

from doseconfidence.report.certainty import certainty_report
from doseconfidence.report.document import Report, html_page, json_text
from doseconfidence.report.evaluation import evaluation_report
from doseconfidence.report.impact import impact_report
from doseconfidence.report.leeway import impact_map_report
from doseconfidence.report.prediction import prediction_report
from doseconfidence.report.propagation import propagation_report
from doseconfidence.report.registration import check_report, registration_report

__all__ = [
    "Report",
    "certainty_report",
    "check_report",
    "evaluation_report",
    "html_page",
    "impact_map_report",
    "impact_report",
    "json_text",
    "prediction_report",
    "propagation_report",
    "registration_report",
]
