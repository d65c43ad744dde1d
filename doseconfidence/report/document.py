"""A report's parts. Everything that is not `Html` is text, and is escaped."""

import datetime
import html
import json
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from doseconfidence import __version__
from doseconfidence.findings import Finding
from doseconfidence.findings.outcomes import COLOURS, Conclusion, severity_of
from doseconfidence.io.provenance import Source

FORMAT_VERSION = 1
_LONGEST_UNBROKEN = 28
_LIBRARIES = ("numpy", "scipy", "numba", "SimpleITK", "pydicom", "torch")


class Html(str):
    """Markup that is safe as it stands."""


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """In an attribute's name, `_` stands for `-`, and is dropped at the end (`class_`)."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"' for key, value in attributes.items()
    )
    content = "".join(child if isinstance(child, Html) else html.escape(str(child)) for child in children)
    return Html(f"<{name}{written}>" if name in ("img", "meta") else f"<{name}{written}>{content}</{name}>")


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    head = tag("thead", tag("tr", *(tag("th", column) for column in columns)))
    return tag("table", head, tag("tbody", *(tag("tr", *map(_cell, row)) for row in rows)))


def _cell(content: object) -> Html:
    """Only long text may wrap."""
    return tag("td", content) if len(str(content)) > _LONGEST_UNBROKEN else tag("td", content, class_="short")


def number(value: float | None, decimals: int = 2) -> str:
    return "–" if value is None else f"{value:.{decimals}f}"


def badge(outcome: str) -> Html:
    return tag("span", outcome, class_="badge", style=f"background:{COLOURS[severity_of(outcome)]}")


def banner(conclusion: Conclusion) -> Html:
    content = tag("strong", conclusion.headline), tag("div", conclusion.remarks)
    return tag("div", *content, class_="banner", style=f"background:{COLOURS[conclusion.severity]}")


@dataclass(frozen=True)
class Report:
    job: str
    title: str
    data: dict[str, Any]
    summary: Sequence[Html]
    """The conclusion and the limits, for the page that is signed."""
    details: Sequence[Html] = ()
    appendix: Sequence[Html] = ()
    """How it was calculated."""
    sources: Sequence[Source] = ()
    findings: Sequence[Finding] = ()


def settings_table(settings: Mapping[str, object]) -> list[Html]:
    def shown(value: object) -> str:
        if isinstance(value, tuple):
            return (
                ", ".join(" ".join(map(str, each)) if isinstance(each, tuple) else str(each) for each in value) or "–"
            )
        return "–" if value is None else str(value)

    rows = [
        (
            name.replace("_share", " proportion").replace("_gy", " (Gy)").replace("_mm", " (mm)").replace("_", " "),
            shown(value),
        )
        for name, value in settings.items()
    ]
    return [tag("h2", "Settings"), table(("Setting", "Value"), rows)]


def assumptions(sentences: Iterable[str]) -> list[Html]:
    return [tag("h2", "Assumptions"), tag("ul", *(tag("li", each) for each in sentences))]


def _inputs(report: Report) -> list[Html]:
    rows = [
        (
            each.role,
            tag(
                "span",
                ", ".join(filter(None, (each.name, each.description))),
                *(tag("div", note, class_="note") for note in each.findings),
                class_="source",
            ),
            tag("code", each.sha256),
        )
        for each in report.sources
    ]
    return [tag("h2", "Inputs"), table(("Input", "Read as", "SHA-256"), rows)] if rows else []


def _names(report: Report) -> list[Html]:
    """Of the patient and the plans, in a report that is identified."""
    named = [("Patient", each.patient) for each in report.sources]
    named += [("Plan", each.name) for each in report.sources if each.role.startswith("plan of")]
    return [tag("div", tag("strong", f"{label}: "), name) for label, name in dict.fromkeys(named) if name]


def _after_summary(report: Report) -> list[Html]:
    details, appendix = report.details, [*report.appendix, *_inputs(report)]
    return [
        *([tag("div", *details, class_="details")] if details else []),
        *([tag("div", tag("h2", "Appendix", class_="part"), *appendix)] if appendix else []),
    ]


def as_section(report: Report) -> Html:
    return tag("section", tag("h1", report.title), *_names(report), *report.summary, *_after_summary(report))


def data_of(report: Report) -> dict[str, Any]:
    inputs = [
        {key: value for key, value in vars(each).items() if value and key != "findings"}
        | {"notes": list(map(str, each.findings))}
        for each in report.sources
    ]
    findings = [
        {"code": each.code.name.lower(), "severity": each.severity, "text": str(each)} for each in report.findings
    ]
    return report.data | {"inputs": inputs, "findings": findings}


def _versions() -> dict[str, str]:
    loaded = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    return {"Python": platform.python_version()} | loaded


def json_text(report: Report, files: Sequence[str]) -> str:
    head = {"format_version": FORMAT_VERSION, "doseconfidence_version": __version__, "job": report.job}
    return (
        json.dumps(head | data_of(report) | {"versions": _versions(), "files": list(files)}, indent=1, allow_nan=False)
        + "\n"
    )


def html_page(report: Report) -> str:
    style = Html(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", report.title),
        tag("style", style),
    )
    versions = ", ".join(f"{name} {version}" for name, version in _versions().items())
    footer = tag("footer", f"DoseConfidence {__version__} ({versions}). Research software, not a medical device.")
    made = tag("div", f"Written on {datetime.date.today()} by DoseConfidence {__version__}", class_="note")
    signing = tag("div", *(tag("span", each) for each in ("Reviewed by", "Signature", "Date")), class_="signing")
    first = [tag("h1", report.title), *_names(report), made, *report.summary, signing]
    return "<!doctype html>\n" + tag("html", head, tag("body", *first, *_after_summary(report), footer), lang="en")
