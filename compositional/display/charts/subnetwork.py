"""The picture of a pretrained model's subnetwork: what each layer keeps, and what it scores."""

import altair as alt
import pandas as pd

from compositional.display.charts.bars import bars
from compositional.display.charts.panels import LAYER_CELLS, inline
from compositional.display.charts.patching import small_title
from compositional.display.theme import BLUE

WIDTH = 220  # With its labels, a panel then fits a phone.


def picture(table: pd.DataFrame, kept: pd.DataFrame) -> alt.VConcatChart:
    panels = [_accuracies(table, "", "Accuracy on {:,} held-out pairs")]
    if "keep_accuracy" in table:
        panels.append(_accuracies(table, "keep_", "On {:,} held-out pairs to keep"))
    by_layer = [kept_by_layer(kept, kind) for kind in ("heads", "neurons")]
    return alt.vconcat(*by_layer, *panels).properties(
        description="The heads and neurons that a subnetwork keeps in each layer, and its accuracy."
    )


def kept_by_layer(kept: pd.DataFrame, kind: str) -> alt.Chart:
    share = alt.Y(f"{kind}:Q").title(None).scale(domain=[0, 1]).axis(format="%", tickCount=2)
    return (
        alt.Chart(inline(kept[["layer", kind]]), width=WIDTH, height=60)
        .mark_bar(color=BLUE)
        .encode(LAYER_CELLS, share, tooltip=["layer:O", f"{kind}:Q"])
        .properties(title=small_title(f"It keeps {kept[kind].mean():.0%} of the {kind}"))
    )


def _accuracies(table: pd.DataFrame, prefix: str, title: str) -> alt.LayerChart | alt.FacetChart:
    columns = {prefix + name: name for name in ("accuracy", "low", "high")}
    rows = table[["condition", *columns]].rename(columns=columns)
    tooltip = ["accuracy:Q", "low:Q", "high:Q"]
    layers = bars(
        "accuracy", by="condition", title="right", whiskers=True, tooltip=tooltip, width=WIDTH
    )
    pairs = table[f"{prefix}pairs"].iloc[0]
    return alt.layer(*layers, data=inline(rows)).properties(title=small_title(title.format(pairs)))
