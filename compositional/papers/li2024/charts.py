"""The charts of chapters 1 to 4. Where a setting is chosen, they show the held-out bridges.

A title that states a finding is given by the chapter.
"""

from collections.abc import Mapping, Sequence

import altair as alt
import pandas as pd

from compositional.api.compare import Comparison
from compositional.core.intervals import Interval
from compositional.display.charts import lens as lens_charts
from compositional.display.charts.bars import bars
from compositional.display.charts.panels import (
    LAYER,
    LAYER_CELLS,
    Figure,
    colours,
    inline,
)
from compositional.display.charts.patching import HEAD_ROWS, centred_colour
from compositional.display.rich import Markdown
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE, PURPLE
from compositional.experiments.twohop.lens_controls import middle
from compositional.experiments.twohop.statistics import summarise
from compositional.experiments.twohop.summaries import median_ranks
from compositional.papers.li2024 import effects, summaries
from compositional.papers.li2024.evidence import Compared
from compositional.papers.names import LENSES, POSITIONS

_SHARE_TOOLTIP = [alt.Tooltip(f"{name}:Q", format=".1%") for name in ("estimate", "low", "high")]
_WHISKERS = "Whiskers: 95% intervals."
_SITES = {"resid_post": "whole hidden state", "attn_out": "attention", "mlp_out": "MLP"}
_SITE_COLOURS = dict(zip(_SITES.values(), (GREEN, BLUE, ORANGE), strict=True))
_ANSWERS = {"donor": "the new bridge's answer", "own": "the original answer"}


# Chapter 1: the gap, and the kinds of error.


def gap(hops: Compared, title: str) -> Figure:
    """This model's gap, and beneath it that of each family."""
    families = summaries.gap_by(hops.live, "relations")
    families["label"] = families["relations"].map(summaries.family_name)
    overall = summaries.gap_by(hops.live.assign(label="All questions"), "label")
    rows = pd.concat([overall.assign(colour=BLUE), families.assign(colour="#bbbbbb")])
    subtitle = f"Grey bars: each type of question, as subject → bridge → answer. {_WHISKERS}"
    return _shares(rows, "two-hop questions answered wrongly", title, subtitle)


def outcomes(hops: Compared, title: str) -> Figure:
    names = {
        "composed": "right, no shortcut found",
        "shortcut": "right, but a shortcut works",
        "untested": "right, not tested",
        "failure": "wrong",
    }
    rows = summaries.outcomes(hops.live)
    rows["place"] = rows["result"].map(list(names).index)
    rows["result"] = rows["result"].map(names)
    rows["type"] = rows.pop("relations").map(summaries.family_name)
    palette = dict(zip(names.values(), (GREEN, ORANGE, PURPLE, "#bbbbbb"), strict=True))
    palette = {name: colour for name, colour in palette.items() if name in set(rows["result"])}
    stacked = (
        alt.Chart(width=260, height=alt.Step(17))
        .mark_bar()
        .encode(
            alt.X("count:Q").title("questions whose two facts the model knows"),
            alt.Y("type:N").sort(list(rows["type"].unique())).title(None),
            colours("result", palette),
            alt.Order("place:Q"),
            tooltip=["type:N", "result:N", "count:Q"],
        )
    )
    return _chart([stacked], rows, title, "Each row is a type of question.")


def gap_by_size(sizes: Comparison, title: str) -> Figure:
    both = {summaries.ALL_KNOWN: sizes.table, summaries.SHORTCUT_FREE: sizes.without_shortcuts}
    rows = pd.concat(table.assign(chains=name) for name, table in both.items())
    known, without = (table["n"].iloc[0] for table in both.values())
    subtitle = (
        f"All these models know the facts of {known} questions, and {without} have no shortcut."
    )
    return _two_gaps(rows.rename(columns={"model": "label"}), title, subtitle)


def gap_by_source(hops: Compared, title: str) -> Figure:
    rows = summaries.gaps(hops)
    rows["label"] = rows["source"].str.replace(" on the built-in chains", "")
    return _two_gaps(rows, title, "Each model is scored on the questions whose facts it knows.")


def _two_gaps(rows: pd.DataFrame, title: str, subtitle: str) -> Figure:
    layers = bars(
        "estimate",
        by=alt.Y("label:N").sort(None).title(None).axis(labelLimit=320),
        title="two-hop questions answered wrongly",
        colour="questions",
        palette={summaries.ALL_KNOWN: BLUE, summaries.SHORTCUT_FREE: GREEN},
        grouped=True,
        whiskers=True,
        tooltip=["questions:N", *_SHARE_TOOLTIP, "n:Q"],
        width=260,
        step=14,
    )
    rows = rows[["label", *Interval._fields]].assign(questions=rows["chains"].to_numpy())
    return _chart(layers, rows, title, f"{subtitle} {_WHISKERS}")


