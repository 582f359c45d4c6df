"""The picture of an erasure in a pretrained model: what a probe reads, and what the harm is."""

import altair as alt
import pandas as pd

from compositional.display.charts.bars import bars
from compositional.display.charts.panels import colours, inline
from compositional.display.charts.patching import small_title
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE

WIDTH = 200  # With its labels, a panel then fits a phone.
CONDITIONS = {"intact": GREY, "erased": BLUE, "shuffled labels": ORANGE, "random subspace": GREEN}
_ROWS = alt.Y("condition:N").sort(list(CONDITIONS)).title(None)
_COLOUR = colours("condition", CONDITIONS).legend(columns=2)


def picture(table: pd.DataFrame, probes: pd.DataFrame, *, title: str) -> alt.VConcatChart:
    panels = [probes_by_layer(probes, table["majority"].iloc[0], title), losses(table)]
    if "accuracy" in table:
        panels.append(accuracies(table))
    return alt.vconcat(*panels).properties(
        description=f"{title}. A probe's accuracy and the model's loss, in each condition."
    )


def probes_by_layer(
    probes: pd.DataFrame, majority: float, title: str
) -> alt.LayerChart | alt.FacetChart:
    accuracy = alt.Y("probe:Q").title("a fresh probe's accuracy").scale(domain=[0, 1])
    accuracy = accuracy.axis(format="%", tickCount=4)
    layer = alt.X("layer:O").axis(labelAngle=0)
    lines = alt.Chart(inline(probes)).mark_line(point=True)
    level = alt.Chart(inline(pd.DataFrame({"probe": [majority]}))).mark_rule(strokeDash=[4, 3])
    return alt.layer(
        lines.encode(layer, accuracy, _COLOUR, tooltip=["condition:N", "layer:O", "probe:Q"]),
        level.encode(accuracy),
    ).properties(
        width=WIDTH, height=130, title=small_title(title, "The dashed line is the majority class.")
    )


def losses(table: pd.DataFrame) -> alt.LayerChart | alt.FacetChart:
    def x(column: str) -> alt.X:
        return alt.X(f"{column}:Q").title("nats a token").axis(tickCount=4)

    rows = table[["condition", "loss", "low", "high"]]
    base = alt.Chart(inline(rows), width=WIDTH, height=alt.Step(20)).encode(_ROWS)
    return alt.layer(
        base.mark_bar().encode(x("loss"), _COLOUR, tooltip=["loss:Q", "low:Q", "high:Q"]),
        base.mark_rule().encode(x("low"), x2="high:Q"),
    ).properties(title=small_title("The model's loss on held-out texts", "With 95% intervals."))


def accuracies(table: pd.DataFrame) -> alt.LayerChart | alt.FacetChart:
    rows = table[["condition", "accuracy"]].assign(
        low=table["accuracy_low"], high=table["accuracy_high"]
    )
    tooltip = ["accuracy:Q", "low:Q", "high:Q"]
    bar, whiskers = bars("accuracy", by=_ROWS, title="right", whiskers=True, tooltip=tooltip)
    return alt.layer(bar.encode(_COLOUR), whiskers, data=inline(rows)).properties(
        title=small_title(f"Accuracy on the {table['pairs'].iloc[0]:,} test pairs")
    )
