"""The charts of the lens."""

from collections.abc import Sequence

import altair as alt
import pandas as pd

from compositional.display.charts.panels import (
    LAYER,
    LAYER_CELLS,
    Figure,
    by_source,
    colours,
    inline,
    printable,
    token_rows,
)
from compositional.display.theme import BLUE, ORANGE


def median_ranks(rows: pd.DataFrame) -> Figure:
    """Many chains, by layer."""
    tokens = {"subject": "subject", "last": "last token"}
    rows = rows.assign(
        panel=[f"{tokens[p]}: {o}" for p, o in zip(rows["position"], rows["outcome"], strict=True)],
        whose=["rival" if "rival" in target else "own" for target in rows["target"]],
        target=[target.removeprefix("rival_") for target in rows["target"]],
    ).drop(columns=["position", "outcome"])
    lines = (
        alt.Chart(width=128, height=130)
        .mark_line()
        .encode(
            LAYER,
            alt.Y("rank:Q").title("median rank").scale(type="log", reverse=True).axis(tickCount=5),
            colours("target", {"bridge": BLUE, "answer": ORANGE}),
            alt.StrokeDash("whose:N").scale(domain=["own", "rival"]),
            tooltip=["layer:Q", "rank:Q"],
        )
    )
    subtitle = "Higher is nearer the top of the vocabulary."
    return by_source([lines], rows, "panel", "The bridge and the answer, by layer", subtitle)


def picture(rows: pd.DataFrame, targets: Sequence[str], columns: int = 1) -> alt.FacetChart:
    """One prompt, with a panel for each target. `rows` has its rank at each token and layer."""
    targets = list(map(printable, targets))
    shown = rows.assign(token=token_rows(rows))[["token", "layer", "top", "target", "rank"]]
    return (
        alt.Chart(inline(shown), width=240, height=alt.Step(15))
        .mark_rect()
        .encode(
            LAYER_CELLS,
            alt.Y("token:N").sort(None).title(None).axis(labelLimit=80),
            alt.Color("rank:Q")
            .scale(type="log", scheme="viridis", reverse=True)
            .legend(title="rank, where 1 is the top", orient="top", gradientLength=200),
            tooltip=["token:N", "layer:O", "rank:Q", alt.Tooltip("top:N", title="top token")],
        )
        .facet(alt.Facet("target:N", sort=list(targets), title=None), columns=columns)
        .properties(description=f"The rank of {' and '.join(targets)} at each token and layer.")
    )