def gap_by_variant(variants: Compared, title: str) -> Figure:
    rows = summaries.gap_by_variant(variants.live).rename(columns={"variant": "label"})
    return _shares(rows.assign(colour=BLUE), "two-hop questions answered wrongly", title, _WHISKERS)


def kinds(failures: pd.Series, title: str) -> Figure:
    """From each failure's kind, in the words of `summaries.KINDS`."""
    rows = failures.value_counts().rename_axis("kind").reset_index()
    layers = bars(
        "share",
        by="kind",
        order=list(summaries.KINDS.values()),
        title="share of the wrong answers",
        labels="count",
        tooltip=["kind:N", "count:Q", alt.Tooltip("share:Q", format=".0%")],
        width=260,
        step=24,
    )
    rows["share"] = rows["count"] / len(failures)
    return _chart(layers, rows, title, "The number beside each bar is its count.")


# Chapter 2: the lenses.


def unspoken_bridges(readings: Compared, title: str) -> Figure:
    """At each position, the lens that its claim is judged by, or else matching names."""
    prompts = {
        "composed": "two-hop question",
        "short-cut": "first hop removed",
        "other relation": "first hop replaced",
    }
    parts = []
    for position, where in POSITIONS.items():
        judged = effects.over_chance(readings.live, position)
        kind = judged["reader"].iloc[0] if len(judged) else "names"
        rows = effects.held_out(effects.shortcut_free(readings.live))
        rows = rows[(rows["position"] == position) & (rows["reader"] == kind)]
        rows = rows[rows["prompt"].isin(list(prompts))]
        means = summarise(rows.assign(line=rows["prompt"].map(prompts)), ["line", "layer"], "first")
        compared = effects.over_control_prompts(readings.live, position)
        reported = [*judged["layer"].head(1), *compared["layer"].head(1)]
        is_judged = (means["line"] == prompts["composed"]) & means["layer"].isin(reported)
        parts.append(means.assign(panel=where, judged=is_judged, chance=rows["chance"].mean()))
    palette = dict(zip(prompts.values(), (BLUE, ORANGE, PURPLE), strict=True))
    return _by_layer(pd.concat(parts), palette, "how often the bridge is picked", title)


def written_names(readings: Compared, title: str) -> Figure:
    """Each lens's positive and negative control, at the name's own token."""
    prompts = {"written": "the name that is written", "shuffled": "a random name (control)"}
    rows = effects.held_out(readings.live).query("position == 'description'")
    rows = rows[rows["prompt"].isin(list(prompts))]
    rows = rows.assign(line=rows["prompt"].map(prompts), panel=rows["reader"].map(LENSES))
    means = summarise(rows, ["panel", "line", "layer"], "first")
    palette = dict(zip(prompts.values(), (GREEN, GREY), strict=True))
    return _by_layer(means, palette, "how often that name is picked", title)


def lens_examples(scores: pd.DataFrame, title: str) -> Figure:
    """From `examples.lens_scores`. All the examples share one scale of colour."""
    rows = scores.assign(token=scores["token"].str.strip())
    # A word may stand twice, so each row is keyed by its position too.
    rows["row"] = rows.pop("position").astype(str) + " " + rows["token"]
    tokens = alt.Axis(labelExpr="slice(datum.label, indexof(datum.label, ' ') + 1)")
    cells = (
        alt.Chart(width=320, height=alt.Step(16))
        .mark_rect()
        .encode(
            LAYER_CELLS,
            alt.Y("row:N", axis=tokens).sort(None).title(None),
            centred_colour(rows, "lead", "the bridge's score minus the other name's"),
            tooltip=["token:N", "layer:O", alt.Tooltip("lead:Q", format="+.2f")],
        )
    )
    subtitle = "Blue: the state is more like the bridge. Orange: it is more like the other name."
    return _chart([cells], rows.round(2), title, subtitle)


def lens(ranks: Compared) -> Figure:
    return lens_charts.median_ranks(median_ranks(effects.shortcut_free(ranks.live)))


# Chapter 3: interchange.


