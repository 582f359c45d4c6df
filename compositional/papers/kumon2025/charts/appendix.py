"""The appendix's charts: a model across its training, its errors, and our further controls."""

import altair as alt
import pandas as pd

from compositional.data.grammar.attachment import KINDS
from compositional.display.charts.bars import bars
from compositional.display.charts.panels import colours, grid
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE, PURPLE
from compositional.papers.kumon2025.charts.common import (
    ERASED,
    ERASED_COLOURS,
    SCORES,
    accuracy_bars,
    accuracy_lines,
    legend,
)
from compositional.papers.names import MODELS, SCOPES, SPLITS, TASKS, readable

_MODEL_COLOURS = {MODELS["base"]: ORANGE, MODELS["subnetwork"]: BLUE}
_ERASER_COLOURS = {"nothing erased": GREY} | ERASED_COLOURS
_STAGE = (
    alt.X("stage:Q").title("share of training").scale(domain=[0, 1]).axis(format="%", tickCount=5)
)


def training(stages: pd.DataFrame) -> alt.VConcatChart:
    """Figures 5 and 8."""
    rows = readable(stages.query("concept == 'none'"))
    rows = rows.rename(columns={"model": "arm", "split": "kind"})
    rows = rows[["task", "pattern", "stage", "arm", "kind", *SCORES]]
    layers = accuracy_lines(_STAGE, arms=_MODEL_COLOURS, solid=SPLITS["gen"], dashed=SPLITS["test"])
    return grid(layers, rows, "task", "pattern").properties(
        title=alt.Title("Accuracy across training", subtitle="Whiskers: 95% intervals."),
        description="Lines of the base model's and the subnetwork's accuracy, across training.",
    )


def scrubbed_training(stages: pd.DataFrame, task: str) -> alt.VConcatChart:
    """Figures 6 and 9, with the shuffled control of the two concepts that the claims compare."""
    rows = stages[stages["task"] == task].query("model == 'subnetwork' and split == 'gen'")
    held_out = "iobj-mod or subj-mod"
    erased = _with_scope(rows.query("concept != 'none'"))
    erased["arm"] = erased["scope"].replace(["iobj-mod", "subj-mod"], held_out)
    intact = rows.query("concept == 'none'").assign(arm="nothing")
    intact_in_each_panel = [intact.assign(syntax=kind) for kind in erased["syntax"].unique()]

    rows = pd.concat([*intact_in_each_panel, erased])
    kinds = {"none": "erased", "shuffled": "its shuffled control"}
    rows["kind"] = rows["control"].map(kinds)
    rows = rows[["pattern", "syntax", "stage", "arm", "kind", *SCORES]].round(4)

    arms = {"nothing": GREY, "all": ORANGE, held_out: BLUE, "dobj-mod": GREEN, "mod": PURPLE}
    layers = accuracy_lines(_STAGE, arms=arms, solid=kinds["none"], dashed=kinds["shuffled"])
    title = f"{TASKS[task].capitalize()}: the subnetwork across training, by what is erased"
    return grid(layers, rows, "pattern", "syntax").properties(
        title=alt.Title(title, subtitle="On the held-out structure. Whiskers: 95% intervals."),
        description=f"{title}: lines of generalization accuracy.",
    )


def attachments(decoding: pd.DataFrame) -> alt.VConcatChart:
    """The wrong outputs, counted by where they have the held-out PP."""
    outputs = readable(decoding).groupby(["task", "pattern", "model"], sort=False)["attachment"]
    rows = outputs.value_counts(sort=False).reset_index().query("attachment != 'correct'")
    total = int(outputs.size().max())
    layers = bars(
        "count",
        by=alt.Y("attachment:N").scale(domain=list(KINDS)).title(None),
        title=f"wrong outputs, of {total} sentences",
        colour="model",
        palette=_MODEL_COLOURS,
        grouped=True,
        out_of=total,
        tooltip=["model:N", "count:Q"],
        width=190,
        step=10,
    )
    return grid(layers, rows, "task", "pattern").properties(
        title="In a wrong output, the held-out PP is…",
        description="Bars that count the wrong outputs by where they put the held-out PP.",
    )


