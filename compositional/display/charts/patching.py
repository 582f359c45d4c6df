"""The charts of activation patching."""

import altair as alt
import pandas as pd

from compositional.display.charts.panels import LAYER_CELLS, Figure, by_source, inline, token_rows

SITES = {"resid_post": "residual", "attn_out": "attention", "mlp_out": "MLP"}
_TOKENS = {"description": "description", "last": "last token"}


def mean_gains(rows: pd.DataFrame) -> Figure:
    """Many failures, with a panel for each guide."""
    panels = {}
    for guide, counts in rows.groupby("guide")["n"]:
        # The count is lower at the description, if that was not found in some prompts.
        span = " to ".join(str(n) for n in sorted(set(counts)))
        panels[guide] = f"{guide} guide, n = {span}"
    rows = rows.drop(columns=["position", "site"]).assign(
        patch=[f"{_TOKENS[row.position]}: {SITES[row.site]}" for row in rows.itertuples()],
        guide=rows["guide"].map(panels),
    )
    order = [f"{token}: {site}" for token in _TOKENS.values() for site in SITES.values()]
    heat = (
        alt.Chart(width=250, height=alt.Step(17))
        .mark_rect()
        .encode(
            LAYER_CELLS,
            alt.Y("patch:N").sort(order).title(None),
            _gain_colour(rows).legend(format="%"),
            tooltip=["patch:N", "layer:O", alt.Tooltip("gain:Q", format="+.1%"), "n:Q"],
        )
    )
    subtitle = "The mean gain in the answer's probability. Blue helps."
    return by_source([heat], rows, "guide", "Patching the composed run from a guide", subtitle)


def gains(rows: pd.DataFrame) -> alt.FacetChart:
    """One prompt, with a panel for each site."""
    shown = rows.assign(token=token_rows(rows), site=rows["site"].map(SITES))
    percent = [alt.Tooltip(f"{name}:Q", format=".1%") for name in ("before", "after", "gain")]
    return (
        alt.Chart(inline(shown.drop(columns="position")), width=240, height=alt.Step(18))
        .mark_rect()
        .encode(
            LAYER_CELLS,
            alt.Y("token:N").sort(None).title(None).axis(labelLimit=80),
            _gain_colour(rows).legend(
                title="gain in the answer's probability",
                format="%",
                orient="top",
                gradientLength=200,
            ),
            tooltip=["token:N", alt.Tooltip("source:N", title="copied from"), "layer:O", *percent],
        )
        .facet(alt.Facet("site:N", sort=list(SITES.values()), title=None), columns=1)
        .properties(description="The gain in the answer's probability from each patch.")
    )


def _gain_colour(rows: pd.DataFrame) -> alt.Color:
    """A scale that is centred on no gain."""
    reach = round(max([0.05, *rows["gain"].abs()]), 4)
    return alt.Color("gain:Q").scale(scheme="blueorange", domain=[-reach, reach], reverse=True)
