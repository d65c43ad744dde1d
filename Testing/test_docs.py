import re
import tempfile
from dataclasses import astuple

import pytest
import slicer
from support import ROOT


def test_the_scripting_page_runs(app, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    console = {"slicer": slicer}
    for snippet in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/scripting.md").read_text(encoding="utf-8"), re.DOTALL
    ):
        exec(snippet, console)
    assert console["judged"].result.verdict == "worse"
    assert console["total"].result.constraints[0].interval.lower == pytest.approx(78, abs=1.5)
    assert console["page"].is_file()
    assert list(console["wider"].probabilities) == [60, 70]
    assert console["wider"].result.std.values.max() > console["result"].std.values.max() > 1


def test_the_tutorial_gives_the_figures_that_it_quotes(app):
    def applied(module, button="applyButton", **choices):
        panel = app.open(module)
        for name, value in choices.items():
            panel.logic.getParameterNode().setValue(name, value)
        app.click(panel, button)
        return panel.nodes.result

    phantom = app.logic("DoseUncertainty").load_phantom()
    applied("QueryPhiRegistration")
    rectum = applied("DoseUncertainty", thresholds="70").constraints[1]
    row = next(line for line in (ROOT / "docs/tutorial.md").read_text("utf-8").splitlines() if "| Rectum V70" in line)
    quoted = list(map(float, re.findall(r"[\d.]+", row.split("%")[1])))
    assert [rectum.nominal.measurement.value, *astuple(rectum.interval)] == pytest.approx(quoted, abs=0.15)
    assert applied("ContourImpact").changes[1].after.measurement.value == pytest.approx(14.7, abs=0.2)
    assert applied("ContourImpact", "mapButton", dose=phantom.dose).patches[0].leeway_mm == pytest.approx(6.5, abs=0.3)


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    links = [
        (page.name, page.parent / file if file else page, anchor)
        for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [each for each in links if not each[1].exists() or (each[2] and each[2] not in anchors(each[1]))] == []
