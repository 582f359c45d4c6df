"""A report of each kind, in Chromium, with no network. `make check-site` runs this."""

import re
from dataclasses import replace

import pandas as pd
import pytest

from compositional import compare, repair
from compositional.experiments.twohop.error_types import ERROR_TYPES, UNDETERMINED
from tests.fixtures.browser import FAULTS, PAPER, WIDTHS, resize

pytestmark = pytest.mark.site

FILTERED = "div:has(> label input[type=search])"
COPIES = 500


@pytest.fixture
def opened(visit, tmp_path):
    def open_(result):
        result.save(out := tmp_path / type(result).__name__)
        return visit(out / "report.html")

    return open_


def check_every_screen_and_paper(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert not page.locator("details:not([open], [hidden])").count()
    for width in WIDTHS[::-1]:
        resize(page, width)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(FAULTS) == [], (width, scheme)
    resize(page, PAPER)
    page.emulate_media(media="print", color_scheme="light")
    assert [each for each in page.evaluate(FAULTS) if each.startswith(("cut", "broken"))] == []


def with_items(found, items):
    """Without the tables that the lens and the patches gave for the original items."""
    return replace(found, items=items, lens=found.lens[:0], patches=found.patches[:0])


def changed(found):
    """Each chain has another outcome, and in all they change in every way."""
    outcomes = ["success", "failure", "success", "failure", "a hop unknown", "success", "success"]
    return with_items(found, found.items.assign(outcome=outcomes * (len(found.items) // 7)))


def test_longer_chains_with_skipped_analyses(opened, found):
    page = opened(found)
    for heading in ("What was skipped", "The gap, by number of hops", "Which bridge was lost"):
        assert page.get_by_role("heading", name=heading).is_visible()
    failures, _, successes = page.locator(FILTERED).all()
    for box, typed, count, told in [
        (successes, "PELE life", 1, "1 of 1 matches."),
        (failures, "kafka", 3, "3 of 4 match."),
        (failures, "“ozaka”", 1, "1 of 4 matches."),
        (failures, "gregor’s", 1, "1 of 4 matches."),
        (failures, "Chain 5", 1, "1 of 4 matches."),
        (failures, "pele", 0, "Nothing matches."),
        (failures, " ", 4, ""),
    ]:
        box.locator("input").fill(typed)
        assert box.locator("details:visible").count() == count
        assert box.locator("output").inner_text() == told
    check_every_screen_and_paper(page)


def test_the_lens_pictures_compare_and_are_told_apart(opened, found):
    page = opened(found)
    scales, files = set(), set()
    for chain, panel in {3: "bridge: Oda", 6: "third bridge: Vltava"}.items():
        entry = page.locator("details", has_text=f"Chain {chain}.")
        entry.locator("summary").click()
        resize(page, 1280)
        drawn = entry.locator("svg.marks").text_content()
        assert drawn.index(panel) < drawn.index("answer: ")
        scales.add(entry.locator(".role-legend[aria-label]").get_attribute("aria-label"))
        with page.expect_download() as download:
            entry.get_by_text("Save SVG").click()
        files.add(download.value.suggested_filename[:8])
    assert (len(scales), files) == (1, {"chain-3-", "chain-6-"})
    page.locator("details .mark-symbol.role-mark path").first.hover(force=True)
    assert "top token" in page.locator("#vg-tooltip-element.visible").inner_text()


def test_on_paper_a_heading_keeps_its_text_and_failures_share_pages(opened, found):
    page = opened(found)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    resize(page, PAPER)
    page.emulate_media(media="print")
    rules = "all => all.map(each => getComputedStyle(each).breakAfter)"
    assert set(page.locator("h2, h2 + p, summary").evaluate_all(rules)) == {"avoid"}
    page.locator("details").first.evaluate(
        "entry => { document.body.innerHTML = entry.outerHTML.repeat(6) }"
    )
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) <= 4


def test_every_kind_of_error(opened, found):
    kinds = [*ERROR_TYPES, UNDETERMINED]
    items = found.items[found.items["chain"] == 3].iloc[[0] * 5]
    items = items.assign(
        chain=range(11, 16),
        error_type=kinds,
        bridge_seen=pd.array([None, True, False, True, None], dtype="boolean"),
        reader="names",
    )
    page = opened(with_items(found, items.reset_index(drop=True)))
    assert page.locator("summary .label").all_inner_texts() == kinds
    page.locator("input").fill("distortion")
    assert page.locator("details:visible").count() == 1
    page.locator("input").fill("")
    check_every_screen_and_paper(page)


def test_a_comparison_of_three_with_warnings(opened, found):
    other = replace(changed(found), about=found.about | {"style": "question", "scoring": 1})
    names = ["Before", "a-folder/with_a_long_name/adapter", "Again"]
    page = opened(compare(found, other, found, names=names))
    assert page.locator(".warnings li").count() == 2
    assert page.locator("h2").all_inner_texts()[1:3] == ["Warnings", "What changed"]
    check_every_screen_and_paper(page)


def test_thousands_of_rows(opened, found):
    items = pd.concat([found.items] * COPIES, ignore_index=True)
    many = with_items(found, items.assign(chain=items.index + 1))
    for result, rows in [(many, "details"), (compare(many, changed(many)), "tbody tr")]:
        page = opened(result)
        first, *others = page.locator(FILTERED).all()
        assert first.locator(rows).count() >= 2_000
        first.locator("input").fill("chain 12")  # Not 120, nor 1,200.
        assert first.locator("output").inner_text().startswith("1 of ")
        for box in others:  # To measure each of their words would take minutes.
            box.locator("input").fill("chain 11")
        check_every_screen_and_paper(page)


def test_a_repair(opened, scripted, file):
    check_every_screen_and_paper(opened(repair(file)))
