import re

from support import ROOT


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
