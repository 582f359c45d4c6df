"""Charts and tables, as a page holds them."""

import json
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import altair as alt
import pandas as pd
import pytest

from compositional.core.intervals import Interval
from compositional.display import chapters, tables, theme
from compositional.display.charts.bars import bars
from compositional.display.sphinx import ChartPlugin

HOSTILE = '</script><script>alert("x")</script>'


def test_text_in_a_chart_stays_text():
    spec = {"description": HOSTILE, "data": {"values": [{"word": HOSTILE}]}}
    data = SimpleNamespace(mime_type=chapters.CHART, content=spec)
    [node] = ChartPlugin.handle_mime(None, data, False)
    html = node.astext()
    assert html.count("<script") == html.count("</script") == 1
    assert json.loads(re.search(r'json">(.*)</script>', html)[1]) == spec


def test_text_in_a_table_stays_text():
    page = tables.table(pd.DataFrame({HOSTILE: [HOSTILE]})).data
    assert "<script" not in page
    assert page.count("&lt;script") == 2


def test_an_interval_has_no_negative_zero_and_no_empty_brackets():
    assert tables.interval_text(Interval(-1e-5, -0.021, 0.02, 9), True) == "0.0 [-2.1,\xa02.0]"
    assert tables.interval_text(Interval(0.348, float("nan"), float("nan"), 9), True) == "34.8"


def test_bars_and_whiskers_are_drawn_to_scale():
    rows = pd.DataFrame({"name": ["b", "a"], "share": [0.25, 0.75]})
    rows = rows.assign(low=[0.1, 0.5], high=[0.4, 0.9])
    layers = bars("share", by="name", title="", whiskers=True, width=200)
    svg = ElementTree.fromstring(theme.picture(alt.layer(*layers, data=rows), "svg"))

    def marks(kind):
        return svg.findall(f".//*[@aria-roledescription='{kind}']")

    outlines = [re.match(r"M0,([\d.]+)h([\d.]+)", bar.get("d")) for bar in marks("bar")]
    assert [float(outline[2]) for outline in outlines] == [50, 150]
    assert float(outlines[0][1]) < float(outlines[1][1])  # In the table's order.
    assert [float(rule.get("x2")) for rule in marks("rule mark")] == pytest.approx([60, 80])