def interchange(swaps: Compared, title: str) -> Figure:
    """Composed successes, beside the positive control."""
    rows = effects.held_out(swaps.live)
    panels = {
        "two-hop questions": effects.shortcut_free(effects.from_sound_donors(rows)),
        "bridge written out (positive control)": rows[rows["donors"] == "written"],
    }
    answers = {"follows": _ANSWERS["donor"], "by_chance": "an unrelated answer (control)"}
    rows = pd.concat(part.assign(panel=name) for name, part in panels.items())
    rows = rows.melt(["panel", "layer", "bridge_id"], list(answers), var_name="line")
    means = summarise(rows.astype({"value": float}), ["panel", "line", "layer"], "value")
    means["judged"] = (
        (means["panel"] == "two-hop questions")
        & (means["line"] == "follows")
        & means["layer"].isin(effects.best_interchange(swaps.live)["layer"])
    )
    palette = dict(zip(answers.values(), (BLUE, ORANGE), strict=True))
    return _by_layer(
        means.replace({"line": answers}), palette, "how often the model says it", title
    )


def interchange_examples(swaps: pd.DataFrame, title: str) -> Figure:
    """From `examples.interchanges`."""
    rows = swaps[["example", "layer", "answer"]].assign(
        line=swaps["whose"].map(_ANSWERS), estimate=swaps["after"]
    )
    palette = dict(zip(_ANSWERS.values(), (BLUE, GREY), strict=True))
    return _by_layer(rows, palette, "probability after the swap", title)


def intervention_as_released(as_released: Compared, title: str) -> Figure:
    arms = {
        "treatment": "the bridge's tokens lowered",
        "control": "random tokens lowered (control)",
    }
    rows = effects.shortcut_free(as_released.live).query("prompt == 'composed'")
    rows = rows.melt(["layer", "bridge_id"], list(arms), var_name="line")
    means = summarise(rows, ["line", "layer"], "value").replace({"line": arms})
    palette = dict(zip(arms.values(), (BLUE, ORANGE), strict=True))
    return _by_layer(means, palette, "change in the answer's probability", title)


# Chapter 4: patching, and the heads.


def patching(locating: Compared, guide: str, title: str) -> Figure:
    """`guide` is "sibling", on which the claims are judged, or the chain's "own"."""
    rows = effects.held_out(effects.shortcut_free(effects.consistent(locating.live)))
    rows = rows[rows["guide"] == guide]
    parts = []
    for position, where in POSITIONS.items():
        means = summarise(rows[rows["position"] == position], ["site", "layer"], "gain")
        attention, _ = effects.attention_and_mlp(locating.live, position, guide)
        # Beside attention's best middle layer, the text reports the patch that does most here.
        site = "attn_out" if position == "last" else "resid_post"
        best = effects.best_patch(locating.live, position=position, site=site, guide=guide)
        is_judged = (means["site"] == "attn_out") & means["layer"].isin(attention["layer"])
        is_judged |= (means["site"] == site) & means["layer"].isin(best["layer"])
        parts.append(means.assign(panel=where, judged=is_judged))
    rows = pd.concat(parts)
    rows["line"] = rows.pop("site").map(_SITES)
    return _by_layer(rows, _SITE_COLOURS, "rise in the right answer's probability", title)


def patching_examples(patches: pd.DataFrame, title: str) -> Figure:
    """From `examples.patches`."""
    rows = patches[["example", "layer"]].assign(
        panel=patches["position"].map(POSITIONS),
        line=patches["site"].map(_SITES),
        estimate=patches["after"],
    )
    return _by_layer(rows, _SITE_COLOURS, "probability of the right answer", title)


def head_map(scores: pd.DataFrame, title: str) -> Figure:
    """From `Study.head_scores`: every head's estimate, with a box round each chosen one."""
    numbers = [alt.Tooltip(f"{name}:Q", format=".2f") for name in ("estimate", "exact")]
    base = alt.Chart(width=400, height=alt.Step(12)).encode(
        LAYER_CELLS, HEAD_ROWS, tooltip=["layer:O", "head:O", *numbers]
    )
    shade = centred_colour(scores, "estimate", "estimated change in the score, in nats")
    layers = [
        base.mark_rect().encode(shade),
        base.mark_rect(filled=False, stroke="black").transform_filter("datum.chosen"),
    ]
    subtitle = "Blue: the head favours the new bridge's answer. Boxes: the chosen heads."
    return _chart(layers, scores, title, subtitle)


def knock_outs(heads: Compared, title: str) -> Figure:
    names = {
        "chosen": "the chosen heads",
        "random": "random heads (control)",
        "all": "all heads (positive control)",
    }
    rows = effects.knock_outs(heads.live, "lost").query("outcome == 'success'")
    rows = rows.melt("bridge_id", list(names), var_name="label")
    means = summarise(rows, ["label"], "value")
    means["colour"] = [BLUE if label == "chosen" else "#bbbbbb" for label in means["label"]]
    return _shares(means.replace({"label": names}), "right answers lost", title, _WHISKERS)


