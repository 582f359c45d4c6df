"""Chapter 7's charts of the `mechanism` table: the minimal pairs, and each test's controls."""

from collections.abc import Mapping

import altair as alt
import pandas as pd

from compositional.data.grammar.shortcuts import SHORTCUTS
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE
from compositional.papers.kumon2025.charts.common import compared, with_case
from compositional.papers.kumon2025.summaries import with_shares
from compositional.papers.names import CHANGES, CONSTRUCTIONS, MODELS, TESTS

BY_CASE = {"case": "Model and data"}
BY_ORDER = {"order": "Word order"}
_FOLLOWS = {"syntax": "follows syntax", "shortcut": "takes the shortcut"}
_COLOURS = {"syntax": BLUE, "shortcut": ORANGE, "subnetwork": GREEN, "untrained": GREY}


def minimal_pairs(
    table: pd.DataFrame, title: str, pickers: Mapping[str, str] = BY_CASE
) -> alt.LayerChart:
    """How often one model follows syntax, and how often the shortcut, after each change."""
    table = _with_choices(table[table["test"].isin(SHORTCUTS)])
    by_output = [with_shares(table, output).assign(arm=name) for output, name in _FOLLOWS.items()]
    shares = pd.concat(by_output, ignore_index=True)
    return compared(
        shares.assign(row=shares["test"].map(CHANGES)),
        title,
        order=list(CHANGES.values()),
        arms=dict(zip(_FOLLOWS.values(), (BLUE, ORANGE), strict=True)),
        pickers=pickers,
        axis="share of the changed sentences",
    )


def finds_syntax(
    table: pd.DataFrame, title: str, models: list[str], pickers: Mapping[str, str] = BY_CASE
) -> alt.LayerChart:
    """How often each test finds syntax in each of these models."""
    shares = with_shares(_with_choices(table[table["model"].isin(models)]), "syntax")
    return compared(
        shares.assign(row=shares["test"].map(TESTS), arm=shares["model"].map(MODELS)),
        title,
        order=list(TESTS.values()),
        arms={MODELS[model]: _COLOURS[model] for model in models},
        pickers=pickers,
        axis="sentences in which the test reports syntax",
    )


def _with_choices(table: pd.DataFrame) -> pd.DataFrame:
    """With the columns that the menus read."""
    return with_case(table).assign(order=lambda rows: rows["construction"].map(CONSTRUCTIONS))
