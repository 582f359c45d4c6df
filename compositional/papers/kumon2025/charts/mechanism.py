"""Chapter 7's charts of the `mechanism` table: the minimal pairs, and each test's calibration."""

import altair as alt
import pandas as pd

from compositional.data.grammar.shortcuts import SHORTCUTS
from compositional.display.charts.panels import grid
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE
from compositional.papers.kumon2025.charts.common import (
    accuracy_bars,
    legend,
    over_runs,
    with_source,
)
from compositional.papers.kumon2025.summaries import with_shares
from compositional.papers.names import MODELS, TESTS, readable

_FOLLOWS = {"syntax": "follows syntax", "shortcut": "takes the shortcut"}
_CHANGES = {
    "moved": "the phrase is moved",
    "swapped": "the nouns are swapped",
    "embedded": "the clause is embedded",
}
_COLOURS = {"syntax": BLUE, "shortcut": ORANGE, "subnetwork": GREEN, "untrained": GREY}


def minimal_pairs(
    table: pd.DataFrame, title: str, *, row: str = "source", column: str = "task"
) -> alt.VConcatChart:
    """How often one model follows syntax, and how often the shortcut, after each change."""
    table = with_source(table[table["test"].isin(SHORTCUTS)])
    by_output = [with_shares(table, output).assign(arm=name) for output, name in _FOLLOWS.items()]
    shares = pd.concat(by_output, ignore_index=True)
    rows = over_runs(shares, [row, column, "test", "arm"]).replace({"test": _CHANGES})
    layers = accuracy_bars(
        "test",
        order=_CHANGES.values(),
        arms=dict(zip(_FOLLOWS.values(), (BLUE, ORANGE), strict=True)),
        dots=table["seed"].nunique() > 1,
        title="share of its right answers",
        width=230 if column == "task" else 170,
        step=13,
    )
    return grid(layers, readable(rows), row, column).properties(
        title=alt.Title(title, subtitle=legend(table)),
        description="How often a model follows syntax, or takes a shortcut, on minimal pairs.",
    )


def finds_syntax(
    table: pd.DataFrame, title: str, models: list[str], *, row: str = "source"
) -> alt.VConcatChart:
    """How often each test finds syntax in each of these models."""
    table = with_source(table[table["model"].isin(models)])
    shares = with_shares(table, "syntax").assign(arm=lambda own: own["model"].map(MODELS))
    rows = over_runs(shares, [row, "task", "test", "arm"]).replace({"test": TESTS})
    layers = accuracy_bars(
        "test",
        order=rows["test"].unique(),
        arms={MODELS[model]: _COLOURS[model] for model in models},
        dots=True,
        title="how often it finds syntax",
        width=200,
    )
    return grid(layers, readable(rows), row, "task").properties(
        title=alt.Title(title, subtitle=legend(table)),
        description="How often each test finds syntax, in each model.",
    )
