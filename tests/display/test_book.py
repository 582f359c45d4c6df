"""The stored chapters, the README and the references agree with each other."""

import html
import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

from compositional.papers import scorecard
from compositional.papers.rules import overall

ROOT = Path(__file__).parents[2]
BOOK = {
    path.stem: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted(ROOT.glob("book/*.ipynb"))
}
_VERDICT = r'class="verdict [\w-]+">([\w ]+)<'


def shown(cell, mime_type):
    return [
        "".join(o["data"][mime_type]) for o in cell["outputs"] if mime_type in o.get("data", {})
    ]


def code(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def disagreements(pages):
    """The claims, and the cases of claims, that have two verdicts on these pieces of HTML."""
    found = defaultdict(set)
    for text in map(html.unescape, pages):
        for claim, rows in re.findall(r"<caption><strong>(.*?)</strong>(.*?)</table>", text, re.S):
            cases = re.findall(rf"<tr><td>(.*?)</td>.*?{_VERDICT}", rows, re.S)
            for case, verdict in cases:
                found[claim, case.removeprefix("our language, ")].add(verdict)
            # The appendix puts the paper's claims to a pattern that the paper does not have.
            if theirs := [verdict for case, verdict in cases if "pp-depth" not in case]:
                found[claim].add(overall(theirs)[0])
        for claim, verdict in re.findall(rf"<p>([^<]*)<br><span {_VERDICT}", text):
            found[claim].add(verdict)
        for verdict, items in re.findall(r'<ul data-verdict="(.*?)">(.*?)</ul>', text, re.S):
            for claim in re.findall(r'<a class="claim".*?>(.*?)</a>', items):
                found[claim].add(verdict)
    assert len(found) > 50
    return {key: verdicts for key, verdicts in found.items() if len(verdicts) > 1}


def test_no_claim_has_two_verdicts():
    pages = [text for each in BOOK.values() for c in code(each) for text in shown(c, "text/html")]
    assert disagreements(pages) == {}
    table = next(text for text in pages if "<caption><strong>" in text)
    assert disagreements([*pages, re.sub(_VERDICT, 'class="verdict x">planted<', table)])


def test_the_readmes_findings_are_the_stored_chapters(tool):
    for path, text in tool("findings").generated().items():
        stored = path.read_text(encoding="utf-8")
        if path.suffix == ".svg":  # Its layout moves with the fonts. Its labels hold its data.
            stored, text = (re.findall(r'aria-label="(.*?)"', each) for each in (stored, text))
        assert stored == text, "Run `make findings`."


def test_each_cited_paper_is_in_the_references():
    pages = [path.read_text(encoding="utf-8") for path in ROOT.glob("book/**/*.md")]
    pages += [ROOT.joinpath("README.md").read_text(encoding="utf-8")]
    pages += ["".join(cell["source"]) for each in BOOK.values() for cell in each["cells"]]
    venues = r"arxiv\.org|aclanthology\.org|doi\.org|openreview\.net|transformer-circuits\.pub"
    cited = set(re.findall(rf"\]\((https://(?:{venues})/[^)]+)\)", "".join(pages)))
    references = (ROOT / "book" / "references.md").read_text(encoding="utf-8")
    assert len(cited) > 15
    assert not [link for link in cited if f"({link})" not in references]


@pytest.mark.site
def test_the_summary_agrees_with_the_chapters_and_links_to_them():
    papers = {"Kumon and Yanaka": scorecard.part_two()}
    summary = scorecard.summary(papers).data
    pages = [text for each in BOOK.values() for c in code(each) for text in shown(c, "text/html")]
    assert disagreements([*pages, summary]) == {}
    links = re.findall(r'class="claim" href="(\w+)\.html#([\w-]+)"', summary)
    assert len(links) == scorecard.counts(papers["Kumon and Yanaka"]).sum()
    for name, anchor in links:
        prose = "\n".join("".join(cell["source"]) for cell in BOOK[name]["cells"]).lower()
        headings = re.findall(r"^#+ (.+)", prose, re.M)
        assert anchor in ["-".join(re.findall(r"\w+", heading)) for heading in headings]
    assert summary.count("★") == 1
