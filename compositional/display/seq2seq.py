"""The charts of chapters 6 and 7."""

import altair as alt
import pandas as pd

from compositional.display.names import CONCEPTS, MODELS, SPLITS, TASKS, readable
from compositional.display.panels import colours, grid
from compositional.display.theme import BLUE, GREY, ORANGE

_SHARES = ("accuracy", "low", "high")
_TOOLTIP = [*(alt.Tooltip(f"{name}:Q", format=".1%") for name in _SHARES), alt.Tooltip("total:Q")]
_TASK_ORDER = list(TASKS.values())


def _accuracy(field: str, title: str = "exact match") -> alt.X:
    return alt.X(f"{field}:Q").title(title).scale(domain=[0, 1]).axis(format="%", tickCount=5)


def accuracy(ours: pd.DataFrame, authors: pd.DataFrame) -> alt.VConcatChart:
    """Generalization accuracy of each model and control, beside the paper's."""
    sources = {"computed here (95% interval)": BLUE, "the authors' (± their spread)": GREY}
    here, there = sources
    published = authors.eval("low = accuracy - spread\nhigh = accuracy + spread")
    rows = pd.concat([ours.assign(source=here), published.assign(source=there)])
    rows = readable(rows[rows["split"] == "gen"])
    base = alt.Chart(width=210, height=alt.Step(13)).encode(
        alt.Y("model:N").sort(list(MODELS.values())).title(None),
        alt.YOffset("source:N").sort(list(sources)),
    )
    bars = base.mark_bar().encode(_accuracy("accuracy"), colours("source", sources))
    errors = base.mark_rule().encode(_accuracy("low"), x2="high:Q")
    values = base.mark_text(align="left", dx=4, fontSize=10).encode(
        _accuracy("high"), text=alt.Text("accuracy:Q", format=".0%")
    )
    layers = [bars.encode(tooltip=_TOOLTIP), errors, values]
    return grid(layers, rows, "task", "pattern").properties(
        title="Accuracy on the held-out structure",
        description="Bars of generalization accuracy for each model, here and in the paper.",
    )


def mask_training(checks: pd.DataFrame) -> alt.FacetChart:
    """`checks` has task, pattern, step, kept, dev, gen, and the step that was `chosen`."""
    series = {"dev": "in-distribution", "gen": "held-out structure", "kept": "weights kept"}
    rows = readable(checks).rename(columns=series)
    rows = rows.melt(["task", "pattern", "step", "chosen"], var_name="series", value_name="share")
    base = alt.Chart(width=280, height=140)
    lines = base.mark_line(point=True).encode(
        alt.X("step:Q").title("step of mask training"),
        alt.Y("share:Q").title("exact match, or share").scale(domain=[0, 1]).axis(format="%"),
        colours("series", dict(zip(series.values(), (ORANGE, BLUE, GREY), strict=True))),
        tooltip=["series:N", "step:Q", alt.Tooltip("share:Q", format=".1%")],
    )
    chosen = base.mark_rule(strokeDash=[4, 3]).encode(x="mean(chosen):Q")
    return (
        alt.layer(lines, chosen, data=rows)
        .facet(row=alt.Row("task:N", sort=_TASK_ORDER), column="pattern:N")
        .properties(
            title="Validation accuracy as weights are pruned; the dashed line is the mask taken",
            description="Lines of validation accuracy and weights kept, by step of mask training.",
        )
    )


def scrubbing(table: pd.DataFrame, task: str, split: str = "gen") -> alt.VConcatChart:
    """The paper's Figure 4 for one task, with the shuffled control beside each bar."""
    arms = {"concept erased": BLUE, "control: shuffled labels erased": ORANGE}
    rows = table[(table["task"] == task) & (table["split"] == split)]
    intact = rows[rows["concept"] == "none"][["pattern", "model", "accuracy"]]
    rows = rows[rows["concept"] != "none"].merge(
        intact.rename(columns={"accuracy": "intact"}), on=["pattern", "model"]
    )
    rows["arm"] = rows["control"].map(dict(zip(("none", "shuffled"), arms, strict=True)))
    rows = rows[["pattern", "model", "concept", "arm", "intact", "total", *_SHARES]]
    panel = alt.Chart(width=240, height=alt.Step(11))
    base = panel.encode(
        alt.Y("concept:N").sort(list(CONCEPTS.values())).title(None),
        alt.YOffset("arm:N").sort(list(arms)),
    )
    bars = base.mark_bar().encode(_accuracy("accuracy"), colours("arm", arms), tooltip=_TOOLTIP)
    errors = base.mark_rule().encode(_accuracy("low"), x2="high:Q")
    line = panel.mark_rule(strokeDash=[4, 3]).encode(_accuracy("intact"))
    title = f"{TASKS[task].capitalize()}: {SPLITS[split]} accuracy after scrubbing"
    return grid([bars, errors, line], readable(rows), "pattern", "model").properties(
        title=alt.Title(title, subtitle="Dashed: nothing erased. Whiskers: 95% intervals."),
        description=f"{title}, for each concept and for its shuffled control.",
    )


def probes(checks: pd.DataFrame) -> alt.FacetChart:
    """How well a fresh probe reads each concept, at the site where it reads best."""
    stages = {"nothing erased": GREY, "shuffled labels erased": ORANGE, "concept erased": BLUE}
    keys = ["task", "pattern", "model", "concept"]
    best = checks.groupby([*keys, "control"])[["probe_before", "probe_after"]].max().unstack()
    columns = [("probe_before", "none"), ("probe_after", "shuffled"), ("probe_after", "none")]
    rows = best[columns].set_axis(list(stages), axis=1).reset_index()
    return (
        alt.Chart(readable(rows.melt(keys, var_name="stage", value_name="r2")), width=240)
        .mark_point(size=45, opacity=0.8)
        .encode(
            alt.X("r2:Q").title("R² on held-out sentences").scale(domainMax=1),
            alt.Y("concept:N").sort(list(CONCEPTS.values())).title(None),
            colours("stage", stages),
            alt.Shape("stage:N").scale(domain=list(stages)),
            tooltip=["pattern:N", "model:N", alt.Tooltip("r2:Q", format=".2f")],
        )
        .facet(column=alt.Column("task:N", sort=_TASK_ORDER))
        .properties(
            title="What a fresh linear probe can read; a mark for each pattern and model",
            description="A probe's R² for each concept, before erasure, after it, and in control.",
        )
    )


def erasure(points: pd.DataFrame) -> alt.FacetChart:
    """`points` has a row for each token and stage: word, label, stage, x and y."""
    # The rarer label is drawn last, so that it is not buried.
    kinds = points["label"].value_counts().index
    rows = pd.concat(points[points["label"] == kind] for kind in kinds).round(2)
    return (
        alt.Chart(rows, width=290, height=240)
        .mark_circle(size=22, opacity=0.6)
        .encode(
            alt.X("x:Q").title("along the difference of the two means"),
            alt.Y("y:Q").title("along the widest other direction"),
            colours("label", dict(zip(kinds, (GREY, BLUE), strict=False))),
            tooltip="word:N",
        )
        .facet(column=alt.Column("stage:N", sort=list(points["stage"].unique())))
        .properties(
            title="Token states from held-out sentences",
            description="Token states before and after LEACE, coloured by the erased label.",
        )
    )
