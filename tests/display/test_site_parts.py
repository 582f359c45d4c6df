"""Folds, anchors, pickers, tooltips and tables, in Chromium, on a book of one made-up chapter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import altair as alt
import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from compositional.display import chapters, tables, theme
from tests.fixtures.browser import FAULTS, has_landed, resize

pytestmark = pytest.mark.site

ROOT = Path(__file__).parents[2]
LONG = "The capital of the country that is home to the Eiffel Tower is"
RANKS = pd.DataFrame(
    {"case": case, "split": split, "layer": layer, "rank": first + layer}
    for case, first in {"short": 10, LONG: 50}.items()
    for split in ("test", "held out")
    for layer in range(6)
)
DIAGRAM = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 440 60">
<text x="10" y="30" font-size="13" font-family="sans-serif">Two hops</text></svg>"""


def ringed_points():
    """With a picker. Neither the rings nor the points name the layer."""
    case = alt.param(value="short", bind=alt.binding_select(options=["short", LONG], name="Case"))
    base = alt.Chart(width=200, height=400).encode(x="layer:Q", y="rank:Q")
    points = base.mark_circle(size=100).encode(tooltip=["rank:Q"])
    chart = alt.layer(points, base.mark_point(size=300), data=RANKS)
    chart = chart.transform_filter(alt.datum.case == case).facet(column="split:N").add_params(case)
    return chart.properties(description="Ranks", title=alt.Title("", subtitle="By layer"))


def showing(shown, *tags):
    data = {"text/html": shown.data} if hasattr(shown, "data") else {chapters.CHART: shown}
    outputs = [new_output("display_data", data)]
    return new_code_cell("show()", outputs=outputs, metadata={"tags": list(tags)})


@pytest.fixture(scope="module")
def chapter(tmp_path_factory):
    book = tmp_path_factory.mktemp("book")
    chart = theme.styled(ringed_points())
    kinds = pd.DataFrame({"kind": ["short-cut", "“Zoë’s”"] + ["other"] * 60})
    wordy = pd.DataFrame(
        {f"column {n}": ["12.3 [10.1,\xa014.5]", f"{LONG}, yes"] for n in range(7)}
    )
    cells = [
        new_markdown_cell("# A chapter\n\n**Is it so?**\n\n![Two hops](diagrams/hops.svg)"),
        showing(chart, "picture", "computed"),
        showing(tables.searchable(kinds), "computed"),
        showing(tables.table(wordy), "published"),
        new_markdown_cell("## Controls\n\nFolded.", metadata={"tags": ["fold"]}),
        showing(chart, "recorded"),
        new_markdown_cell("### Deeper", metadata={"tags": ["fold"]}),
        showing(chart, "claim-deep", "recorded"),
        new_markdown_cell("## Limits\n\nNot folded."),
        showing(chart, "computed"),
    ]
    notebook = new_notebook(cells=cells, metadata={"language_info": {"name": "python"}})
    nbformat.write(notebook, book / "chapter.ipynb")
    (book / "index.md").write_text("# Front\n\n[The claim](chapter.ipynb#claim-deep)\n")
    (book / "_toc.yml").write_text("format: jb-book\nroot: index\nchapters:\n- file: chapter\n")
    (book / "diagrams").mkdir()
    (book / "diagrams" / "hops.svg").write_text(DIAGRAM)
    shutil.copy(ROOT / "_config.yml", book)
    build = [Path(sys.executable).with_name("jupyter-book"), "build", "-W", "--quiet", book]
    published = {"GITHUB_REPOSITORY": "some/book", "GITHUB_SHA": "abc"}  # So it builds no wheel.
    subprocess.run(build, env=os.environ | published, check=True)
    return book / "_build" / "html" / "chapter.html"


@pytest.mark.parametrize("width", [390, 1280])
def test_a_link_opens_the_folds_around_its_claim_and_lands_there(visit, chapter, width):
    page = visit(chapter.with_name("index.html"), width)
    page.get_by_role("link", name="The claim").click()
    page.wait_for_load_state()
    resize(page, width)
    assert has_landed(page, "claim-deep")
    assert not has_landed(page, "picture")
    assert page.evaluate(FAULTS) == []


