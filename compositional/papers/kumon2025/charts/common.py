"""Bars and lines of exact match, from Part II's tables of counts, over one seed or several."""

from collections.abc import Iterable

import altair as alt
import pandas as pd

from compositional.display.charts.bars import bars
from compositional.display.charts.panels import colours
from compositional.display.theme import BLUE, ORANGE
from compositional.papers.kumon2025.origins import LIVE, RECORDED

SCORES = ["total", "accuracy", "low", "high"]
ERASED = {"none": "concept erased", "shuffled": "control: shuffled labels"}  # By control.
ERASED_COLOURS = {ERASED["none"]: BLUE, ERASED["shuffled"]: ORANGE}

_TOOLTIP = [
    alt.Tooltip("accuracy:Q", format=".1%"),
    alt.Tooltip("low:Q", format=".1%"),
    alt.Tooltip("high:Q", format=".1%"),
    alt.Tooltip("total:Q"),
]


def over_runs(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Each row gets its condition's bar, and a recorded seed keeps its own figure as `each`.

    The bar is this build's, with its interval. Without that, it is the mean of the recorded seeds,
    with the span of theirs.
    """
    conditions = [table[key] for key in keys]
    is_live = table["origin"] == LIVE
    scores = table[["accuracy", "low", "high"]]
    in_bar = is_live | ~is_live.groupby(conditions).transform("any")
    by_condition = scores.where(in_bar).groupby(conditions)
    return table[[*keys, "total"]].assign(
        each=table["accuracy"].where(~is_live),
        accuracy=by_condition["accuracy"].transform("mean"),
        low=by_condition["low"].transform("min"),
        high=by_condition["high"].transform("max"),
    )


def with_source(table: pd.DataFrame) -> pd.DataFrame:
    """With a `source` that names each row's data set, and says where its bars are from."""
    has_live = (table["origin"] == LIVE).groupby(table["data"]).transform("any")
    origin = has_live.map({True: ", this build", False: ", recorded"})
    return table.assign(source=table["data"].str.removeprefix("the ") + origin)


def legend(table: pd.DataFrame) -> str:
    if LIVE not in set(table["origin"]):
        if table["seed"].nunique() == 1:
            return "A recorded run. Whiskers: 95% intervals."
        return "Recorded runs. Bars: means. Dots: seeds. Whiskers: the span of their 95% intervals."
    if RECORDED not in set(table["origin"]):
        return "Computed in this build. Whiskers: 95% intervals."
    if table["data"].nunique() == 1:
        return "Bars: this build, with 95% intervals. Dots: recorded seeds."
    return "Bars: this build, or else the recorded seeds' mean. Dots: recorded seeds."


def accuracy_bars(
    by: str,
    *,
    order: Iterable[str],
    arms: dict[str, str],
    dots: bool = False,
    width: int = 230,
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
        dots="each" if dots else None,
        tooltip=_TOOLTIP,
        width=width,
        step=step,
    )


def accuracy_lines(x: alt.X, *, arms: dict[str, str], solid: str, dashed: str) -> list[alt.Chart]:
    """Layers with a line and its 95% intervals for each `arm`, and each of two values of `kind`."""
    y = alt.Y("accuracy:Q").title("exact match").scale(domain=[0, 1]).axis(format="%", tickCount=5)
    base = alt.Chart(width=190, height=130).encode(x, y, colours("arm", arms))
    dashes = alt.StrokeDash("kind:N").scale(domain=[solid, dashed], range=[[1, 0], [4, 3]])
    return [
        base.mark_line().encode(dashes),
        base.mark_rule().encode(y="low:Q", y2="high:Q"),
        base.mark_circle(opacity=1).encode(tooltip=["arm:N", *_TOOLTIP]),
    ]
