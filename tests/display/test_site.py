"""The built site, in Chromium, with no network. `make check-site` runs this."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.fixtures.browser import FAULTS, PAPER, WIDTHS, has_landed, resize

pytestmark = pytest.mark.site

ROOT = Path(__file__).parents[2]
SITE = ROOT / "_build" / "html" / "book"
PAGES = sorted(
    path.relative_to(ROOT / "book").with_suffix(".html").as_posix()
    for pattern in ("*.md", "*.ipynb", "manual/*.md")
    for path in (ROOT / "book").glob(pattern)
)
UNLABELLED = """() => [...document.querySelectorAll('.cell_output :is(table, div.chart)')]
  .filter(each => !each.closest('.cell_output').querySelector('p.origin'))
  .map(each => each.ariaLabel ?? each.textContent.slice(0, 60))"""


@pytest.mark.parametrize("name", PAGES)
def test_a_page_draws_links_and_fits_every_screen(visit, name):
    page = visit(SITE / name, WIDTHS[0])
    assert (SITE / name).stat().st_size < 1e6
    assert not page.locator("mjx-merror").count()
    assert page.evaluate(UNLABELLED) == []
    for link in page.eval_on_selector_all("article a[href]", "links => links.map(a => a.href)"):
        scheme, _, path, _, anchor = urlsplit(link)
        if scheme == "file":
            target = Path(unquote(path)).read_bytes()
            assert not anchor or f'id="{unquote(anchor)}"'.encode() in target, link
    page.evaluate("document.querySelectorAll('article details').forEach(d => { d.open = true })")
    for width in WIDTHS:
        resize(page, width)
        for scheme in ("light", "dark"):
            page.evaluate(f"document.documentElement.dataset.theme = '{scheme}'")
            assert page.evaluate(FAULTS) == [], (width, scheme)
        assert width < 1280 or not page.locator("table.cards").count()
    for chart in page.locator("div.chart").all():
        assert chart.get_attribute("aria-label") != "A chart"
        assert chart.locator(".role-mark > *").count()
        assert "[object" not in chart.locator("svg.marks").text_content()
    page.set_viewport_size({"width": PAPER, "height": 800})
    page.emulate_media(media="print")
    page.evaluate("document.documentElement.dataset.theme = 'light'")
    page.wait_for_timeout(100)
    assert [each for each in page.evaluate(FAULTS) if each.startswith("cut")] == []


@pytest.mark.parametrize("name", ["index.html", "08_scorecard.html"])
def test_each_link_to_a_claim_or_a_finding_lands_on_its_figure(visit, name):
    html = (SITE / name).read_text(encoding="utf-8")
    links = sorted(set(re.findall(r'href="(\w+\.html)#(picture|claim-[\w-]+)"', html)))
    assert links
    pages = {}
    for target, anchor in links:
        if target in pages:  # Only its first link waits for a page's charts to be drawn.
            pages[target].evaluate("anchor => { location.hash = anchor }", anchor)
        else:
            pages[target] = visit(SITE / target, 390, anchor)
        resize(pages[target], 390)
        assert has_landed(pages[target], anchor), (target, anchor)


@pytest.mark.parametrize("name", [name for name in PAGES if name[0].isdigit()])
def test_a_chapter_has_its_answer_on_a_phones_first_screen(visit, name):
    box = visit(SITE / name, 390).locator(".admonition.answer").bounding_box()
    assert box["y"] + box["height"] < 800


def test_the_drawers_open_and_close_on_a_phone(visit):
    page = visit(SITE / "appendix.html", 390)
    page.locator(".secondary-toggle:visible").click()
    page.locator("dialog[open]").locator("a[href^='#']").first.click()
    assert not page.locator("dialog[open]").count()
    page.locator(".primary-toggle:visible").click()
    page.get_by_role("link", name="Python API").click(timeout=5000)
    assert page.url.endswith("api.html")


def test_search_works_from_disk(visit):
    page = visit(SITE.parent / "search.html")
    page.goto(f"{page.url}?q=subnetwork")
    page.get_by_text("Search finished").wait_for()
    assert page.locator("#search-results li").count() > 3


def test_the_copy_button_takes_the_command_alone(visit):
    page = visit(SITE / "manual/commands.html")
    page.evaluate(
        "addEventListener('copy', () => { window.copied = document.activeElement.value })"
    )
    block = page.locator(".highlight-console:has(.go)").first
    block.locator("button").click()
    copied = page.evaluate("window.copied").strip()
    assert copied.startswith("compositional ")
    assert block.locator(".go").first.inner_text().strip() not in copied.splitlines()
