"""Chapter 6's charts: a sentence's tree, and a subnetwork's training, accuracy and weights."""

from itertools import accumulate

import altair as alt
import pandas as pd

from compositional.data.grammar.sentence import Sentence
from compositional.display.charts.panels import colours, grid, share
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE
from compositional.papers.kumon2025.charts.common import accuracy_bars, legend, over_seeds
from compositional.papers.kumon2025.summaries import weights_kept
from compositional.papers.names import MODELS, TASKS, readable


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


def mask_training(checks: pd.DataFrame) -> alt.FacetChart:
    """`checks` has task, pattern, step, kept, dev, gen, and the step that was `chosen`."""
    names = {"dev": "in-distribution", "gen": "held-out structure", "kept": "weights kept"}
    palette = {names["dev"]: ORANGE, names["gen"]: BLUE, names["kept"]: GREY}
    rows = readable(checks).rename(columns=names)
    rows = rows.melt(["task", "pattern", "step", "chosen"], var_name="series", value_name="share")

    base = alt.Chart(width=280, height=140)
    lines = base.mark_line(point=True).encode(
        alt.X("step:Q").title("step of mask training"),
        alt.Y("share:Q").title("exact match, or share").scale(domain=[0, 1]).axis(format="%"),
        colours("series", palette),
        tooltip=["series:N", "step:Q", alt.Tooltip("share:Q", format=".1%")],
    )
    chosen = base.mark_rule(strokeDash=[4, 3]).encode(x="mean(chosen):Q")
    return (
        alt.layer(lines, chosen, data=rows)
        .facet(row=alt.Row("task:N", sort=list(TASKS.values())), column="pattern:N")
        .properties(
            title="Validation accuracy as weights are pruned; the dashed line is the mask taken",
            description="Lines of validation accuracy and weights kept, by step of mask training.",
        )
    )


def beside_the_paper(ours: dict[str, pd.DataFrame], authors: pd.DataFrame) -> alt.VConcatChart:
    """Generalization accuracy of each model and control, from one or two named tables of ours,
    beside the paper's.
    """
    paper = "the paper's (± its spread)"
    keys = ["task", "pattern", "model", "split"]
    our_rows = [over_seeds(table, keys).assign(arm=name) for name, table in ours.items()]
    their_rows = authors.assign(
        low=authors["accuracy"] - authors["spread"],
        high=authors["accuracy"] + authors["spread"],
        arm=paper,
    )
    rows = pd.concat([*our_rows, their_rows]).query("split == 'gen'")

    all_ours = pd.concat(ours.values())
    arms = dict(zip(ours, (BLUE, GREEN), strict=False)) | {paper: GREY}
    seeds = all_ours["seed"].nunique()
    layers = accuracy_bars("model", order=MODELS.values(), arms=arms, seeds=seeds, step=13)
    # Each value stands past the end of its whisker.
    bar = layers[0]
    values = alt.Chart(width=bar.width, height=bar.height).encode(
        share("high", "exact match"),
        y=bar.encoding.y,
        yOffset=bar.encoding.yOffset,
        text=alt.Text("accuracy:Q", format=".0%"),
    )
    layers.append(values.mark_text(align="left", dx=4, fontSize=10))
    return grid(layers, readable(rows), "task", "pattern").properties(
        title=alt.Title("Accuracy on the held-out structure", subtitle=legend(all_ours)),
        description="Bars of generalization accuracy for each model, here and in the paper.",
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
        title="The share of weights that the subnetwork keeps",
        description="Lines of the share of weights kept in each layer, here and in the paper.",
    )


def masks(table: pd.DataFrame) -> alt.VConcatChart:
    """What a mask reaches when it is trained for the right targets, and for wrong ones."""
    rows = readable(over_seeds(table, ["task", "split", "model", "targets"]))
    rows["arm"] = rows.pop("targets") + " targets"
    rows = rows.sort_values("split", kind="stable")
    arms = {"right targets": BLUE, "wrong targets": ORANGE}
    layers = accuracy_bars("model", order=MODELS.values(), arms=arms)
    return grid(layers, rows, "task", "split").properties(
        title=alt.Title("Masks for the right and for a wrong attachment", subtitle=legend(table)),
        description="Bars of accuracy for masks that are trained on right and on wrong targets.",
    )
