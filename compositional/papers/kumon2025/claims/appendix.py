"""The appendix's claims: the paper's Section 5.2.2, on pp-subj; Section 5.3, on a model across its
training; Section 6, on the word probe and hints; and our own about decoding.
"""

from collections.abc import Iterator

import pandas as pd

from compositional.core.intervals import paired_difference
from compositional.data.grammar.constructions import DOUBLE_OBJECT
from compositional.experiments.seq2seq.thresholds import TO_LOSE
from compositional.papers.kumon2025 import published
from compositional.papers.kumon2025.claims.calibration import FEWEST_RIGHT, SHORTCUT_FOUND, describe
from compositional.papers.kumon2025.claims.judging import (
    HAS_LEARNED,
    KINDS,
    LEARNED,
    MUCH,
    NO_EFFECT,
    Counts,
    Share,
    share_of,
)
from compositional.papers.rules import Finding, Verdict, above, below, positive, rule, within

EARLY = 0.4  # The paper's 200 epochs of 500.
ENDS_HIGH_ENOUGH = f"It is **not tested** if the accuracy that it follows ends under {TO_LOSE:.0%}."
LONG_ENOUGH = (
    f"It is **not tested** unless the base model has {LEARNED:.0%} of the test set right by"
    f" {EARLY:.0%} of its training, as the paper's has."
)
ENOUGH_TO_LOSE = f"It is **not tested** if the intact subnetwork is under {TO_LOSE:.0%}."
STILL_DOES_THE_TASK = (
    f"It is **not tested** if the subnetwork is under {LEARNED:.0%} on the test set."
)
STEADY = (
    "It is **inconclusive** if the subnetwork's accuracy at a point between is over"
    f" {100 * MUCH:.0f} points below both ends. The search for a mask then decides the result."
)
_SINCE_EARLY = f"from {EARLY:.0%} of training to its end"


