"""What each job's tables show of the table nodes that it left in the scene."""

from collections.abc import Callable
from dataclasses import dataclass

from slicer.i18n import tr as _

from doseconfidence.outcomes import outcome_of, probability_text, value_text

Record = dict[str, str]
_RELATIONS = {"<=": "≤", ">=": "≥"}


@dataclass(frozen=True)
class Column:
    heading: str
    text: Callable[[Record], str]
    sorted_by: str = ""
    """The record's number behind the text, if there is one."""
    is_outcome: bool = False


@dataclass(frozen=True)
class View:
    output: str
    """The key of the run's table node."""
    columns: list[Column]
    needs: str = ""
    """Records in which this is empty are left out."""


def number_in(record: Record, name: str) -> float | None:
    return float(record[name]) if record.get(name) else None


def _value(record: Record, name: str) -> str:
    return value_text(number_in(record, name), number_in(record, "limit"))


def _text(heading: str, name: str) -> Column:
    return Column(heading, lambda record: record.get(name, ""))


def _number(heading: str, name: str) -> Column:
    return Column(heading, lambda record: _value(record, name), name)


def _outcome(name: str, heading: str = "") -> Column:
    def text(record: Record) -> str:
        return outcome_of(record[name], number_in(record, "p_violated"))

    return Column(heading or _("Outcome"), text, is_outcome=True)


def _constraint(record: Record) -> str:
    """It may wrap only after the structure."""
    relation = _RELATIONS.get(record["relation"], record["relation"])
    metric = record["metric"].replace("[", "\N{WORD JOINER}[")
    return f"{record['structure']} " + "\N{NO-BREAK SPACE}".join([metric, relation, f"{float(record['limit']):g}"])


def _interval(record: Record) -> str:
    return f"{_value(record, 'lower')}–{_value(record, 'upper')}" if record.get("lower") else "–"


def _nominal(record: Record) -> str:
    return _value(record, "nominal") + f" ({_interval(record)})" * bool(record.get("lower"))


def _before_and_after(record: Record) -> str:
    return f"{_value(record, 'before')} → {_value(record, 'after')}"


def _check_value(record: Record, name: str) -> str:
    value, limit = number_in(record, name), float(record["tolerance"].split()[-1])
    return f"{value:.0f}" if value is not None and not limit else value_text(value, limit)


def views_of(job: str) -> tuple[View | None, ...]:
    """The table under the conclusion, and two for the details."""
    constraint, note = Column(_("Constraint"), _constraint), _text(_("Note"), "note")
    interval = Column(_("Interval"), _interval, "upper")
    chance = Column(_("P(violated)"), lambda record: probability_text(number_in(record, "p_violated")), "p_violated")
    if job in ("propagate", "accumulate"):
        nominal = Column(_("Nominal"), _nominal, "nominal")
        limits = View("table", [constraint, nominal, chance, _outcome("status")])
        return limits, View("table", [constraint, note], "note"), None
    if job == "impact":
        values = Column(_("Before → after"), _before_and_after, "after")
        margin = Column(_("Margin"), lambda record: value_text(number_in(record, "margin"), 0), "margin")
        edits = [
            Column(_("Edit"), lambda record: f"{float(record['rank']):.0f}. {record['structure']}", "rank"),
            _outcome("verdict", _("Alone")),
            _number(_("Added (cc)"), "added_cc"),
            _number(_("Removed (cc)"), "removed_cc"),
            _number(_("Dice"), "dice"),
            _number(_("Distance (mm)"), "max_distance_mm"),
            _text(_("Most affected"), "most_affected"),
        ]
        return (
            View("table", [constraint, values, chance, _outcome("change")]),
            View("table", [constraint, interval, margin, note]),
            View("details", edits),
        )
    if job in ("register", "check"):
        check = Column(_("Check"), lambda record: ": ".join(filter(None, (record["structure"], record["check"]))))
        before = Column(_("Before"), lambda record: _check_value(record, "before"), "before")
        after = Column(_("After"), lambda record: _check_value(record, "after"), "after")
        return (
            View("details", [check, after, _text(_("Tolerance"), "tolerance"), _outcome("status")]),
            View("details", [check, before, after, note]),
            None,
        )
    if job == "impact-map":
        leeway = Column(_("Leeway (mm)"), lambda record: f"{float(record['leeway_mm']):.1f}", "leeway_mm")
        return View("details", [_text(_("First limit crossed"), "first_crossed"), leeway], "first_crossed"), None, None
    return None, None, None
