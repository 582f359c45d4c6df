"""Chapter 5's figures and charts of CREME, with each failure edited alone."""

from typing import TYPE_CHECKING

import altair as alt
import pandas as pd

from compositional.display.charts.panels import Figure, by_source, colours, share
from compositional.display.theme import BLUE, GREY, ORANGE
from compositional.experiments.twohop.editors import ALONE
from compositional.experiments.twohop.names import TESTS
from compositional.experiments.twohop.statistics import summarise
from compositional.papers.li2024 import published
from compositional.papers.li2024.repair_claims import matched

if TYPE_CHECKING:
    from compositional.papers.li2024.evidence import Compared

_INTERVAL = [alt.Tooltip(f"{name}:Q", format=".1%") for name in ("estimate", "low", "high")]


def figures(repairs: "Compared", column: str = "correct") -> pd.DataFrame:
    """Each method's mean on each test, on the very prompts that the verdicts read."""
    rows = pd.concat(matched(without_first_hops(repairs.of(source))) for source in repairs.runs)
    return summarise(rows, ["source", "test", "method"], column)


def live(repairs: "Compared", column: str = "correct") -> pd.DataFrame:
    """The estimates that were computed here: a row for each test and a column for each method."""
    rows = figures(repairs, column)
    rows = rows[rows["source"] == next(iter(repairs.runs))]
    wide = rows.pivot(index="test", columns="method", values="estimate")
    return wide.reindex(index=list(TESTS), columns=list(ALONE))


def chart(repairs: "Compared", measure: str) -> Figure:
    """`measure` is "accuracy" or "probability"."""
    rows = figures(repairs, "correct" if measure == "accuracy" else measure)
    editors = [ALONE[method] for method in rows["method"]]
    rows = rows.assign(method=[e.label for e in editors], role=[e.role for e in editors])
    base = alt.Chart(width=105, height=alt.Step(16)).encode(
        alt.Y("method:N").sort([editor.label for editor in ALONE.values()]).title(None)
    )
    roles = colours("role", {"before": GREY, "repair": BLUE, "control": ORANGE})
    tooltip = ["test:N", "method:N", *_INTERVAL, "n:Q"]
    bars = base.mark_bar().encode(share("estimate", measure), roles, tooltip=tooltip)
    errors = base.mark_rule().encode(share("low", measure), x2="high:Q")
    title = f"The four tests, by {measure}"
    return by_source([bars, errors], rows, "test", title, "Whiskers: 95% intervals.")


def without_first_hops(repairs: pd.DataFrame) -> pd.DataFrame:
    """Less the edited chain's own first hop, so that specificity is on other chains alone."""
    return repairs[repairs["kind"] != "same subject"] if "kind" in repairs else repairs


def as_released(repairs: pd.DataFrame) -> pd.DataFrame:
    """CREME by the release's measure, with its relative change, beside the release's figures."""
    repairs = without_first_hops(repairs)
    repairs = repairs[(repairs["test"] != "specificity") | repairs["leakage"].notna()]
    before, after = (repairs[repairs["method"] == name] for name in ("unedited", "creme"))
    rows = before.assign(
        before=before["release_measure"], after=after["release_measure"].to_numpy()
    )
    groups = rows.assign(change=rows["after"] / rows["before"] - 1).groupby(
        ["source", "test"], sort=False
    )
    ours = groups.agg(
        before=("before", "mean"),
        after=("after", "mean"),
        **{f"{name} change": ("change", name) for name in ("mean", "median")},
    )
    return pd.concat([ours.reset_index(), published.creme()], ignore_index=True)
