"""Bars and lines of exact match, from Part II's tables of counts, over one seed or several."""

from collections.abc import Iterable

import altair as alt
import pandas as pd

from compositional.display.charts.bars import bars
from compositional.display.charts.panels import colours
from compositional.display.theme import BLUE, ORANGE

SCORES = ["total", "accuracy", "low", "high"]
ERASED = {"none": "concept erased", "shuffled": "control: shuffled labels"}  # By control.
ERASED_COLOURS = {ERASED["none"]: BLUE, ERASED["shuffled"]: ORANGE}

_TOOLTIP = [
    alt.Tooltip("accuracy:Q", format=".1%"),
    alt.Tooltip("low:Q", format=".1%"),
    alt.Tooltip("high:Q", format=".1%"),
    alt.Tooltip("total:Q"),
]


def over_seeds(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Each row gets its condition's mean and the span of its intervals. `each` keeps its own."""
    conditions = table.groupby(keys)
    return table[[*keys, "total"]].assign(
        each=table["accuracy"],
        accuracy=conditions["accuracy"].transform("mean"),
        low=conditions["low"].transform("min"),
        high=conditions["high"].transform("max"),
    )


def legend(table: pd.DataFrame) -> str:
    if table["seed"].nunique() == 1:
        return "Whiskers: 95% intervals."
    return "Bars: means. Dots: seeds. Whiskers: the span of the seeds' 95% intervals."


def accuracy_bars(
    by: str,
    *,
    order: Iterable[str],
    arms: dict[str, str],
    seeds: int = 1,
    step: int = 11,
    title: str = "exact match",
) -> list[alt.Chart]:
    """Layers with a group of bars for each value of `by`. `arms` has each bar's colour."""
    return bars(
        "accuracy",
        by=by,
        order=list(order),
        title=title,
        colour="arm",
        palette=arms,
        grouped=True,
        whiskers=True,
        dots="each" if seeds > 1 else None,
        tooltip=_TOOLTIP,
        width=230,
        step=step,
    )


def accuracy_lines(x: alt.X, *, arms: dict[str, str], solid: str, dashed: str) -> list[alt.Chart]:
    """Layers with a line and its 95% intervals for each `arm`, and each of two values of `kind`."""
    y = alt.Y("accuracy:Q").title("exact match").scale(domain=[0, 1]).axis(format="%", tickCount=5)
    base = alt.Chart(width=250, height=130).encode(x, y, colours("arm", arms))
    dashes = alt.StrokeDash("kind:N").scale(domain=[solid, dashed], range=[[1, 0], [4, 3]])
    return [
        base.mark_line().encode(dashes),
        base.mark_rule().encode(y="low:Q", y2="high:Q"),
        base.mark_circle(opacity=1).encode(tooltip=["arm:N", *_TOOLTIP]),
    ]
