"""The charts of chapters 1 and 2, and of any verdicts across runs."""

import altair as alt
import numpy as np
import pandas as pd

from compositional.display.charts import lens as lens_charts
from compositional.display.charts import lens_accuracy as readers
from compositional.display.charts.panels import Figure, by_source, colours, share
from compositional.display.theme import BLUE, GREEN, GREY, VERDICTS
from compositional.experiments.twohop import summaries as reported
from compositional.papers.li2024 import claims, effects, summaries
from compositional.papers.li2024.evidence import Compared

_INTERVAL = [alt.Tooltip(f"{name}:Q", format=".3~f") for name in ("estimate", "low", "high", "n")]


def gap(errors: Compared) -> alt.LayerChart:
    origins = {"computed here": BLUE, "recorded": GREEN, "the authors' release": GREY}
    rows = summaries.gaps(errors).round(4)
    base = alt.Chart(rows, width=320, height=alt.Step(28)).encode(
        alt.Y("source:N").sort(None).title(None).axis(labelLimit=320)
    )
    title = "composed prompts answered wrongly, where both hops are known"
    bars = base.mark_bar().encode(share("estimate", title), colours("origin", origins))
    errors = base.mark_rule().encode(share("low", title), x2="high:Q")
    return (bars.encode(tooltip=_INTERVAL) + errors).properties(
        title="The compositionality gap", description="The compositionality gap of each model."
    )


def askings(asked: Compared) -> Figure:
    base = alt.Chart(width=260, height=alt.Step(20)).encode(
        alt.Y("asking:N").sort(None).title(None)
    )
    title = "answered wrongly"
    layers = [
        base.mark_bar(color=BLUE).encode(share("estimate", title), tooltip=_INTERVAL),
        base.mark_rule().encode(share("low", title), x2="high:Q"),
    ]
    rows = summaries.gap_by_asking(asked.live).assign(panel="")
    return by_source(layers, rows, "panel", "The gap, asked five ways", "Whiskers: 95% intervals.")


def kinds(errors: Compared, asked: Compared) -> Figure:
    base = alt.Chart(width=150).encode(
        share("share", "share of failures"), alt.Y("kind:N").sort(None).title(None)
    )
    counts = base.mark_text(align="left", dx=3).encode(text="count:Q")
    rows, subtitle = summaries.kinds(errors.live, asked.live), "Beside a bar is its count."
    return by_source([base.mark_bar(color=BLUE), counts], rows, "by", "Kinds of error", subtitle)


def calibration(readings: Compared) -> Figure:
    rows = summaries.readers(readings.live).drop(columns="judged")
    return readers.by_layer(rows, ["written", "shuffled"], "Reading a name that is written out")


def bridge(readings: Compared) -> Figure:
    prompts = ["composed", *effects.CONTROLS]
    title = "Reading a bridge that is never said"
    return readers.by_layer(summaries.readers(readings.live), prompts, title)


def lens(ranks: Compared) -> Figure:
    return lens_charts.median_ranks(reported.median_ranks(ranks.live))


def across_runs(verdicts: pd.DataFrame) -> Figure:
    """Each claim's statistic on each model and set of chains, beside its bar."""
    points = np.where(verdicts["unit"] == "points", 100, 1)
    rows = verdicts[["estimate", "low", "high"]].astype(float).mul(points, axis=0)
    rows = rows.assign(
        source=(verdicts["label"] + ", " + verdicts["variant"]).str.strip(", "),
        run=verdicts["task"].str.replace(" on the built-in chains", ""),
        unit="in " + verdicts["unit"],
        bar=points * [claims.RULES[name].bar.passes[0] for name in verdicts["name"]],
        verdict=verdicts["verdict"],
        n=verdicts["n"],
    ).dropna(subset="estimate")
    base = alt.Chart(width=240, height=alt.Step(18))
    x, y = alt.X("estimate:Q").title(None).axis(tickCount=5), alt.Y("run:N").sort(None).title(None)
    fills = colours("verdict", {verdict: colour for verdict, (_, colour) in VERDICTS.items()})
    layers = [
        base.mark_rule(strokeDash=[3, 3]).encode(alt.X("bar:Q").title(None)),
        base.mark_rule().encode(alt.X("low:Q").title(None), alt.X2("high:Q"), y),
        base.mark_circle(size=90, opacity=1).encode(x, y, fills, tooltip=_INTERVAL),
    ]
    subtitle = "Whiskers: 95% intervals. Dashes: the smallest effect that matters."
    return by_source(layers, rows, "unit", "On each model", subtitle)
