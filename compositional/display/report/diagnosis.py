"""The report of `diagnose`."""

from typing import Any

import pandas as pd

from compositional.display.report import chains, parts
from compositional.display.report.parts import Section
from compositional.experiments.twohop import shortcuts, summaries
from compositional.experiments.twohop.error_types import TOP_K

# The heading and the paragraph that go with each figure. Braces hold a key of the record.
_CAPTIONS = {
    "kinds": (
        "Kinds of error",
        "A lens reads which names the model holds at a layer. Each failure gets the first of these"
        " kinds that fits it. Incomplete reasoning: the output names a bridge."
        " Short-cut: it is what the model says with the first hop left out. Distortion: a lens"
        " that passed its controls does not see the bridge in the middle layers. Hasty answer:"
        " it does. Undetermined: no such lens could read the chain, so the last two cannot be"
        " told apart.",
    ),
    "lost": (
        "Which bridge was lost first",
        "For the failures of three or four hops. By asking, a bridge is lost if the model"
        " cannot name it from the subject. In the lens, it is lost if it never reaches the top"
        f" {TOP_K}. Where every bridge held, it is the answer that was lost.",
    ),
    "readers": (
        "Where each lens can see, and whether it sees the bridge",
        "The lens is given the bridges of up to twelve chains with the same first relation, and"
        " this is how often it picks the right one. It has two controls. Where a prompt spells the"
        " bridge out, the lens must find it, and where the names are shuffled, it must not. In a"
        " grey layer it fails a control, so a low score on the composed prompts shows nothing"
        " there.",
    ),
    "lens": (
        "Where the bridge appears",
        "The logit lens reads each layer as if it were the last. A distractor is an entity of"
        " the same type from another chain: a bridge that ranks no higher has not appeared. A"
        " panel's n counts its chains: the failures or a sample of the successes, less those"
        " whose bridge and answer start with the same token.",
    ),
    "patches": (
        "Where patches help",
        "A patch copies activations into the composed prompt from a guide, which is a prompt that"
        " names the bridge. The chain's own guide asks its last hop, so it can also carry the"
        " answer. A sibling guide asks something else about the bridge, so it can carry only the"
        " bridge. The residual stream is patched at one layer. Attention and the MLP are patched"
        " over a window of {patch_window} layers around the one shown, so their bands look wider."
        " A panel's n counts the failures that were patched from such a guide, and not every chain"
        " has a sibling.",
    ),
}


def page(
    about: dict[str, Any],
    findings: list[str],
    *,
    items: pd.DataFrame,
    by_hops: pd.DataFrame,
    charts: dict[str, Any],
    pictures: pd.DataFrame,
) -> str:
    sections = parts.skipped(about)
    if (items["hops"] > 2).any() and len(by_hops):
        sections.append(
            Section(
                "The gap, by number of hops",
                "A longer chain is known only if each of its hops is, so its n is often small.",
                _gaps(by_hops, "hops") + parts.chart(charts.get("gap")),
            )
        )
    if (items["outcome"] != "a hop unknown").any():
        sections.append(
            Section(
                "Successes and the gap, by relations",
                "The gap is the share of composed prompts answered wrongly, among the n chains"
                " whose hops are each answered rightly. A success is composed if the model is wrong"
                " both with the first relation taken out and with the subject taken out. It may"
                " still have learnt that chain whole. The 95% interval resamples bridges, and is"
                " left out where there are too few.",
                _by_relations(items),
            )
        )
    for name, (heading, text) in _CAPTIONS.items():
        if name in charts:
            sections.append(Section(heading, text.format_map(about), parts.chart(charts[name])))
    sections += [*chains.sections(items, pictures), parts.how_asked(about)]
    shared = {"picture": chains.empty_picture(pictures)} if len(pictures) else {}
    return parts.page(
        "Diagnosis",
        subject=about["description"],
        findings=findings,
        sections=sections,
        shared=shared,
    )


def _by_relations(items: pd.DataFrame) -> Any:
    rows = summaries.gap(items, "relations").sort_values(["n", "estimate"], ascending=False)
    kinds = rows["relations"]
    counts = {kind: shortcuts.counts(own) for kind, own in items.groupby("relations")}
    shortcut_free = summaries.gap_without_shortcuts(items, "relations").set_index("relations")
    shown = {"relations": kinds, "n": rows["n"]}
    for name in shortcuts.SUCCESS_TYPES:
        shown[name] = [counts[kind][name] for kind in kinds]
    shown["gap, %"] = parts.intervals(rows)
    shown["n without shortcuts"] = [shortcut_free["n"].get(kind, 0) for kind in kinds]
    shown["gap without shortcuts, %"] = parts.intervals(shortcut_free.reindex(kinds))
    return parts.table(shown)


def _gaps(rows: pd.DataFrame, by: str) -> Any:
    return parts.table({by: rows[by], "n": rows["n"], "gap, %": parts.intervals(rows)})
