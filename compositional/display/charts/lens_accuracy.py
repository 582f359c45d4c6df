"""How often each lens puts the bridge first, with its blind layers greyed."""

import altair as alt
import pandas as pd

from compositional.display.charts.panels import LAYER, Figure, by_source, colours
from compositional.display.theme import BLUE, GREEN, GREY

PROMPTS = {"written": GREEN, "shuffled": GREY, "composed": BLUE}
_DRAWN = ["source", "name", "prompt", "layer", "estimate", "low", "high", "n", "chance", "blind"]


def with_controls(rows: pd.DataFrame) -> Figure:
    """A panel for each of a diagnosis's lenses, with its positive and negative controls."""
    rows = rows[rows["prompt"].isin(list(PROMPTS))].reindex(columns=_DRAWN)
    # A blind layer is greyed half way to the next layer that was read.
    layers_by_lens = rows.groupby(["source", "name"])["layer"]
    layer_step = layers_by_lens.transform(lambda layers: layers[layers > 0].min())
    rows["reach"] = layer_step.fillna(1) / 2

    base = alt.Chart(width=128, height=130)
    y = alt.Y("estimate:Q").title("bridge first")
    colour = colours("prompt", PROMPTS)
    shares = [alt.Tooltip(f"{name}:Q", format=".0%") for name in ("estimate", "low", "high")]

    once_a_layer = base.transform_filter(alt.datum.prompt == "written")
    greyed = (
        once_a_layer.transform_filter("datum.blind")
        .transform_calculate(
            start="max(datum.layer - datum.reach, 0)", end="datum.layer + datum.reach"
        )
        .mark_rect(color="#e4e4e4")
        .encode(alt.X("start:Q").title("layer"), x2="end:Q")
    )
    chance = once_a_layer.mark_line(color="black", strokeDash=[2, 3], strokeWidth=1).encode(
        LAYER, alt.Y("chance:Q").title("bridge first")
    )
    bands = base.mark_area(opacity=0.15).encode(
        LAYER, alt.Y("low:Q").title("bridge first"), alt.Y2("high:Q"), colour
    )
    lines = base.mark_line(point=alt.OverlayMarkDef(size=10)).encode(
        LAYER,
        y.scale(domain=[0, 1]).axis(format="%", tickCount=2),
        colour,
        tooltip=[alt.Tooltip("name:N", title="lens"), "prompt:N", "layer:Q", *shares, "n:Q"],
    )

    subtitle = "Grey: the lens is blind. Dotted: chance. Bands: 95% intervals."
    return by_source([greyed, chance, bands, lines], rows, "name", "Reading the bridge", subtitle)
