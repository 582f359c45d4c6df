"""Charts of erasure: what LEACE does to states, and the paper's Figure 4."""

import altair as alt
import pandas as pd

from compositional.display.charts.panels import colours, grid, share
from compositional.display.theme import BLUE, GREY
from compositional.papers.kumon2025.charts.common import (
    ERASED,
    ERASED_COLOURS,
    accuracy_bars,
    legend,
    over_runs,
)
from compositional.papers.names import CONCEPTS, readable


def before_and_after(points: pd.DataFrame) -> alt.FacetChart:
    """`points` has a row for each token and stage: word, label, stage, x and y."""
    # The rarer label is drawn last, so that it is not buried.
    labels = points["label"].value_counts().index
    rows = pd.concat(points[points["label"] == label] for label in labels).round(2)
    return (
        alt.Chart(rows, width=290, height=240)
        .mark_circle(size=22, opacity=0.6)
        .encode(
            alt.X("x:Q").title("along the difference of the two means"),
            alt.Y("y:Q").title("along the widest other direction"),
            colours("label", dict(zip(labels, (GREY, BLUE), strict=False))),
            tooltip="word:N",
        )
        .facet(column=alt.Column("stage:N", sort=list(points["stage"].unique())))
        .properties(
            title="Token states from held-out sentences",
            description="Token states before and after LEACE, coloured by the erased label.",
        )
    )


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
