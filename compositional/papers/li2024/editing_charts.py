"""The charts of chapter 5. A title that states a finding is given by the chapter."""

from collections.abc import Mapping, Sequence

import altair as alt
import pandas as pd

from compositional.display.charts.bars import bars
from compositional.display.charts.panels import Figure, colours, inline
from compositional.display.rich import Markdown
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE, PURPLE, VERMILION
from compositional.papers.li2024 import editing

_TOOLTIP: list[str | alt.Tooltip] = [
    "method:N",
    *(alt.Tooltip(f"{name}:Q", format=".1%") for name in ("estimate", "low", "high")),
    "n:Q",
]
_TESTS = {
    "correction": "The edited question",
    "paraphrase": "The same, reworded",
    "generalization": "Another second hop",
    "specificity": "Unrelated questions",
}
_HARMS = {
    "first hop kept": "The first hop alone",
    "subject's other facts kept": "Other facts about the subject",
    "other two-hop questions kept": "Other two-hop questions",
}
_COLOURS = {
    "unedited": GREY,
    "creme": "#56B4E9",
    "distill": BLUE,
    "lora": PURPLE,
    "wrong_bridge": ORANGE,
    "answer_injection": ORANGE,
    "step_by_step": VERMILION,
    "in_turn": GREEN,
}


def four_tests(repairs: pd.DataFrame, methods: Sequence[str], title: str) -> Figure:
    """With each failure edited alone, a panel for each of Li et al.'s tests."""
    rows = editing.single_edit_scores(repairs)
    rows = rows.assign(panel=rows["test"].map(_TESTS))
    return _panels(rows, methods, list(_TESTS.values()), "answered rightly", title)


def adapters(
    scores: pd.DataFrame, methods: Sequence[str], measures: Mapping[str, str], title: str
) -> Figure:
    """With many failures in one adapter. `measures` has each one's heading, and all are shares."""
    rows = scores[scores["measure"].isin(measures)]
    rows = rows.assign(panel=rows["measure"].map(measures))
    return _panels(rows, methods, list(measures.values()), "share of the prompts", title)


def overlaps(by_prompt: pd.Series, title: str) -> Figure:
    """How much of one CREME edit each prompt receives."""
    rows = by_prompt.rename("share").rename_axis("prompt").reset_index()
    [bar] = bars(
        "share",
        by="prompt",
        title="share of the edit received",
        tooltip=["prompt:N", alt.Tooltip("share:Q", format=".0%")],
        width=180,
    )
    return alt.LayerChart(
        layer=[bar.mark_bar(clip=True)],
        data=inline(rows.round(2)),
        title=alt.Title(title),
        description=title,
    )


def fixes_and_breaks(
    runs: Mapping[str, pd.DataFrame], methods: Sequence[str], title: str
) -> Figure:
    """A point for each method, with a menu of the `runs`. A way of asking can break nothing."""
    rows = pd.concat([_points(scores, methods).assign(run=name) for name, scores in runs.items()])
    palette = {editing.LABELS[method]: _COLOURS[method] for method in methods}
    base = alt.Chart(width=150, height=190).transform_filter("datum.run == run")
    x = (
        alt.X("broken:Q")
        .title("right answers broken")
        .axis(format="%", values=[0, 0.05, 0.2, 0.5, 1])
    )
    x = x.scale(type="sqrt", domain=[0, 1], padding=8)
    y = alt.Y("fixed:Q").title("reworded failures fixed").axis(format="%", tickCount=4)
    y = y.scale(domain=[0, 1], padding=8)
    colour = colours("method", palette).legend(columns=2)
    shares = [alt.Tooltip(f"{name}:Q", format=".1%") for name in ("fixed", "broken")]
    layers = [
        base.mark_rule().encode(x, alt.Y("fixed_low:Q"), colour, y2="fixed_high:Q"),
        base.mark_rule().encode(alt.X("low:Q"), y, colour, x2="high:Q"),
        base.mark_circle(size=90, opacity=1).encode(x, y, colour, tooltip=["method:N", *shares]),
    ]
    menu = alt.binding_select(options=list(runs), name="Run ")
    subtitle = "Best is top left. The horizontal axis is stretched near 0. Lines: 95% intervals."
    return (
        alt.LayerChart(layer=layers, data=inline(rows))
        .facet(column=alt.Column("panel:N", sort=list(_HARMS.values())), spacing=26)
        .properties(
            title=alt.Title(title, subtitle=subtitle),
            description=f"{title}. {subtitle}",
            params=[alt.param("run", value=next(iter(runs)), bind=menu).param],
        )
    )


def _points(scores: pd.DataFrame, methods: Sequence[str]) -> pd.DataFrame:
    points = []
    for method in (method for method in methods if method in set(scores["method"])):
        own = editing.of(scores, method)
        fixed = own.loc["right in other words"]
        point = {
            "method": editing.LABELS[method],
            "fixed": fixed["estimate"],
            "fixed_low": fixed["low"],
            "fixed_high": fixed["high"],
        }
        for measure, panel in _HARMS.items():
            broken = {"broken": 0.0, "low": 0.0, "high": 0.0}
            if method not in editing.PROMPTING:
                if measure not in own.index or pd.isna(own.loc[measure, "low"]):
                    continue  # It has too few prompts for an interval.
                kept = own.loc[measure]
                broken = {"broken": 1 - kept.estimate, "low": 1 - kept.high, "high": 1 - kept.low}
            points.append(point | broken | {"panel": panel})
    return pd.DataFrame(points)


def _panels(
    rows: pd.DataFrame, methods: Sequence[str], panels: list[str], measure: str, title: str
) -> Figure:
    """Two panels in a row, each with a bar for each method."""
    rows = rows[rows["method"].isin(methods)]
    if rows.empty:
        return Markdown(f"*{title}: there are no items to draw.*")
    bar, whiskers = bars(
        "estimate",
        by="method",
        order=[editing.LABELS[method] for method in methods],
        title=measure,
        whiskers=True,
        tooltip=_TOOLTIP,
        width=170,
    )
    bar = bar.encode(alt.Color("colour:N").scale(None).legend(None))
    shown = rows.assign(
        colour=rows["method"].map(_COLOURS).fillna(BLUE), method=rows["method"].map(editing.LABELS)
    )
    shown = shown[["panel", "method", "colour", "estimate", "low", "high", "n"]]
    subtitle = "Whiskers: 95% intervals."
    return (
        alt.LayerChart(layer=[bar, whiskers], data=inline(shown))
        .facet(alt.Facet("panel:N", sort=panels), columns=2, spacing=24)
        .properties(title=alt.Title(title, subtitle=subtitle), description=f"{title}. {subtitle}")
    )
