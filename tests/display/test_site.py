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
WIDTHS = (390, 768, 1280, 1920)
PAPER = 642  # A4, less margins of 2 cm.
FAULTS = Path(__file__).with_name("faults.js").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a page. Any console error, or request that leaves the disk, then fails the test."""
    context, faults = browser.new_context(offline=True, has_touch=True), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda line: line.type == "error" and faults.append(line.text))
    local = ("file:", "data:", "blob:")
    context.on("request", lambda r: r.url.startswith(local) or faults.append(r.url))

    def open_(name, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((SITE / name).as_uri())
        resize(page, width)
        return page

    yield open_
    context.close()
    assert not faults


def resize(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.wait_for_function(
        "[...document.querySelectorAll('div.chart, [open] > .picture')]"
        ".every(c => !c.checkVisibility() || c.dataset.room == c.clientWidth)"
        " && !document.getAnimations().length"  # The sidebar slides in.
        " && [...document.querySelectorAll('.math')].every(m => m.querySelector('mjx-math'))",
        timeout=120_000,
    )


@pytest.mark.parametrize("name", PAGES)
def test_a_page_draws_links_and_fits_every_screen(visit, name):
    page = visit(name, WIDTHS[0])
    assert (SITE / name).stat().st_size < 1e6
    assert not page.locator("mjx-merror").count()
    for chart in page.locator("div.chart:visible").all():
        assert chart.get_attribute("aria-label") != "A chart"
        assert chart.locator(".role-mark > *").count()
    for link in page.eval_on_selector_all("article a[href]", "links => links.map(a => a.href)"):
        scheme, _, path, _, anchor = urlsplit(link)
        if scheme == "file":
            target = Path(unquote(path)).read_text(encoding="utf-8")
            assert not anchor or f'id="{unquote(anchor)}"' in target, link
    page.evaluate("document.querySelectorAll('article details').forEach(d => { d.open = true })")
    for width in WIDTHS:
        resize(page, width)
        for scheme in ("light", "dark"):
            page.evaluate(f"document.documentElement.dataset.theme = '{scheme}'")
            assert page.evaluate(FAULTS) == [], (width, scheme)
    page.set_viewport_size({"width": PAPER, "height": 800})
    page.emulate_media(media="print")
    page.evaluate("document.documentElement.dataset.theme = 'light'")
    page.wait_for_timeout(100)
    assert [each for each in page.evaluate(FAULTS) if each.startswith("cut")] == []


def test_the_check_finds_what_is_cut_small_or_faint(visit):
    page = visit("book/references.html", 390)
    page.locator("article").evaluate(
        """a => a.insertAdjacentHTML("afterbegin", `<p style="font-size: 10px">a</p>
        <p style="color: #eee">b</p><div style="overflow: auto"><div style="width: 900px;
        text-align: right"><span class="verdict">c</span></div></div>`)"""
    )
    assert sorted(page.evaluate(FAULTS)) == ["cut: c", "faint: b", "small: a"]


@pytest.mark.parametrize("name", [name for name in PAGES if name[5].isdigit()])
def test_a_chapter_opens_with_its_answer_and_links_its_terms(visit, name):
    page = visit(name, 390)
    box = page.locator(".admonition.answer").bounding_box()
    assert box["y"] + box["height"] < 800
    assert page.locator("article a[href*='glossary.html#term-']").count()


def test_the_front_page_has_a_picture_for_each_part_and_a_summary_that_links(visit):
    page = visit("book/index.html")
    assert page.locator("div.chart svg.marks").count() == 3
    assert page.locator("a.claim[href*='.html']").count() > 10


def test_the_drawers_open_and_close_on_a_phone(visit):
    page = visit("book/appendix.html", 390)
    page.locator(".secondary-toggle:visible").click()
    page.locator("dialog[open]").get_by_role("link", name="Limits").click()
    assert not page.locator("dialog[open]").count()
    page.locator(".primary-toggle:visible").click()
    page.get_by_role("link", name="Python API").click(timeout=5000)
    assert page.url.endswith("api.html")


@pytest.mark.parametrize("width", [390, 1200])
def test_a_tap_shows_the_tooltip_of_the_mark_under_it(visit, width):
    page = visit("book/06_sget_generalization.html", width)
    tooltip = page.locator("#vg-tooltip-element.visible")
    bars = page.locator("div.chart .mark-rect.role-mark path")
    bars.locator("visible=true").first.tap(position={"x": 3, "y": 2}, force=True)  # One is 0%.
    assert "%" in tooltip.inner_text()
    lines = page.locator("div.chart[aria-label^=Lines] .mark-symbol.role-mark").nth(1)
    for point in lines.locator("path").all()[1:12:5]:
        point.scroll_into_view_if_needed()
        page.wait_for_timeout(300)
        point.tap(force=True)
        shown = " ".join(tooltip.inner_text().split())
        assert "split" in shown  # Its panel, which the spec's own tooltip does not name.
        assert f"{point.evaluate('p => p.__data__.datum.accuracy'):.1%}" in shown


def test_a_chart_and_the_notebook_are_saved_from_disk(visit):
    page = visit("book/06_sget_generalization.html")
    for name, start in [("Save SVG", b"<svg"), ("Save PNG", b"\x89PNG"), ("Download the", b"{")]:
        with page.expect_download() as download:
            page.get_by_text(name).first.click()
        assert Path(download.value.path()).read_bytes().startswith(start)
    assert download.value.suggested_filename == "06_sget_generalization.ipynb"


def test_search_works_from_disk(visit):
    page = visit("search.html")
    page.goto(f"{page.url}?q=subnetwork")
    page.get_by_text("Search finished").wait_for()
    assert page.locator("#search-results li").count() > 3


def test_the_copy_button_takes_the_command_alone(visit):
    page = visit("book/manual/commands.html")
    page.evaluate(
        "addEventListener('copy', () => { window.copied = document.activeElement.value })"
    )
    page.locator(".highlight-console", has_text="compositional parse").locator("button").click()
    copied = page.evaluate("window.copied").strip()
    assert copied == 'compositional parse "The friend in the room broke a cup."'


def test_a_long_table_prints_whole(visit):
    page = visit("book/01_error_taxonomy.html")
    page.emulate_media(media="print")
    boxes = page.locator("article [style*='max-height']")
    assert boxes.count()
    assert boxes.evaluate_all("all => all.every(b => b.scrollHeight <= b.clientHeight + 1)")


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
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert not page.locator("details:not([open])").count()
        for width in WIDTHS[::-1]:
            resize(page, width)
            for scheme in ("light", "dark"):
                page.emulate_media(color_scheme=scheme)
                assert page.evaluate(FAULTS) == [], (name, width, scheme)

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


def test_a_panel_with_an_empty_title_shows_none_on_a_phone(visit):
    chart = visit("book/01_error_taxonomy.html", 390).locator("div.chart").first
    chart.scroll_into_view_if_needed()
    drawn = chart.locator("svg.marks").text_content()
    assert "composed" in drawn
    assert "[object" not in drawn
