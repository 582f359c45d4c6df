"""Chapter 6's charts: a sentence's tree, and what a subnetwork gains and how."""

import json
from itertools import accumulate

import altair as alt
import pandas as pd

from compositional.data.grammar.attachment import KINDS
from compositional.data.grammar.constructions import OF_PP_IOBJ, UNDIVIDED
from compositional.data.grammar.sentence import Sentence
from compositional.display.charts.bars import bars
from compositional.display.charts.panels import colours, grid
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE
from compositional.papers.kumon2025.charts.common import (
    accuracy_bars,
    legend,
    over_runs,
    with_source,
)
from compositional.papers.kumon2025.learning import METHODS
from compositional.papers.kumon2025.origins import LIVE, RECORDED
from compositional.papers.names import MODELS, TASKS, readable

_MODEL_COLOURS = {MODELS["base"]: GREY, MODELS["subnetwork"]: BLUE}
_CURVES = "Dashed: the base model. Whiskers: 95% intervals. Rings: recorded seeds."
_METHOD_COLOURS = dict(zip(METHODS, (BLUE, ORANGE, GREEN), strict=True))


def tree(sentence: Sentence) -> alt.TopLevelMixin:
    """The phrase structure, with each word above its position."""
    words = sentence.english.split()[:-1]
    widths = [len(word) + 3 for word in words]
    centres = [end - width / 2 for end, width in zip(accumulate(widths), widths, strict=True)]

    # The highest node so far over each word, as (x, height). A phrase joins those under it.
    tops = [(x, 0) for x in centres]
    labels, lines = [], []
    for phrase in sentence.phrases():
        covered = range(phrase.start, phrase.end + 1)
        children = list(dict.fromkeys(tops[word] for word in covered))
        x = (children[0][0] + children[-1][0]) / 2
        height = max(child_height for _, child_height in children) + 1
        labels.append({"x": x, "y": height, "text": phrase.label})
        # Each line fans out over one level and then drops, so that no lines cross.
        for child_x, child_height in children:
            bend = height - 0.75
            lines.append({"x": x, "y": height - 0.22, "x2": child_x, "y2": bend})
            lines.append({"x": child_x, "y": bend, "x2": child_x, "y2": child_height + 0.25})
        for word in covered:
            tops[word] = (x, height)
    tree_height = max(height for _, height in tops)

    def layer(rows: list[dict]) -> alt.Chart:
        return alt.Chart(pd.DataFrame(rows)).encode(
            alt.X("x:Q", axis=None).scale(domain=[0, sum(widths)], nice=False),
            alt.Y("y:Q", axis=None).scale(domain=[-0.8, tree_height + 0.4], nice=False),
        )

    leaves = [{"x": x, "y": 0, "text": word} for x, word in zip(centres, words, strict=True)]
    positions = [{"x": x, "y": -0.5, "text": str(position)} for position, x in enumerate(centres)]
    return alt.layer(
        layer(lines).mark_rule(color=GREY).encode(x2="x2", y2="y2"),
        layer(labels).mark_text(color=BLUE, fontSize=13, fontWeight="bold").encode(text="text"),
        layer(leaves).mark_text(fontSize=14).encode(text="text"),
        layer(positions).mark_text(color="#666666").encode(text="text"),
    ).properties(
        width=9 * sum(widths),
        height=42 * (tree_height + 1),
        view=alt.ViewBackground(stroke=None),
        description=f"The phrase-structure tree of: {sentence.english}",
    )


def by_construction(table: pd.DataFrame, title: str) -> alt.VConcatChart:
    """The base model and the subnetwork on each construction of one pattern."""
    table = table.query("split == 'gen' and model in ('base', 'subnetwork')")
    table = with_source(table[table["construction"] != UNDIVIDED])
    rows = readable(over_runs(table, ["source", "task", "construction", "model"]))
    layers = accuracy_bars("construction", order=OF_PP_IOBJ, arms=_MODEL_COLOURS, dots=True)
    return grid(layers, rows.rename(columns={"model": "arm"}), "source", "task").properties(
        title=alt.Title(title, subtitle=legend(table)),
        description="Exact match of base models and subnetworks, on each construction.",
    )


def attachments(errors: pd.DataFrame, title: str, origin: str) -> alt.VConcatChart:
    """One run's wrong outputs, by what they do with the held-out PP."""
    sentences = errors.groupby(["task", "model", "construction"])["count"].transform("sum")
    rows = readable(errors.assign(share=errors["count"] / sentences, sentences=sentences))
    rows = rows[rows["attachment"] != "correct"]
    rows["order"] = rows["construction"].map(OF_PP_IOBJ.index)
    rows = rows.sort_values(["order", "task"], ascending=[True, False])
    kinds = [kind for kind in KINDS if kind in set(rows["attachment"])]
    layers = bars(
        "share",
        by=alt.Y("attachment:N").scale(domain=kinds).title(None),
        title="share of sentences",
        colour="model",
        palette=_MODEL_COLOURS,
        grouped=True,
        tooltip=["model:N", "count:Q", "sentences:Q"],
        width=190,
        step=9,
    )
    shown = rows[["construction", "task", "model", "attachment", "share", "count", "sentences"]]
    return grid(layers, shown, "construction", "task").properties(
        title=alt.Title(title, subtitle=f"{origin}. In a wrong output, the PP is…"),
        description="Bars of the wrong outputs, by what they do with the held-out PP.",
    )


