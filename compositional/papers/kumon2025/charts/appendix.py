"""The appendix's charts: errors, a model across its training, its weights, and our controls."""

import altair as alt
import pandas as pd

from compositional.data.grammar import attachment
from compositional.data.grammar.constructions import UNDIVIDED
from compositional.display.charts.bars import bars
from compositional.display.charts.panels import colours
from compositional.display.theme import BLUE, GREY, ORANGE
from compositional.papers.kumon2025.charts.common import (
    SCORE_TOOLTIP,
    SCORES,
    compared,
    titled,
    with_pickers,
)
from compositional.papers.kumon2025.charts.erasure import ERASED, ERASER_COLOURS, INTACT
from compositional.papers.kumon2025.charts.generalization import MODEL_COLOURS
from compositional.papers.kumon2025.claims.judging import KINDS, weights_kept
from compositional.papers.names import (
    CONCEPTS,
    CONSTRUCTIONS,
    LEARNERS,
    MODELS,
    PATTERNS,
    SCOPES,
    SPLITS,
)

MISTAKES = {  # What a wrong output does with the phrase.
    attachment.ATTACHED: "phrase right, another error",
    attachment.DROPS_A_ROLE: "phrase right, another noun lost",
    attachment.WRONG_ROLE: "phrase right, its noun's role wrong",
    attachment.ON_THEME: "phrase on the gift",
    attachment.ON_OTHER_NOUN: "phrase on another noun",
    attachment.BECAME_ARGUMENT: "phrase's own noun given a role",
    attachment.GONE: "phrase left out",
}
_WHISKERS = "Vertical lines: 95% intervals."


def mistakes(errors: pd.DataFrame, title: str) -> alt.LayerChart:
    """One seed's wrong outputs, by what they do with the held-out phrase."""
    sentences = errors.groupby(["task", "model", "construction"])["count"].transform("sum")
    table = errors.assign(share=errors["count"] / sentences, sentences=sentences)
    table = table[table["attachment"] != "correct"].sort_values(["task", "construction"])
    rows = table[["share", "count", "sentences"]].assign(
        task=table["task"].map(LEARNERS),
        order=table["construction"].map(CONSTRUCTIONS),
        model=table["model"].map(MODELS),
        mistake=table["attachment"].map(MISTAKES),
    )
    [bar] = bars(
        "share",
        by=alt.Y("mistake:N").scale(domain=list(MISTAKES.values())).title(None),
        title="share of the sentences",
        colour="model",
        palette=MODEL_COLOURS,
        grouped=True,
        tooltip=["count:Q", "sentences:Q"],
        width=280,
        step=11,
    )
    pickers = {"task": "Model", "order": "Word order"}
    chart = with_pickers([bar.properties(data=rows.round(4))], rows, pickers)
    return titled(chart, title, [], f"Bars. {title}")


def training(stages: pd.DataFrame, title: str) -> alt.LayerChart:
    """Figures 5 and 8, for one task."""
    table = stages.query("concept == 'none'")
    held_out = _with_sentences(table.query("split == 'gen'"))
    # The test set has no constructions, so each choice repeats its lines.
    choices = held_out[["pattern", "sentences"]].drop_duplicates()
    rows = pd.concat([held_out, choices.merge(table.query("split == 'test'"), on="pattern")])
    rows = rows.assign(arm=rows["model"].map(MODELS), kind=rows["split"].map(SPLITS))
    return _across_training(rows, title, MODEL_COLOURS, kinds=[SPLITS["gen"], SPLITS["test"]])


def scrubbed_training(stages: pd.DataFrame, title: str) -> alt.LayerChart:
    """Figures 6 and 9, for one task."""
    rows = _with_sentences(stages.query("model == 'subnetwork' and split == 'gen'"))
    arms = {INTACT: GREY, "all labels erased": ORANGE, "the new phrase's labels erased": BLUE}
    _, whole, narrow = arms
    arm = {concept: whole if scope == "all" else narrow for concept, (_, scope) in SCOPES.items()}
    kind = {concept: syntax for concept, (syntax, _) in SCOPES.items()}
    rows = rows.assign(
        arm=rows["concept"].map(arm | {"none": INTACT}),
        kind=rows["concept"].map(kind | {"none": KINDS[0]}),
    )
    return _across_training(rows, title, arms, kinds=list(KINDS))


def _with_sentences(table: pd.DataFrame) -> pd.DataFrame:
    """With the menu's `sentences`: each pattern as a whole, and then pp-iobj's constructions."""
    whole = table[table["construction"] == UNDIVIDED].sort_values("pattern", kind="stable")
    apart = table[table["construction"].isin(CONSTRUCTIONS)]
    return pd.concat(
        [
            whole.assign(sentences=whole["pattern"].map(PATTERNS)),
            apart.assign(sentences=apart["construction"].map(CONSTRUCTIONS)),
        ]
    )


