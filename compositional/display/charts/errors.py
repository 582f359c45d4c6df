"""The chart of the four kinds of error."""

import altair as alt
import pandas as pd

from compositional.display.charts.panels import Figure, by_source, share
from compositional.display.theme import BLUE


def kinds(rows: pd.DataFrame) -> Figure:
    base = alt.Chart(width=150).encode(
        share("share", "share of failures"), alt.Y("kind:N").sort(None).title(None)
    )
    counts = base.mark_text(align="left", dx=3).encode(text="count:Q")
    rows = rows.assign(k="k = " + rows["k"].astype(str))
    subtitle = "The number beside a bar is its count."
    return by_source([base.mark_bar(color=BLUE), counts], rows, "k", "Kinds of error", subtitle)