def trade_off(pruning: pd.DataFrame, title: str) -> alt.VConcatChart:
    """Each mask's path through the two validation accuracies, and where each rule stops it."""
    rules = {"ours": "our rule", "last": "the paper's rule: the last mask"}
    rows = readable(with_source(pruning))
    rows = rows[["source", "task", "seed", "origin", "step", "dev", "gen", *rules]]
    percent = alt.Axis(format="%", tickCount=4)
    base = alt.Chart(width=230, height=150).encode(
        alt.X("dev:Q", axis=percent).title("in-distribution accuracy").scale(domain=[0, 1]),
        alt.Y("gen:Q", axis=percent).title("accuracy on pp-subj").scale(domain=[0, 1]),
    )
    widths = alt.StrokeWidth("origin:N").scale(domain=[LIVE, RECORDED], range=[3, 1])
    layers = [base.mark_line(color=GREY).encode(widths, order="step:Q", detail="seed:N")]
    shares = [alt.Tooltip(f"{name}:Q", format=".1%") for name in ("dev", "gen")]
    tooltip = ["seed:N", "step:Q", *shares]
    palette = dict(zip(rules.values(), (BLUE, ORANGE), strict=True))
    for column, name in rules.items():
        chosen = base.transform_filter(alt.datum[column]).transform_calculate(rule=json.dumps(name))
        shapes = alt.Shape("rule:N").scale(domain=list(palette))
        marks = chosen.mark_point(filled=True, size=80, opacity=1)
        layers.append(marks.encode(colours("rule", palette), shapes, tooltip=tooltip))
    return grid(layers, rows, "source", "task").properties(
        title=alt.Title(title, subtitle="Each line is a mask, from the lower right as it trains."),
        description="Accuracy on pp-subj against in-distribution accuracy, as a mask trains.",
    )


def learning_curves(learning: pd.DataFrame, title: str) -> alt.VConcatChart:
    """Each method's accuracy on the two sets, by the number of sentences that it saw."""
    table = learning.query("trained_on == @UNDIVIDED and construction == @UNDIVIDED")
    table = _with_case(table)
    rows = over_runs(table, ["case", "split", "method", "sentences"])
    whole = rows[rows["method"] == "none"].groupby(["case", "split"])["accuracy"].first()
    rows = rows[rows["method"] != "none"].join(whole.rename("whole"), on=["case", "split"])
    rows = readable(rows.sort_values("split", kind="stable"))

    sizes = sorted(set(rows["sentences"]))
    x = alt.X("sentences:Q").title("labelled sentences").scale(type="log", nice=False)
    y = alt.Y("accuracy:Q").title("exact match").scale(domain=[0, 1]).axis(format="%", tickCount=5)
    panel = alt.Chart(width=230, height=150)
    base = panel.encode(x.axis(values=sizes), y, colours("method", _METHOD_COLOURS))
    layers = [
        panel.mark_rule(strokeDash=[4, 3]).encode(y="whole:Q"),
        base.mark_line(),
        base.mark_rule().encode(y="low:Q", y2="high:Q"),
        base.mark_point(size=24, strokeWidth=1).encode(y="each:Q"),
        base.mark_circle(opacity=1).encode(tooltip=[alt.Tooltip("accuracy:Q", format=".1%")]),
    ]
    return grid(layers, rows, "case", "split").properties(
        title=alt.Title(title, subtitle=_CURVES),
        description="Lines of a mask's accuracy and fine-tuning's, by the number of sentences.",
    )


def across_constructions(learning: pd.DataFrame, title: str) -> alt.VConcatChart:
    """What training on one construction does for each of the three."""
    table = learning.query("split == 'gen' and construction != @UNDIVIDED")
    trained = table[table["trained_on"] != UNDIVIDED]
    untouched = table[table["method"] == "none"].assign(method=MODELS["base"])
    in_each_panel = [untouched.assign(trained_on=name) for name in trained["trained_on"].unique()]
    table = pd.concat([*in_each_panel, trained], ignore_index=True)
    table = _with_case(table)
    table = table.assign(trained_on="trained on " + table["trained_on"], arm=table["method"])
    rows = over_runs(table, ["case", "trained_on", "construction", "arm"]).round(4)

    arms = {MODELS["base"]: GREY, "mask": BLUE, "fine-tuning": ORANGE}
    layers = accuracy_bars("construction", order=OF_PP_IOBJ, arms=arms, width=170)
    return grid(layers, rows, "case", "trained_on").properties(
        title=alt.Title(title, subtitle="Whiskers: 95% intervals."),
        description="Accuracy on each construction, after training on only one of them.",
    )


def _with_case(table: pd.DataFrame) -> pd.DataFrame:
    """With a `case` that names each row's task and data set, and says where it is from."""
    is_live = table["origin"] == LIVE
    has_live = is_live.groupby([table["data"], table["task"]]).transform("any")
    origin = has_live.map({True: "this build", False: "recorded"})
    return table.assign(case=table["task"].map(TASKS) + ", " + table["data"] + ", " + origin)
