"""The stored chapters have the tags that the site needs, and agree with the references."""

import json
import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from compositional.display import chapters
from compositional.display.site import notebooks
from compositional.papers.kumon2025 import claims as kumon_claims
from compositional.papers.li2024 import claims as li_claims

ROOT = Path(__file__).parents[2]
BOOK = {
    path.stem: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted(ROOT.glob("book/*.ipynb"))
}
DIAGRAMS = sorted(ROOT.glob("book/diagrams/*.svg"))


def has_figure(cell):
    return any(map(chapters.is_figure, cell.get("outputs", [])))


@pytest.mark.parametrize("name", BOOK)
def test_each_table_and_chart_says_where_its_figures_come_from(name):
    cells = chapters.for_site(BOOK[name])["cells"]
    shown = [cell for cell in cells if "remove-output" not in chapters.tags(cell)]
    assert [cell["source"] for cell in shown if has_figure(cell) and not chapters.label(cell)] == []


@pytest.mark.parametrize("name", BOOK)
def test_each_anchor_is_on_one_cell_that_shows_a_figure(name):
    cells = [cell for cell in BOOK[name]["cells"] if chapters.anchors(cell)]
    assert [chapters.anchors(cell) for cell in cells if not has_figure(cell)] == []
    assert len(chapters.tagged(BOOK[name], "picture")) <= 1


def test_each_of_the_papers_claims_is_tagged_once():
    rules = [*li_claims.RULES.values(), *kumon_claims.RULES.values()]
    cells = [cell for notebook in BOOK.values() for cell in notebook["cells"]]
    found = Counter(anchor for cell in cells for anchor in chapters.anchors(cell))
    theirs = [chapters.claim_anchor(rule.name) for rule in rules if not rule.ours]
    assert {anchor: found[anchor] for anchor in theirs if found[anchor] != 1} == {}
    assert set(found) <= {"picture", *(chapters.claim_anchor(rule.name) for rule in rules)}


@pytest.mark.parametrize("name", BOOK)
def test_a_chapter_and_its_download_need_nothing_of_the_building_machine(name, monkeypatch):
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    alone = notebooks.standalone(BOOK[name], ROOT / "book")
    for text in map(json.dumps, (alone, BOOK[name])):
        assert not re.findall(r"file:/|(?<![\w/+.])/(?:home|Users|tmp|root|work)/[\w./]*", text)
    prose = "".join(cell["source"] for cell in alone["cells"] if cell["cell_type"] == "markdown")
    assert not re.findall(r"\]\((?!https?:)[^()\s]+\.(?:svg|png|md|ipynb)", prose)


def test_each_diagram_is_used_and_can_be_read_on_a_phone():
    pages = [path.read_text(encoding="utf-8") for path in ROOT.glob("book/*.md")]
    text = "".join(pages) + json.dumps(BOOK)
    assert DIAGRAMS
    for path in DIAGRAMS:
        assert f"diagrams/{path.name}" in text
        width = float(ElementTree.parse(path).getroot().get("viewBox").split()[2])
        sizes = re.findall(r'font(?:-size)?(?:="|: ?)([\d.]+)', path.read_text(encoding="utf-8"))
        assert min(map(float, sizes)) * 374 / width >= 10.5, path.name  # It is 374 px wide there.


def test_each_cited_paper_is_in_the_references():
    pages = [path.read_text(encoding="utf-8") for path in ROOT.glob("book/**/*.md")]
    pages += [ROOT.joinpath("README.md").read_text(encoding="utf-8")]
    pages += ["".join(cell["source"]) for each in BOOK.values() for cell in each["cells"]]
    venues = r"arxiv\.org|aclanthology\.org|doi\.org|openreview\.net|transformer-circuits\.pub"
    cited = set(re.findall(rf"\]\((https://(?:{venues})/[^)]+)\)", "".join(pages)))
    references = (ROOT / "book" / "references.md").read_text(encoding="utf-8")
    assert len(cited) > 15
    assert not [link for link in cited if f"({link})" not in references]