def erasers(table: pd.DataFrame) -> alt.VConcatChart:
    """The subnetwork's accuracy under each eraser, with dropout off and on."""
    rows = _by_eraser(table)[["syntax", "scope", "setting", "arm", *SCORES]]
    layers = accuracy_bars("setting", order=rows["setting"].unique(), arms=_ERASER_COLOURS)
    return grid(layers, rows, "syntax", "scope").properties(
        title=alt.Title("The subnetwork on pp-iobj, by eraser", subtitle=legend(table)),
        description="Bars of generalization accuracy for two erasers, with dropout off and on.",
    )


def probes_by_eraser(table: pd.DataFrame) -> alt.VConcatChart:
    """What a linear probe and an MLP can still read, under each eraser."""
    rows = _by_eraser(table).rename(columns={"mlp": "MLP"})
    rows = rows.melt(
        id_vars=["syntax", "scope", "setting", "arm"],
        value_vars=["linear", "MLP"],
        var_name="probe",
        value_name="r2",
    )
    points = (
        alt.Chart(width=230, height=alt.Step(13))
        .mark_point(size=45, opacity=0.9)
        .encode(
            alt.X("r2:Q").title("R² on held-out sentences").scale(domainMax=1),
            alt.Y("setting:N").sort(list(rows["setting"].unique())).title(None),
            alt.YOffset("probe:N"),
            colours("arm", _ERASER_COLOURS),
            alt.Shape("probe:N"),
            tooltip=["arm:N", "probe:N", alt.Tooltip("r2:Q", format=".2f")],
        )
    )
    return grid([points], rows, "syntax", "scope").properties(
        title="What a fresh probe reads from the encoder's output",
        description="A linear and a non-linear probe's R² for each concept, under each eraser.",
    )


def widths(table: pd.DataFrame) -> alt.VConcatChart:
    """Accuracy after each erasure, by the model's width."""
    erased = readable(_with_scope(table.query("split == 'gen' and concept != 'none'")))
    erased["arm"] = erased["control"].map(ERASED)
    intact = readable(table.query("split == 'gen' and concept == 'none'"))
    panels = erased[["syntax", "scope"]].drop_duplicates()
    intact_in_each_panel = panels.merge(intact.assign(arm="nothing erased"), how="cross")
    rows = pd.concat([erased, intact_in_each_panel]).rename(columns={"model": "kind"})
    rows = rows[["syntax", "scope", "width", "arm", "kind", *SCORES]]

    layers = accuracy_lines(
        alt.X("width:O").title("width").axis(labelAngle=0),
        arms=_ERASER_COLOURS,
        solid=MODELS["subnetwork"],
        dashed=MODELS["base"],
    )
    title = f"Translation: {SPLITS['gen']} accuracy on pp-iobj, by the model's width"
    return grid(layers, rows, "syntax", "scope").properties(
        title=alt.Title(title, subtitle=legend(table)),
        description=f"{title}, with each concept and its control erased.",
    )


def _with_scope(table: pd.DataFrame) -> pd.DataFrame:
    """With each concept's kind of `syntax`, and its `scope`."""
    rows = table.copy()
    rows[["syntax", "scope"]] = [SCOPES[concept] for concept in table["concept"]]
    return rows


def _by_eraser(table: pd.DataFrame) -> pd.DataFrame:
    """With a `setting` for each eraser and dropout, each of which has the intact model's row."""
    rows = readable(_with_scope(table.query("split == 'gen'")))
    erased = rows[rows["eraser"] != "none"]
    erased = erased.assign(arm=erased["control"].map(ERASED))
    intact = rows[rows["eraser"] == "none"].assign(arm="nothing erased")
    rows = pd.concat([intact.assign(eraser="default"), intact.assign(eraser="exact"), erased])
    rows = rows.sort_values(["eraser", "dropout"], ascending=False)
    dropout = rows["dropout"].map({True: "on", False: "off"})
    return rows.assign(setting=rows["eraser"] + ", dropout " + dropout)