@rule(
    name="subj-mod",
    statement="With a phrase on the subject, erasing where that phrase starts and ends harms the"
    " subnetwork almost as much as erasing that for all phrases.",
    statistic="accuracy after the first erasure, minus accuracy after the second",
    table="scrubbing",
    threshold=below(MUCH),
    conditions=(HAS_LEARNED, ENOUGH_TO_LOSE, STILL_DOES_THE_TASK),
)
def subj_mod(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-subj":
        yield _on_pp_subj(counts, "constituency_subjmod", less="constituency")


@rule(
    name="dobj-mod",
    statement="With a phrase on the subject, erasing where phrases on the direct object start and"
    " end improves the subnetwork.",
    statistic="accuracy after that erasure, minus accuracy with nothing erased",
    table="scrubbing",
    threshold=above(MUCH / 2),
    conditions=(HAS_LEARNED, ENOUGH_TO_LOSE, STILL_DOES_THE_TASK),
)
def dobj_mod(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-subj":
        yield _on_pp_subj(counts, "constituency_dobjmod", less="none")


def _on_pp_subj(counts: Counts, concept: str, *, less: str) -> Finding:
    intact = counts.accuracy("subnetwork")
    if intact.mean < TO_LOSE:
        note = f"There is too little to lose: {intact.mean:.0%} when intact."
        return Finding(NO_EFFECT, note, overruled="not tested")
    erased = counts.accuracy("subnetwork", concept=concept)
    control = counts.accuracy("subnetwork", concept=concept, control="shuffled")
    note = (
        f"On the new structure, it gets {intact.mean:.0%} before the erasure, {erased.mean:.0%}"
        f" after it, and {control.mean:.0%} after a meaningless erasure, which is the control."
    )
    effect = erased - counts.accuracy("subnetwork", concept=less)
    if (on_test := counts.accuracy("subnetwork", "test").mean) < LEARNED:
        note = f"Our subnetwork gets only {on_test:.0%} of familiar sentences right. {note}"
        return Finding(effect.span, note, overruled="not tested")
    return counts.finding(effect, note)


def _over_training(counts: Counts, effect: Share, note: str) -> Finding:
    early = counts.accuracy("base", "test", stage=EARLY).mean
    if early < LEARNED:
        note = f"The run is too short: it has {early:.0%} of the test set at that point."
        return Finding(effect.span, note, overruled="not tested")
    stages = sorted(stage for stage in set(counts.rows["stage"]) if stage >= EARLY)
    on_test = min(counts.accuracy("subnetwork", "test", stage=stage).mean for stage in stages)
    if on_test < LEARNED:
        note = f"At one point the subnetwork gets only {on_test:.0%} of familiar sentences right."
        return Finding(effect.span, note, overruled="not tested")
    first, *between, last = (counts.accuracy("subnetwork", stage=stage).mean for stage in stages)
    if between and min(between) < min(first, last) - MUCH:
        note += (
            f" The pruning is too unsteady to judge this: at a point in between, it reaches only"
            f" {min(between):.0%}."
        )
        return Finding(effect.span, note, overruled="inconclusive")
    return Finding(effect.span, note)


def _growth(counts: Counts, model: str, split: str = "gen") -> Share:
    return counts.accuracy(model, split, stage=1.0) - counts.accuracy(model, split, stage=EARLY)


@rule(
    name="slow",
    statement="The subnetwork masters the new structure later in training than the model"
    " masters familiar sentences.",
    statistic=f"how much the subnetwork still gains on the new structure {_SINCE_EARLY}, minus"
    " how much the model still gains on familiar sentences",
    table="stages",
    threshold=positive(),
    conditions=(LONG_ENOUGH, ENDS_HIGH_ENOUGH, STILL_DOES_THE_TASK, STEADY),
    central=True,
)
def slow(counts: Counts) -> Iterator[Finding]:
    yield _growth_beyond(counts, _growth(counts, "base", "test"), "familiar sentences")


@rule(
    name="growth, mt",
    statement="In translation, the subnetwork improves more than the whole model late in training.",
    statistic=f"its gain {_SINCE_EARLY}, minus the whole model's",
    table="stages",
    threshold=positive(),
    conditions=(LONG_ENOUGH, ENDS_HIGH_ENOUGH, STILL_DOES_THE_TASK, STEADY),
)
def growth_in_translation(counts: Counts) -> Iterator[Finding]:
    if counts.task == "mt":
        yield _growth_beyond(counts, _growth(counts, "base"), "the whole model")


@rule(
    name="growth, sp",
    statement="In parsing, the subnetwork and the whole model improve alike late in training.",
    statistic=f"its gain {_SINCE_EARLY}, minus the whole model's",
    table="stages",
    threshold=within(MUCH),
    conditions=(LONG_ENOUGH, ENDS_HIGH_ENOUGH, STILL_DOES_THE_TASK, STEADY),
)
def growth_in_parsing(counts: Counts) -> Iterator[Finding]:
    if counts.task == "sp":
        yield _growth_beyond(counts, _growth(counts, "base"), "the whole model")


def _growth_beyond(counts: Counts, other: Share, name: str) -> Finding:
    pruned = _growth(counts, "subnetwork")
    if counts.accuracy("subnetwork", stage=1.0).mean < TO_LOSE:
        note = "The subnetwork never generalizes."
        return Finding((pruned - other).span, note, overruled="not tested")
    note = (
        f"The subnetwork gains {100 * pruned.mean:+.0f} points, and {name} {100 * other.mean:+.0f}."
    )
    return _over_training(counts, pruned - other, note)


@rule(
    name="early",
    statement="The subnetwork's shortcut is learned early in training, and then stays as it is.",
    statistic=f"for a shortcut that it takes at the end, the change in its rate {_SINCE_EARLY}",
    table="stage_pairs",
    threshold=within(MUCH),
    conditions=(
        f"It is **not tested** if no shortcut is taken on over {SHORTCUT_FOUND:.0%} of the pairs"
        " at the end.",
    ),
    central=True,
)
def early(counts: Counts) -> Iterator[Finding]:
    rows = counts.rows[counts.rows["n"] >= FEWEST_RIGHT]
    changes = []
    for (test, construction), own in rows.groupby(["test", "construction"]):
        before, after = (share_of(own[own["stage"] == at], "shortcut") for at in (EARLY, 1.0))
        if before.seeds and len(before.seeds) == len(after.seeds):
            note = (
                f"It goes from {before.mean:.0%} to {after.mean:.0%}. The test:"
                f" {describe(test, construction)}."
            )
            changes.append((after.span.low, Finding((after - before).span, note)))
    taken, finding = max(changes, key=lambda change: change[0], default=(0, None))
    if finding is None or taken <= SHORTCUT_FOUND:
        finding = Finding(NO_EFFECT, "No shortcut is found at the end.", overruled="not tested")
    yield finding


def _published_probe_loss(claim: pd.Series) -> str:
    table_3 = published.of_case(published.table_3(), claim, "accuracy", by=["model", "concept"])
    scores = table_3["subnetwork"]
    if claim["variant"] not in scores:
        return "no figure"
    return f"{scores['none'] - scores[claim['variant']]:+.1f} points"


@rule(
    name="words",
    statement="Erasing syntax leaves the meanings of words in place.",
    statistic="the accuracy of a probe that reads the words, before the erasure minus after it",
    table="words",
    threshold=below(MUCH),
    conditions=(
        f"It is **not tested** unless erasing the verbs costs the probe {100 * MUCH:.0f} points.",
    ),
    published=_published_probe_loss,
)
def words(counts: Counts) -> Iterator[Finding]:
    before = counts.accuracy("subnetwork", "probe")
    control = counts.accuracy("subnetwork", "probe", concept="verbs")
    overruled: Verdict | None = None if (before - control).span.low > MUCH else "not tested"
    for kind in KINDS:
        after = counts.accuracy("subnetwork", "probe", concept=kind)
        note = f"It goes from {before.mean:.1%} to {after.mean:.1%}."
        note += f" With the verbs erased, it falls to {control.mean:.1%}."
        yield Finding((before - after).span, note, variant=kind, overruled=overruled)


@rule(
    name="hints",
    statement="Training on relative clauses on the indirect object, as hints, makes a phrase there"
    " much easier.",
    statistic="the whole model's accuracy with those hints, minus its accuracy without",
    table="hints",
    threshold=above(MUCH),
    conditions=(HAS_LEARNED,),
    published=lambda _: "about +40 points",
)
def hints(counts: Counts) -> Iterator[Finding]:
    hinted = counts.accuracy("base", hinted=True)
    plain = counts.accuracy("base", hinted=False)
    note = f"It goes from {plain.mean:.0%} to {hinted.mean:.0%}."
    yield counts.where(hinted=True).finding(hinted - plain, note)


@rule(
    name="hints need syntax",
    statement="A model that is trained on those relative clauses gains by tracking which noun a"
    " phrase describes.",
    statistic="the gain from hints, in the share of sentences that are right both as they stand"
    " and with the phrase moved to the other object",
    table="hint_pairs",
    threshold=positive(),
)
def hints_need_syntax(counts: Counts) -> Iterator[Finding]:
    moved = counts.where(test="moved", construction=DOUBLE_OBJECT)
    plain = share_of(moved.where(hinted=False).rows, "syntax", "items")
    hinted = share_of(moved.where(hinted=True).rows, "syntax", "items")
    yield Finding((hinted - plain).span, f"It goes from {plain.mean:.0%} to {hinted.mean:.0%}.")


@rule(
    name="beam",
    statement="Beam search, which the authors use, scores about what greedy decoding does.",
    statistic="its accuracy, minus that of greedy decoding",
    table="decoding",
    threshold=within(0.05),
    ours=True,
)
def beam(counts: Counts) -> Iterator[Finding]:
    for model, rows in counts.rows.groupby("model"):
        gain = paired_difference(rows["beam"], rows["greedy"])
        note = f"They differ on {(rows['beam'] != rows['greedy']).sum()} sentences."
        yield Finding(gain, note, variant=model)