def _across_training(
    rows: pd.DataFrame, title: str, arms: dict[str, str], *, kinds: list[str]
) -> alt.LayerChart:
    """A line for each `arm`, which is solid for the first `kind` and dashed for the second."""
    rows = rows[["sentences", "stage", "arm", "kind", *SCORES]].round(4)
    percent = alt.Axis(format="%", tickCount=5)
    base = alt.Chart(rows, width=320, height=170).encode(
        alt.X("stage:Q", axis=percent).title("share of training done").scale(domain=[0, 1]),
        alt.Y("accuracy:Q", axis=percent).title("sentences exactly right").scale(domain=[0, 1]),
        colours("arm", arms),
    )
    dashes = alt.StrokeDash("kind:N").scale(domain=kinds, range=[[1, 0], [4, 3]])
    layers = [
        base.mark_line().encode(dashes),
        base.mark_rule().encode(y="low:Q", y2="high:Q"),
        base.mark_circle(opacity=1).encode(tooltip=["kind:N", *SCORE_TOOLTIP]),
    ]
    chart = with_pickers(layers, rows, {"sentences": "New sentences"})
    return titled(chart, title, [_WHISKERS], f"Lines. {title}")


def weights(ours: pd.DataFrame, authors: pd.DataFrame, title: str) -> alt.LayerChart:
    """Tables 4 and 5. Ours are means over seeds."""
    blocks = pd.concat([ours.assign(block="all"), ours])
    shares = weights_kept(blocks, by=["task", "pattern", "block", "side", "layer"])
    our_rows = shares.rename("share").reset_index().assign(source="ours")
    table = pd.concat([our_rows, authors.assign(source="the paper's")], ignore_index=True)
    table = table.sort_values(["side", "layer"], ascending=[False, True], kind="stable")
    rows = table[["source", "block", "share"]].assign(
        case=table["task"].map(LEARNERS) + ", " + table["pattern"].map(PATTERNS),
        layer=table["side"].str[:3] + " " + (table["layer"] + 1).astype(str),
    )

    layer = alt.X("layer:N").sort(list(rows["layer"].unique())).axis(labelAngle=0)
    base = alt.Chart(rows.round(4), width=320, height=170).encode(
        layer.title("layer of the encoder or decoder"),
        alt.Y("share:Q").title("weights kept").scale(domain=[0, 1]).axis(format="%"),
        colours("block", {"all": GREY, "attention": BLUE, "MLP": ORANGE}),
    )
    lines = base.mark_line().encode(alt.StrokeDash("source:N"))
    points = base.mark_circle(opacity=1).encode(
        tooltip=["source:N", "block:N", alt.Tooltip("share:Q", format=".1%")]
    )
    chart = with_pickers([lines, points], rows, {"case": "Subnetwork"})
    return titled(chart, title, [], f"Lines. {title}")


def erasers(table: pd.DataFrame, title: str) -> alt.LayerChart:
    """The subnetwork's accuracy under each eraser, with dropout off and on."""
    rows = _by_eraser(table)
    order = list(rows["row"].unique())
    return compared(rows, title, order=order, arms=ERASER_COLOURS, pickers={"labels": "Labels"})


def probes_by_eraser(table: pd.DataFrame, title: str) -> alt.LayerChart:
    """What a linear probe and an MLP can still read, under each eraser."""
    rows = _by_eraser(table).rename(columns={"mlp": "MLP"})
    rows = rows.melt(["labels", "row", "arm"], ["linear", "MLP"], var_name="probe", value_name="r2")
    points = (
        alt.Chart(rows.round(4), width=280, height=alt.Step(15))
        .mark_point(size=45, opacity=0.9)
        .encode(
            alt.X("r2:Q").title("the probe's R² on other sentences").scale(domainMax=1),
            alt.Y("row:N").sort(list(rows["row"].unique())).title(None),
            alt.YOffset("probe:N"),
            colours("arm", ERASER_COLOURS),
            alt.Shape("probe:N"),
            tooltip=["arm:N", "probe:N", alt.Tooltip("r2:Q", title="R²", format=".2f")],
        )
    )
    return titled(with_pickers([points], rows, {"labels": "Labels"}), title, [], f"Points. {title}")


def _by_eraser(table: pd.DataFrame) -> pd.DataFrame:
    """With a `row` for each eraser and dropout, each of which has the intact model's score."""
    table = table.query("split == 'gen'")
    erased = table[table["eraser"] != "none"]
    erased = erased.assign(arm=erased["control"].map(ERASED))
    intact = table[table["eraser"] == "none"].assign(arm=INTACT)
    rows = pd.concat([intact.assign(eraser="default"), intact.assign(eraser="exact"), erased])
    # This puts dependency_iobjmod first, which is the concept that chapter 7 erases.
    rows = rows.sort_values(["concept", "eraser", "dropout"], ascending=[False, False, True])
    dropout = rows["dropout"].map({True: "on", False: "off"})
    return rows.assign(
        row=rows["eraser"] + " eraser, dropout " + dropout, labels=rows["concept"].map(CONCEPTS)
    )
