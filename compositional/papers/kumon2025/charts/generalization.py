"""Chapter 6's charts: what a subnetwork gains, and how. The chapter gives each its title."""

import altair as alt
import pandas as pd

from compositional.data.grammar.constructions import UNDIVIDED
from compositional.display.charts.panels import colours
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE
from compositional.papers.kumon2025.charts.common import (
    SCORE_TOOLTIP,
    compared,
    over_runs,
    titled,
    with_case,
    with_pickers,
)
from compositional.papers.kumon2025.learning import METHODS
from compositional.papers.kumon2025.origins import LIVE
from compositional.papers.names import CONSTRUCTIONS, MODELS, SPLITS

MODEL_COLOURS = {MODELS["base"]: GREY, MODELS["subnetwork"]: BLUE}
_METHOD_COLOURS = dict(zip(METHODS, (BLUE, ORANGE, GREEN), strict=True))
_FAMILIAR, _ON_SUBJECT = "familiar sentences", "the friend in the room gave a hat"
_RULES = {"ours": "the mask that we take", "last": "the last mask"}


def by_construction(accuracy: pd.DataFrame, title: str) -> alt.LayerChart:
    """The base model and the subnetwork on the test set, on each construction, and on pp-subj."""
    table = accuracy.query("model in ('base', 'subnetwork')")
    on_recipient = table.query("pattern == 'pp-iobj'")
    held_out = on_recipient.query("split == 'gen' and construction != @UNDIVIDED")
    on_subject = table.query("pattern == 'pp-subj' and split == 'gen'")
    parts = [
        on_recipient.query("split == 'test'").assign(row=_FAMILIAR),
        held_out.assign(row=held_out["construction"].map(CONSTRUCTIONS)),
        on_subject.query("construction == @UNDIVIDED").assign(row=_ON_SUBJECT),
    ]
    rows = with_case(pd.concat(parts, ignore_index=True))
    return compared(
        rows.assign(arm=rows["model"].map(MODELS)),
        title,
        order=[_FAMILIAR, *CONSTRUCTIONS.values(), _ON_SUBJECT],
        arms=MODEL_COLOURS,
        pickers={"case": "Model and data"},
    )


def learning_curves(learning: pd.DataFrame, title: str) -> alt.FacetChart:
    """Each method's accuracy on the two sets, by the number of sentences that it saw."""
    table = learning.query("trained_on == @UNDIVIDED and construction == @UNDIVIDED")
    scores, seeds = over_runs(table, ["split", "method", "sentences"])
    whole = scores[scores["method"] == "none"][["split", "accuracy"]]
    parts = [scores, seeds, whole.rename(columns={"accuracy": "whole"})]
    rows = pd.concat(parts).query("method != 'none'").replace({"split": SPLITS})

    sizes = sorted(set(rows["sentences"].dropna()))
    x = alt.X("sentences:Q").title("examples trained on").scale(type="log", nice=False)
    y = alt.Y("accuracy:Q").title("sentences exactly right").scale(domain=[0, 1])
    panel = alt.Chart(width=230, height=170)
    base = panel.transform_filter("isValid(datum.method)").encode(
        x.axis(values=sizes), y.axis(format="%", tickCount=5), colours("method", _METHOD_COLOURS)
    )
    scored = base.transform_filter("isValid(datum.accuracy)")
    layers = [
        panel.mark_rule(strokeDash=[4, 3]).encode(y="whole:Q"),
        scored.mark_line(),
        scored.mark_rule().encode(y="low:Q", y2="high:Q"),
        base.transform_filter("isValid(datum.each)")
        .mark_line(strokeWidth=0.8)
        .encode(y="each:Q", detail="seed:N"),
        scored.mark_circle(opacity=1).encode(tooltip=SCORE_TOOLTIP),
    ]
    notes = "Dashed: the base model. Vertical lines: 95% intervals."
    if len(seeds):
        notes += " Thin lines: another seed, recorded."
    columns = alt.Column("split:N", sort=[SPLITS["gen"], SPLITS["test"]])
    return (
        alt.layer(*layers, data=rows)
        .facet(column=columns, spacing=26)
        .properties(title=alt.Title(title, subtitle=notes), description=f"Lines. {title}")
    )


def across_constructions(learning: pd.DataFrame, title: str) -> alt.LayerChart:
    """What training on each construction does for the one that is picked."""
    table = learning.query("split == 'gen' and construction != @UNDIVIDED")
    methods = METHODS[:2]
    untouched = table[table["method"] == "none"]
    trained = table[table["trained_on"] != UNDIVIDED]
    labels = {UNDIVIDED: "none (the base model)"} | CONSTRUCTIONS
    rows = pd.concat([*(untouched.assign(method=method) for method in methods), trained])
    rows = rows.sort_values("construction", key=lambda names: names.map(list(CONSTRUCTIONS).index))
    rows = rows.assign(
        row=rows["trained_on"].map(labels),
        arm=rows["method"],
        scored=rows["construction"].map(CONSTRUCTIONS),
    )
    return compared(
        rows,
        title,
        order=list(labels.values()),
        arms={method: _METHOD_COLOURS[method] for method in methods},
        pickers={"scored": "Tested on"},
        note="Each row names the word order that was trained on.",
    )


def trade_off(pruning: pd.DataFrame, title: str) -> alt.LayerChart:
    """Each mask's path through the two validation accuracies, and where each rule stops it."""
    table = with_case(pruning).round(4)
    table = table.assign(width=(table["origin"] == LIVE).map({True: 3, False: 1}))
    paths = table[["case", "seed", "width", "step", "dev", "gen"]]
    stops = pd.concat(paths[table[column]].assign(rule=name) for column, name in _RULES.items())

    percent = alt.Axis(format="%", tickCount=4)
    base = alt.Chart(width=300, height=200).encode(
        alt.X("dev:Q", axis=percent).title("accuracy on familiar sentences").scale(domain=[0, 1]),
        alt.Y("gen:Q", axis=percent)
        .title("accuracy, with a phrase on the subject")
        .scale(domain=[0, 1]),
    )
    lines = base.mark_line(color=GREY).encode(
        alt.StrokeWidth("width:Q", scale=None), order="step:Q", detail="seed:N"
    )
    palette = dict(zip(_RULES.values(), (BLUE, ORANGE), strict=True))
    marks = base.mark_point(filled=True, size=80, opacity=1).encode(
        colours("rule", palette),
        alt.Shape("rule:N").scale(domain=list(palette)),
        tooltip=[
            "seed:N",
            "step:Q",
            alt.Tooltip("dev:Q", title="familiar", format=".1%"),
            alt.Tooltip("gen:Q", title="phrase on the subject", format=".1%"),
        ],
    )
    layers = [lines.properties(data=paths), marks.properties(data=stops)]
    notes = ["Each line follows one mask as it trains. Thick: this build. Thin: recorded seeds."]
    chart = with_pickers(layers, paths, {"case": "Model and data"})
    return titled(chart, title, notes, f"Paths. {title}")
