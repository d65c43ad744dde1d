import re

import pytest
from support import ROOT

import doseconfidence as dc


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


@pytest.mark.slow
def test_the_librarys_page_and_the_readmes_snippet_run(tmp_path, monkeypatch):
    dc.demo(voxel_mm=8).save(tmp_path)
    monkeypatch.chdir(tmp_path / "phantom")
    names = {}
    for page in ("README.md", "docs/library.md"):
        for snippet in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
            exec(snippet, names)
    assert names["table"].shape == (12, 3)
    assert (tmp_path / "phantom/mapped/report.html").exists()