# What those charts share.


def _chart(layers: Sequence[alt.Chart], rows: pd.DataFrame, title: str, subtitle: str) -> Figure:
    """With a `panel` column it has panels, and with `example`, a menu that picks among those."""
    if rows.empty:
        return Markdown(f"*{title}: there are no items to draw.*")
    picker = []
    if "example" in rows:
        examples = list(rows["example"].unique())
        menu = alt.binding_select(options=examples, name="Example ")
        picker = [alt.param("example", value=examples[0], bind=menu)]
        layers = [layer.transform_filter("datum.example == example") for layer in layers]
    chart: alt.LayerChart | alt.FacetChart = alt.LayerChart(layer=layers, data=inline(rows))
    if "panel" in rows:
        panels = alt.Column("panel:N", sort=list(rows["panel"].unique()))
        chart = chart.facet(column=panels, spacing=26)
    return chart.properties(
        title=alt.Title(title, subtitle=subtitle),
        description=f"{title}. {subtitle}",
        params=[each.param for each in picker],
    )


def _shares(rows: pd.DataFrame, measure: str, title: str, subtitle: str) -> Figure:
    """A bar for each `label`, in its `colour`, with its interval."""
    bar, whiskers = bars(
        "estimate",
        by="label",
        order=list(rows["label"]),
        title=measure,
        whiskers=True,
        tooltip=[*_SHARE_TOOLTIP, "n:Q"],
        width=260,
        step=18 if len(rows) > 5 else 24,
    )
    bar = bar.encode(alt.Color("colour:N").scale(None).legend(None))
    return _chart([bar, whiskers], rows[["label", "colour", *Interval._fields]], title, subtitle)


def _by_layer(rows: pd.DataFrame, palette: Mapping[str, str], measure: str, title: str) -> Figure:
    """For each `line`, a share's `estimate` over the layers.

    It draws these too, if the rows have them: `low` and `high`, `chance`, and which are `judged`.
    """
    if rows.empty:
        return _chart([], rows, title, "")
    base = alt.Chart(width=250 if "panel" in rows else 340, height=170)
    y = alt.Y("estimate:Q").title(measure).axis(format="~%", tickCount=5)
    if "example" in rows:  # The axis then stays put when another is picked.
        y = y.scale(domain=[0, 1])
    colour = colours("line", palette)
    tooltip = [alt.Tooltip("line:N"), alt.Tooltip("layer:Q")]
    tooltip += [each for each in _SHARE_TOOLTIP if each.shorthand.removesuffix(":Q") in rows]
    tooltip += [alt.Tooltip(name) for name in ("answer:N", "n:Q") if name[:-2] in rows]

    # The shade reaches up to the next layer that was measured.
    middle_layers = middle(rows)["layer"]
    after_middle = rows.loc[rows["layer"] > middle_layers.max(), "layer"]
    rows = rows.assign(start=middle_layers.min() - 0.5, end=after_middle.min() - 0.5)
    layers = [
        base.mark_rect(color="#f0f0f0").encode(
            alt.X("min(start):Q").title("layer"), x2="max(end):Q"
        )
    ]
    notes = ["Shaded: the middle layers."]
    if "chance" in rows:
        chance = base.mark_rule(strokeDash=[2, 3])
        layers.append(chance.encode(alt.Y("min(chance):Q").title(measure)))
        notes.append("Dotted line: chance.")
    if "low" in rows:
        band = base.mark_area(opacity=0.15)
        layers.append(band.encode(LAYER, alt.Y("low:Q").title(measure), alt.Y2("high:Q"), colour))
        notes.append("Bands: 95% intervals.")

    # Lines that lie together must all show, so the blue one is thicker, and is drawn first.
    is_blue = alt.FieldOneOfPredicate("line", [name for name in palette if palette[name] == BLUE])
    layers += [
        base.mark_line(strokeWidth=4.5).encode(LAYER, y, colour).transform_filter(is_blue),
        base.mark_line(strokeWidth=1.5).encode(LAYER, y, colour).transform_filter(~is_blue),
        base.mark_circle(size=120, opacity=0).encode(LAYER, y, tooltip=tooltip),
    ]
    if "judged" in rows and rows["judged"].any():
        rings = base.mark_point(color="black", size=140, opacity=1)
        layers.append(rings.encode(LAYER, y, tooltip=tooltip).transform_filter("datum.judged"))
        notes.append("Rings: the layers of the main results.")
    return _chart(layers, rows, title, " ".join(notes))
