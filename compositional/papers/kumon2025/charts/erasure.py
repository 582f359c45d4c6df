"""Accuracy after each erasure, beside its control: the paper's Figure 4."""

from collections.abc import Mapping

import altair as alt
import pandas as pd

from compositional.data.grammar.constructions import UNDIVIDED
from compositional.display.theme import BLUE, GREY, ORANGE
from compositional.papers.kumon2025.charts.common import compared, with_case
from compositional.papers.names import CONCEPTS, LABELS, SPLITS

INTACT = "nothing erased"
ERASED = {"none": "labels erased", "shuffled": "control: shuffled labels erased"}  # By control.
ERASER_COLOURS = {INTACT: GREY, ERASED["none"]: BLUE, ERASED["shuffled"]: ORANGE}


def on_both_sets(protocol: pd.DataFrame, title: str) -> alt.LayerChart:
    """What the picked concept's erasure does to the held-out sentences, and to familiar ones."""
    table = protocol[protocol["construction"] == UNDIVIDED]
    intact = table[table["concept"] == "none"].assign(arm=INTACT)
    table = table.assign(arm=table["control"].map(ERASED))
    parts = [
        pd.concat([intact, table[table["concept"] == concept]]).assign(labels=name)
        for concept, name in LABELS.items()
    ]
    rows = with_case(pd.concat(parts, ignore_index=True))
    return compared(
        rows.assign(row=rows["split"].map(SPLITS)),
        title,
        order=[SPLITS["gen"], SPLITS["test"]],
        arms=ERASER_COLOURS,
        pickers={"labels": "Labels", "case": "Model"},
    )


def by_concept(table: pd.DataFrame, title: str, pickers: Mapping[str, str]) -> alt.LayerChart:
    """A pair of bars for each concept. The table has one split and construction for each choice."""
    is_intact = table["concept"] == "none"
    rows = table.assign(
        row=table["concept"].map(CONCEPTS).mask(is_intact, INTACT),
        arm=table["control"].map(ERASED).mask(is_intact, INTACT),
    )
    order = [INTACT, *CONCEPTS.values()]
    return compared(rows, title, order=order, arms=ERASER_COLOURS, pickers=pickers)
