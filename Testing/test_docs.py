import re
import tempfile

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


def test_every_link_leads_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
