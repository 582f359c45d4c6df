"""What Part II's charts share: pickers, and bars over one seed or several."""

from collections.abc import Mapping, Sequence

import altair as alt
import pandas as pd

from compositional.display.charts.bars import bars
from compositional.papers.kumon2025.origins import LIVE, OURS
from compositional.papers.names import DATA, LEARNERS

SCORES = ["total", "accuracy", "low", "high"]
SCORE_TOOLTIP = [
    alt.Tooltip("accuracy:Q", title="share", format=".1%"),
    alt.Tooltip("low:Q", format=".1%"),
    alt.Tooltip("high:Q", format=".1%"),
    alt.Tooltip("total:Q", title="sentences"),
]
SEEDS = "Dots: recorded runs, one for each seed."
MEANS = "Where the menu says “recorded”, each bar is the mean of its dots."
FIRST_CHOICE = "The title describes only the first choice in the menu."


def with_case(table: pd.DataFrame) -> pd.DataFrame:
    """With a `case` that names each row's task, data set and origin. The deciding case is first."""
    is_live = (table["origin"] == LIVE).groupby([table["data"], table["task"]]).transform("any")
    origin = is_live.map({True: " (this build)", False: " (recorded)"})
    rows = table.assign(
        case=table["task"].map(LEARNERS) + ", " + table["data"].map(DATA) + origin,
        is_theirs=table["data"] != OURS,
    )
    return rows.sort_values(["is_theirs", "task"], kind="stable").drop(columns="is_theirs")


def with_pickers(
    layers: Sequence[alt.Chart], rows: pd.DataFrame, pickers: Mapping[str, str]
) -> alt.LayerChart:
    """The layers, with a menu for each column of `pickers` that has several values.

    `pickers` has each menu's label. A menu starts at the first value in the `rows`.
    """
    menus = []
    for column, label in pickers.items():
        options = list(rows[column].unique())
        if len(options) > 1:
            binding = alt.binding_select(options=options, name=label)
            menu = alt.param(name=f"picked_{column}", value=options[0], bind=binding)
            layers = [layer.transform_filter(alt.datum[column] == menu) for layer in layers]
            menus.append(menu)
    return alt.LayerChart(layer=list(layers)).add_params(*menus)


def over_runs(table: pd.DataFrame, keys: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A score for each condition, and beside it each recorded seed's own figure, as `each`.

    The score is this build's, with its interval. Without that, it is the mean of the recorded
    seeds, with the span of their intervals. A condition with one run has no figures beside it.
    """
    table = table.reset_index(drop=True)
    is_live = table["origin"] == LIVE
    runs = is_live.groupby([table[key] for key in keys])
    leading = table[is_live | ~runs.transform("any")].groupby(keys, sort=False, as_index=False)
    scores = leading.agg({"total": "min", "accuracy": "mean", "low": "min", "high": "max"})
    seeds = table.loc[~is_live & (runs.transform("size") > 1), [*keys, "seed", "accuracy"]]
    return scores.round(4), seeds.rename(columns={"accuracy": "each"}).round(4)


def compared(
    table: pd.DataFrame,
    title: str,
    *,
    order: Sequence[str],
    arms: dict[str, str],
    pickers: Mapping[str, str],
    axis: str = "sentences exactly right",
    note: str = "",
) -> alt.LayerChart:
    """A group of bars for each `row` of the table, in that `order`, with a bar for each `arm`.

    `arms` has each bar's colour. Each run has one row of the table for each bar and each choice.
    """
    scores, seeds = over_runs(table, [*pickers, "row", "arm"])
    bar, whiskers, dots = bars(
        "accuracy",
        by="row",
        order=order,
        title=axis,
        colour="arm",
        palette=arms,
        grouped=True,
        whiskers=True,
        dots="each",
        tooltip=SCORE_TOOLTIP,
        width=280,
        step=15,
    )
    # A bar of 0% cannot be seen, so each bar's value is written at the right edge.
    values = alt.Chart(width=bar.width, height=bar.height).mark_text(align="left", dx=8)
    values = values.encode(
        bar.encoding.y,
        bar.encoding.yOffset,
        alt.XDatum(1),
        alt.Text("accuracy:Q", format=".0%"),
    )
    layers = [layer.properties(data=scores) for layer in (bar, whiskers, values)]
    notes = [f"{note} Lines: 95% intervals.".strip()]
    if len(seeds):
        layers.append(dots.properties(data=seeds))
        notes[0] += f" {SEEDS}"
        if len(table[table["origin"] == LIVE]) < len(scores):
            notes.append(MEANS)
    return titled(with_pickers(layers, scores, pickers), title, notes, f"Bars. {title}")


def titled(
    chart: alt.LayerChart, title: str, notes: Sequence[str], description: str
) -> alt.LayerChart:
    has_menu = isinstance(chart.params, list) and len(chart.params) > 0
    subtitle = [*notes, FIRST_CHOICE] if has_menu else list(notes)
    return chart.properties(title=alt.Title(title, subtitle=subtitle), description=description)
