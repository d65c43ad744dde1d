"""Each result in one line, with how urgent it is."""

from collections.abc import Iterable

from doseconfidence.dvh import Status
from doseconfidence.impact import Impact, ImpactMap
from doseconfidence.impact.leeway import FARTHEST_MM
from doseconfidence.impact.verdict import Change, Verdict
from doseconfidence.outcomes import Conclusion, Severity, outcome_of, severity_of, tally, worst_of
from doseconfidence.registration import Quality
from doseconfidence.registration.findings import CHECK_ADVICE
from doseconfidence.report.wording import caution_sentences, dose_source_sentences, leeway_caveats
from doseconfidence.uncertainty import Propagation

_MOST_NAMED = 3


def _named(names: Iterable[str]) -> str:
    *others, last = distinct = list(dict.fromkeys(names))
    if len(distinct) > _MOST_NAMED:
        return f"{len(distinct)} structures"
    return f"{', '.join(others)} and {last}" if others else last


def propagation_conclusion(result: Propagation, remarks: str = "") -> Conclusion:
    outcomes = [outcome_of(each.status, each.interval.p_violated) for each in result.constraints]
    if not outcomes:
        return Conclusion(Severity.NEUTRAL, "The dose is mapped. No limits were given", remarks)
    severities = list(map(severity_of, outcomes))
    is_doubtful = any(each.cautions for each in (result.nominal.delivery, *(own.delivery for own in result.terms)))
    return Conclusion(worst_of(severities + [Severity.WARNING] * is_doubtful), tally(outcomes, "limit"), remarks)


def quality_conclusion(quality: Quality, remarks: str = "") -> Conclusion:
    judged = [str(each.status) for each in quality.findings if each.status is not Status.NOT_EVALUATED]
    if Status.VIOLATED not in judged and not quality.is_checked_on_anatomy:
        advice = f"{remarks} {CHECK_ADVICE}".strip()
        return Conclusion(Severity.UNKNOWN, "No voxel folds, but the accuracy is not checked", advice)
    return Conclusion(worst_of(map(severity_of, judged)), tally(judged, "evaluated check"), remarks)


def _impact_headline(result: Impact) -> str:
    if result.overwritten:
        return f"No verdict: {_named(each.tissue.name for each in result.overwritten)} painted over"
    findings = {
        "{} past a limit": [each for each in result.changes if each.change is Change.BREACHED],
        "{} back within a limit": [each for each in result.changes if each.change is Change.CURED],
        "{} further past a limit": [each for each in result.changes if each.is_worsening_breach],
        "{} still past a limit": [
            each for each in result.changes if each.change is Change.STILL_VIOLATED and not each.is_worsening_breach
        ],
        "{} at risk": [each for each in result.changes if each.is_near],
    }
    parts = [text.format(_named(each.structure for each in found)) for text, found in findings.items() if found]
    if result.verdict is Verdict.NO_CHANGE:
        parts.insert(0, "no limit is crossed" if result.edits or result.dose_change else "nothing was edited")
    return f"{result.verdict.capitalize()}{': ' * bool(parts)}{'; '.join(parts)}"


def impact_conclusion(result: Impact) -> Conclusion:
    cautions = caution_sentences(result.planned_delivery)
    is_unsafe = any(each.is_near or each.change is Change.STILL_VIOLATED for each in result.changes)
    needs_care = cautions or result.trimmings or is_unsafe
    severity = severity_of(result.verdict)
    if result.overwritten or (needs_care and severity is Severity.FINE):
        severity = Severity.WARNING
    edited = [f"Edited: {_named(each.before.name for each in result.edits)}."] if result.edits else []
    remarks = [
        *cautions,
        *result.caveats,
        *edited * (not result.overwritten),
        *dose_source_sentences(result) * bool(result.dose_change),
    ]
    return Conclusion(severity, _impact_headline(result), " ".join(remarks))


def leeway_conclusion(result: ImpactMap) -> Conclusion:
    tight, name = [each for each in result.patches if each.constraint], result.target.name
    caveats = [*caution_sentences(result.dose.delivery), *leeway_caveats(result)]
    if not tight:
        headline = f"{name} has at least {FARTHEST_MM:g} mm of leeway everywhere"
        return Conclusion(Severity.WARNING if caveats else Severity.FINE, headline, " ".join(caveats))
    places = f"By estimate, {len(tight)} of {len(result.patches)} places have under {FARTHEST_MM:g} mm."
    headline = f"{name} has {tight[0].leeway_mm:.1f} mm of leeway at its tightest"
    return Conclusion(Severity.WARNING, headline, " ".join([places, *caveats]))
