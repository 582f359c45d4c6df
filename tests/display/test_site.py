"""The built site and the reports, in Chromium, with no network. `make check-site` runs this."""

import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from compositional import compare, repair

pytestmark = pytest.mark.site

ROOT = Path(__file__).parents[2]
SITE = ROOT / "_build" / "html"
PAGES = sorted(
    str(path.relative_to(ROOT).with_suffix(".html"))
    for pattern in ("*.md", "*.ipynb", "manual/*.md")
    for path in (ROOT / "book").glob(pattern)
)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a page. Any console error, or request that leaves the disk, then fails the test."""
    context, faults = browser.new_context(offline=True), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda line: line.type == "error" and faults.append(line.text))
    context.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))

    def open_(name):
        page = context.new_page()
        page.goto((SITE / name).as_uri())
        page.wait_for_function(
            "[...document.querySelectorAll('div.chart')].every(c => c.querySelector('svg.marks'))"
            " && [...document.querySelectorAll('.math')].every(m => m.querySelector('mjx-math'))"
        )
        return page

    yield open_
    context.close()
    assert not faults


@pytest.mark.parametrize("name", PAGES)
def test_a_page_draws_links_and_fits_a_phone(visit, name):
    page = visit(name)
    assert (SITE / name).stat().st_size < 1.5e6
    assert not page.locator("mjx-merror").count()
    for chart in page.locator("div.chart").all():
        assert chart.get_attribute("aria-label") != "A chart"
        assert chart.locator(".role-mark > *").count()
    for link in page.eval_on_selector_all("article a[href]", "links => links.map(a => a.href)"):
        scheme, _, path, _, anchor = urlsplit(link)
        if scheme == "file":
            target = Path(unquote(path)).read_text(encoding="utf-8")
            assert not anchor or f'id="{unquote(anchor)}"' in target, link
    charts = page.locator("div.chart")
    assert charts.evaluate_all("all => all.every(c => c.scrollWidth <= c.clientWidth)")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_the_front_page_draws_the_scorecard(visit):
    assert visit("book/index.html").locator("div.chart svg.marks").count() == 1


def test_the_menu_opens_on_a_phone(visit):
    page = visit("book/index.html")
    page.set_viewport_size({"width": 375, "height": 700})
    page.locator(".primary-toggle:visible").click()
    page.get_by_role("link", name="Python API").click(timeout=5000)
    assert page.url.endswith("api.html")


def test_a_bar_has_a_tooltip(visit):
    page = visit("book/06_sget_generalization.html")
    page.locator("div.chart .mark-rect.role-mark path").first.hover(position={"x": 3, "y": 2})
    assert "%" in page.locator("#vg-tooltip-element.visible").inner_text()


def test_a_filter_hides_the_other_rows(visit):
    table = (
        visit("book/01_error_taxonomy.html").locator("div:has(> label input[type=search])").first
    )
    before = table.locator("tbody tr:visible").count()
    table.locator("input").fill(table.locator("tbody td").first.inner_text().strip())
    assert 0 < table.locator("tbody tr:visible").count() < before


@pytest.fixture
def repaired(scripted, file, tmp_path):
    repair(file).save(tmp_path / "repair")


def test_the_reports_fit_filter_and_print(visit, repaired, found, tmp_path):
    found.save(tmp_path / "diagnosis")
    found.items.loc[found.items["chain"] == 4, "outcome"] = "failure"
    compare(tmp_path / "diagnosis", found).save(tmp_path / "comparison")
    for name in ("repair", "comparison", "diagnosis"):
        page = visit(tmp_path / name / "report.html")
        for width in (1200, 390):
            page.set_viewport_size({"width": width, "height": 800})
            page.reload()
            page.evaluate("dispatchEvent(new Event('beforeprint'))")
            assert not page.locator("details:not([open])").count()
            page.wait_for_function(
                "[...document.querySelectorAll('.chart, .picture')]"
                ".every(c => c.querySelector('.role-mark > *'))"
            )
            edges = page.eval_on_selector_all(
                "td, dd, svg.marks", "all => all.map(e => e.getBoundingClientRect().right)"
            )
            assert max(edges) <= width
            sizes = "all => all.map(svg => svg.clientWidth / svg.viewBox.baseVal.width)"
            assert min(page.eval_on_selector_all("svg.marks", sizes)) > 0.8

    failures, _, successes = page.locator("div:has(> label input[type=search])").all()
    for box, typed, count, told in [
        (successes, "PELE life", 1, "1 of 1 matches."),
        (failures, "kafka", 3, "3 of 4 match."),
        (failures, "ozaka", 1, "1 of 4 matches."),
        (failures, "pele", 0, "Nothing matches."),
        (failures, " ", 4, ""),
    ]:
        box.locator("input").fill(typed)
        assert box.locator("details:visible").count() == count
        assert box.locator("output").inner_text() == told