def test_a_fold_hides_its_own_section_and_no_more(visit, chapter):
    page = visit(chapter, 390)
    assert page.get_by_text("Not folded.").is_visible()
    assert page.locator("svg.marks:visible").count() == 2
    page.locator("summary", has_text="Controls").click()
    resize(page, 390)
    sizes = [each.bounding_box()["width"] for each in page.locator("svg.marks:visible").all()]
    assert sizes == [sizes[0]] * 3
    page.evaluate("location.hash = 'deeper'")
    page.locator("#deeper svg.marks").wait_for()


def test_a_picker_and_a_diagram_fit_a_phone_and_a_pick_is_kept(visit, chapter):
    page = visit(chapter, 390)
    assert 13 * page.locator("img.diagram").bounding_box()["width"] / 440 >= 11
    chart = page.locator("div.chart").first
    chart.locator("select").select_option(LONG)
    picker, drawn = (chart.locator(name).bounding_box() for name in ("select", "svg.marks"))
    assert picker["x"] + picker["width"] < 390
    assert picker["y"] < drawn["y"]
    resize(page, 1280)
    assert chart.locator("select").input_value() == LONG
    with page.expect_download() as download:
        chart.get_by_text("Save SVG").click()
    for svg in (chart.locator("svg.marks").inner_html(), Path(download.value.path()).read_text()):
        assert "rank: 55" in svg


@pytest.mark.parametrize("width", [390, 1280])
def test_a_tap_on_a_ringed_point_gives_its_panel_layer_and_value(visit, chapter, width):
    page = visit(chapter, width)
    point = page.locator("[aria-roledescription=circle][aria-label^='layer: 3']").first
    point.scroll_into_view_if_needed()
    page.wait_for_timeout(300)
    point.tap(force=True)
    shown = " ".join(page.locator("#vg-tooltip-element.visible").inner_text().split())
    assert all(each in shown for each in ("split held out", "layer 3", "rank 13"))


def test_a_chart_and_the_notebook_are_saved_from_disk(visit, chapter):
    page = visit(chapter)
    for name, start in [("Save SVG", b"<svg"), ("Save PNG", b"\x89PNG"), ("Download the", b"{")]:
        with page.expect_download() as download:
            page.get_by_text(name).first.click()
        assert Path(download.value.path()).read_bytes().startswith(start)
    assert download.value.suggested_filename == "chapter.ipynb"


def test_a_wide_table_is_cards_only_on_a_phone(visit, chapter):
    page = visit(chapter, 390)
    assert page.locator("table.cards").count() == 1
    resize(page, 1280)
    assert not page.locator("table.cards").count()


def test_a_long_table_filters_whatever_the_spelling_and_prints_whole(visit, chapter):
    page = visit(chapter)
    box = page.locator("article [style*='max-height']")
    for typed, count in {"shortcut": 1, '"zoe\'s"': 1, "": 62}.items():
        page.locator("article input").fill(typed)
        assert box.locator("tbody tr:visible").count() == count
    page.emulate_media(media="print")
    assert box.evaluate("box => box.scrollHeight <= box.clientHeight + 1")


def test_the_check_finds_what_is_cut_broken_small_or_faint(visit, chapter):
    page = visit(chapter.with_name("index.html"), 390)
    page.locator("article").evaluate(
        """a => a.insertAdjacentHTML("afterbegin", `<p style="font-size: 10px">a</p>
        <p style="color: #eee">b</p><div style="overflow: auto"><div style="width: 900px;
        text-align: right"><span class="verdict">c</span></div></div>
        <table><td style="max-width: 2em; overflow-wrap: anywhere">Before</td></table>`)"""
    )
    assert sorted(page.evaluate(FAULTS)) == ["broken: Before", "cut: c", "faint: b", "small: a"]
