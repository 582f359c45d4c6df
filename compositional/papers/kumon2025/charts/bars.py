"""Bars and lines of exact match, from Part II's tables of counts, over one seed or several."""

from collections.abc import Iterable

import altair as alt
import pandas as pd

from compositional.display.charts.panels import colours

SHARES = ["accuracy", "low", "high"]
_TOOLTIP = [*(alt.Tooltip(f"{name}:Q", format=".1%") for name in SHARES), alt.Tooltip("total:Q")]


def over_seeds(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Each row gets its condition's mean and the span of its intervals. `each` keeps its own."""
    groups = table.groupby(keys)
    pooled = {"accuracy": "mean", "low": "min", "high": "max"}
    rows = table[[*keys, "total"]].assign(each=table["accuracy"])
    return rows.assign(**{name: groups[name].transform(how) for name, how in pooled.items()})


def legend(table: pd.DataFrame) -> str:
    if table["seed"].nunique() == 1:
        return "Whiskers: 95% intervals."
    return "Bars: means. Dots: seeds. Whiskers: the span of the seeds' 95% intervals."


def share(field: str, title: str = "exact match") -> alt.X:
    return alt.X(f"{field}:Q").title(title).scale(domain=[0, 1]).axis(format="%", tickCount=5)


def bars(
    field: str,
    order: Iterable[str],
    arms: dict[str, str],
    seeds: int = 1,
    step: int = 11,
    title: str = "exact match",
) -> list[alt.Chart]:
    """Layers with a group of bars for each value of `field`, and a bar for each `arm`."""
    base = alt.Chart(width=230, height=alt.Step(step)).encode(
        alt.Y(f"{field}:N").sort(list(order)).title(None), alt.YOffset("arm:N").sort(list(arms))
    )
    bar = base.mark_bar().encode(
        share("accuracy", title).stack(None), colours("arm", arms), tooltip=_TOOLTIP
    )
    dots = base.mark_point(size=14, fill="white", stroke="black", strokeWidth=1, opacity=1)
    layers = [bar, base.mark_rule().encode(share("low", title), x2="high:Q")]
    return layers + [dots.encode(share("each", title))] * (seeds > 1)


def lines(x: alt.X, arms: dict[str, str], dashes: list[str] | None = None) -> list[alt.Chart]:
    """Layers with a line and its 95% intervals for each `arm`. The second `kind` is dashed."""
    y = alt.Y("accuracy:Q").title("exact match").scale(domain=[0, 1]).axis(format="%", tickCount=5)
    base = alt.Chart(width=250, height=130).encode(x, y, colours("arm", arms))
    line = base.mark_line()
    if dashes:
        line = line.encode(alt.StrokeDash("kind:N").scale(domain=dashes, range=[[1, 0], [4, 3]]))
    return [
        line,
        base.mark_rule().encode(y="low:Q", y2="high:Q"),
        base.mark_circle(opacity=1).encode(tooltip=["arm:N", *_TOOLTIP]),
    ]
