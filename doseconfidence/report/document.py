"""A report's parts. Everything that is not `Html` is text, and is escaped."""

import html
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from doseconfidence import __version__

FORMAT_VERSION = 1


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
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("thead", tag("tr", *(tag("th", column) for column in columns))), tag("tbody", *body))


def number(value: float | None, decimals: int = 2) -> str:
    return "–" if value is None else f"{value:.{decimals}f}"


def badge(outcome: str) -> Html:
    return tag("span", outcome, class_=f"badge {outcome.replace(' ', '-')}")


@dataclass(frozen=True)
class Report:
    job: str
    title: str
    data: dict[str, Any]
    body: Sequence[Html]


def json_text(report: Report, files: Sequence[str]) -> str:
    head = {"format_version": FORMAT_VERSION, "doseconfidence_version": __version__, "job": report.job}
    return json.dumps(head | report.data | {"files": list(files)}, indent=1, allow_nan=False) + "\n"


def html_page(report: Report) -> str:
    style = Html(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", report.title),
        tag("style", style),
    )
    footer = tag("footer", f"DoseConfidence {__version__}. Research software, not a medical device.")
    return "<!doctype html>\n" + tag(
        "html", head, tag("body", tag("h1", report.title), *report.body, footer), lang="en"
    )
