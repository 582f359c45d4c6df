"""The paper's Figure 4: accuracy after each erasure."""

import altair as alt
import pandas as pd

from compositional.display.charts.panels import grid, share
from compositional.papers.kumon2025.charts.common import (
    ERASED,
    ERASED_COLOURS,
    accuracy_bars,
    legend,
    over_runs,
)
from compositional.papers.names import CONCEPTS, readable


def scrubbing(
    table: pd.DataFrame, title: str, *, row: str = "task", column: str = "construction"
) -> alt.VConcatChart:
    """The paper's Figure 4, with the shuffled control beside each bar.

    The table must have one row for each panel, concept, control and run.
    """
    rows = over_runs(table, [row, column, "concept", "control"])
    intact = rows[rows["concept"] == "none"].groupby([row, column])["accuracy"].first()
    rows = rows[rows["concept"] != "none"].join(intact.rename("intact"), on=[row, column])
    rows["arm"] = rows.pop("control").map(ERASED)

    has_seeds = table["seed"].nunique() > 1
    layers = accuracy_bars(
        "concept", order=CONCEPTS.values(), arms=ERASED_COLOURS, dots=has_seeds, width=170, step=9
    )
    line = alt.Chart(width=layers[0].width, height=layers[0].height).mark_rule(strokeDash=[4, 3])
    layers.append(line.encode(share("intact", "exact match")))
    return grid(layers, readable(rows), row, column).properties(
        title=alt.Title(title, subtitle=f"Dashed: nothing erased. {legend(table)}"),
        description="Accuracy after scrubbing, for each concept and for its control.",
    )
