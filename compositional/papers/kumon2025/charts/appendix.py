"""The appendix's charts: a model across its training, its weights, and our further controls."""

import altair as alt
import pandas as pd

from compositional.data.grammar.constructions import UNDIVIDED
from compositional.display.charts.panels import colours, grid
from compositional.display.theme import BLUE, GREY, ORANGE
from compositional.papers.kumon2025.charts.common import (
    ERASED,
    ERASED_COLOURS,
    SCORES,
    accuracy_bars,
    accuracy_lines,
    legend,
)
from compositional.papers.kumon2025.claims.judging import KINDS, weights_kept
from compositional.papers.names import MODELS, SCOPES, SPLITS, readable

_MODEL_COLOURS = {MODELS["base"]: ORANGE, MODELS["subnetwork"]: BLUE}
_ERASER_COLOURS = {"nothing erased": GREY} | ERASED_COLOURS
_STAGE = (
    alt.X("stage:Q").title("share of training").scale(domain=[0, 1]).axis(format="%", tickCount=5)
)


def training(stages: pd.DataFrame) -> alt.VConcatChart:
    """Figures 5 and 8, for one task."""
    rows = readable(stages.query("concept == 'none'"))
    rows = rows.rename(columns={"model": "arm", "split": "kind"})
    # The test set has no constructions, so each panel repeats its lines.
    on_test = rows[rows["kind"] == SPLITS["test"]].drop(columns="construction")
    held_out = rows[(rows["kind"] == SPLITS["gen"]) & (rows["construction"] != UNDIVIDED)]
    panels = held_out[["pattern", "construction"]].drop_duplicates()
    rows = pd.concat([held_out, panels.merge(on_test, on="pattern")])
    rows = rows[["pattern", "construction", "stage", "arm", "kind", *SCORES]]
    layers = accuracy_lines(_STAGE, arms=_MODEL_COLOURS, solid=SPLITS["gen"], dashed=SPLITS["test"])
    return grid(layers, rows, "pattern", "construction").properties(
        title=alt.Title("Accuracy across training", subtitle=legend(stages)),
        description="Lines of the base model's and the subnetwork's accuracy, across training.",
    )


def scrubbed_training(stages: pd.DataFrame) -> alt.VConcatChart:
    """Figures 6 and 9, for one task."""
    rows = stages.query("model == 'subnetwork' and split == 'gen' and construction != @UNDIVIDED")
    held_out = "iobj-mod or subj-mod"
    erased = _with_scope(rows.query("concept != 'none'"))
    erased["arm"] = erased["scope"].replace(["iobj-mod", "subj-mod"], held_out)
    intact = rows.query("concept == 'none'").assign(arm="nothing", syntax=KINDS[0])
    rows = pd.concat([intact, erased]).rename(columns={"syntax": "kind"})
    rows = rows[["pattern", "construction", "stage", "arm", "kind", *SCORES]].round(4)

    arms = {"nothing": GREY, "all": ORANGE, held_out: BLUE}
    layers = accuracy_lines(_STAGE, arms=arms, solid=KINDS[0], dashed=KINDS[1])
    title = "The subnetwork across training, by what is erased"
    return grid(layers, rows, "pattern", "construction").properties(
        title=alt.Title(title, subtitle=legend(stages)),
        description=f"{title}: lines of generalization accuracy.",
    )


def weights(ours: pd.DataFrame, authors: pd.DataFrame) -> alt.VConcatChart:
    """Tables 4 and 5. Ours are means over seeds."""
    blocks = pd.concat([ours.assign(block="all"), ours])
    shares = weights_kept(blocks, by=["task", "pattern", "block", "side", "layer"])
    our_rows = shares.rename("share").reset_index().assign(source="ours")
    rows = pd.concat([our_rows, authors.assign(source="the paper's")])
    rows["place"] = rows["side"].str[:3] + " " + (rows["layer"] + 1).astype(str)
    encoder_first = rows.sort_values(["side", "layer"], ascending=[False, True])
    order = list(encoder_first["place"].unique())

    base = alt.Chart(width=250, height=140).encode(
        alt.X("place:N").sort(order).title("layer of the encoder or decoder").axis(labelAngle=0),
        alt.Y("share:Q").title("weights kept").scale(domain=[0, 1]).axis(format="%"),
        colours("block", {"all": GREY, "attention": BLUE, "MLP": ORANGE}),
    )
    lines = base.mark_line().encode(alt.StrokeDash("source:N"))
    points = base.mark_circle(opacity=1).encode(
        tooltip=["source:N", "block:N", alt.Tooltip("share:Q", format=".1%")]
    )
    return grid([lines, points], readable(rows), "task", "pattern").properties(
        title="The share of weights that the subnetwork keeps: recorded, and published",
        description="Lines of the share of weights kept in each layer, here and in the paper.",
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
