"""The charts of how failures fail: their kinds of error, and which bridge they lose first."""

import altair as alt
import pandas as pd

from compositional.display.charts.bars import bars
from compositional.display.charts.panels import Figure, by_source

_COUNTS = "The number beside a bar is its count."
_JUDGED_BY = {"asking": "by asking", "lens": "in the lens"}


def kinds(rows: pd.DataFrame) -> Figure:
    """`rows` are those of `summaries.kinds`."""
    failures = rows.groupby("source")["count"].transform("sum")
    rows = rows.assign(panel="n = " + failures.astype(str))
    rows["kind"] = rows["kind"].replace("short-cut", "shortcut")  # As the pages spell it.
    return by_source(_shares_of_failures("kind"), rows, "panel", "Kinds of error", _COUNTS)


def lost(rows: pd.DataFrame) -> Figure:
    """`rows` are those of `summaries.lost_bridges`."""
    failures = rows.groupby(["source", "hops", "by"])["count"].transform("sum")
    rows = rows.assign(
        source=rows["source"] + ", " + rows["hops"].astype(str) + " hops",
        lost=rows["lost"].str.replace("_", " "),
        by=rows["by"].map(_JUDGED_BY) + ", n = " + failures.astype(str),
    )
    return by_source(_shares_of_failures("lost"), rows, "by", "What was lost first", _COUNTS)


def _shares_of_failures(by: str) -> list[alt.Chart]:
    return bars("share", by=by, title="share of failures", labels="count", width=150)
