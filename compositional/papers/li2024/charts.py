"""The charts of chapters 1 to 5. Each has a row of panels for each run."""

import altair as alt

from compositional.display.charts import errors as error_charts
from compositional.display.charts import lens as lens_charts
from compositional.display.charts import patching
from compositional.display.charts.panels import LAYER, Figure, by_source, colours, share
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE, PURPLE
from compositional.papers.li2024 import summaries
from compositional.papers.li2024.evidence import Compared
from compositional.twohop.experiments import summaries as reported
from compositional.twohop.experiments.editors import ALONE
from compositional.twohop.experiments.statistics import summarise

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


def kinds(errors: Compared) -> Figure:
    return error_charts.kinds(reported.kinds(errors.rows))


def lens(readings: Compared) -> Figure:
    return lens_charts.median_ranks(reported.median_ranks(readings.rows))


def locating(patches: Compared) -> Figure:
    return patching.mean_gains(reported.gains(patches.rows))


def intervention(pushes: Compared) -> Figure:
    rows = summaries.arms(pushes.rows, ["arm", "projected", "dose"])
    names = [
        arm + ", projected" * bool(p) for arm, p in zip(rows["arm"], rows["projected"], strict=True)
    ]
    rows = rows.assign(panel=names, dose=[f"dose {dose:g}" for dose in rows["dose"]])
    lines = (
        alt.Chart(width=128, height=130)
        .mark_line()
        .encode(
            LAYER,
            alt.Y("estimate:Q").title("change in log-probability"),
            alt.Color("dose:N").scale(range=[GREEN, ORANGE, BLUE, PURPLE]),
            alt.StrokeDash("condition:N").scale(domain=["treatment", "control"]),
            tooltip=_INTERVAL,
        )
    )
    subtitle = (
        "If the bridge matters, remove falls below its control, and swap rises above its own."
    )
    rows = rows.drop(columns=["arm", "projected"])
    return by_source([lines], rows, "panel", "Pushing the bridge", subtitle)


def released_intervention(pushes: Compared) -> Figure:
    rows = summaries.arms(pushes.rows, ["prompt"])
    base = alt.Chart(width=280, height=110).encode(
        LAYER, colours("condition", {"treatment": BLUE, "control": ORANGE})
    )
    title = "change in probability"
    bands = base.mark_area(opacity=0.2).encode(alt.Y("low:Q").title(title), y2="high:Q")
    lines = base.mark_line(point=True).encode(alt.Y("estimate:Q").title(title), tooltip=_INTERVAL)
    subtitle = (
        "The answer's probability after the bridge's logits are lowered. Bands: 95% intervals."
    )
    return by_source([bands, lines], rows, "prompt", "The release's intervention", subtitle)


def repairs(edits: Compared, measure: str) -> Figure:
    """`measure` is "accuracy" or "probability"."""
    roles = {"before": GREY, "repair": BLUE, "control": ORANGE}
    column = "correct" if measure == "accuracy" else measure
    rows = summarise(summaries.without_first_hops(edits.rows), ["source", "test", "method"], column)
    editors = [ALONE[method] for method in rows["method"]]
    rows = rows.assign(method=[e.label for e in editors], role=[e.role for e in editors])
    base = alt.Chart(width=105, height=alt.Step(16)).encode(
        alt.Y("method:N").sort([editor.label for editor in ALONE.values()]).title(None)
    )
    bars = base.mark_bar().encode(share("estimate", measure), colours("role", roles))
    errors = base.mark_rule().encode(share("low", measure), x2="high:Q")
    layers = [bars.encode(tooltip=_INTERVAL), errors]
    return by_source(
        layers, rows, "test", f"The four tests, by {measure}", "Whiskers: 95% intervals."
    )
