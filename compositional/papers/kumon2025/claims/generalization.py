"""Chapter 6's claims: the paper's Table 2 and Section 5.1, and what it assumes of a mask. Then
its Appendix C, on the weights that a subnetwork keeps.
"""

import functools
from collections.abc import Iterator

import pandas as pd

from compositional.core.intervals import Interval
from compositional.data.grammar.constructions import UNDIVIDED
from compositional.papers.kumon2025 import published
from compositional.papers.kumon2025.claims.judging import (
    HAS_LEARNED,
    LEARNED,
    MUCH,
    Counts,
    Share,
    weights_kept,
)
from compositional.papers.names import CONSTRUCTIONS
from compositional.papers.rules import Finding, Verdict, above, positive, rule

KEEPS_THE_TASK = (
    f"It is **not reproduced** if the subnetwork is under {LEARNED:.0%} on the test set."
)


def _table_2(claim: pd.Series, model: str, split: str = "gen") -> float:
    scores = published.of_case(published.table_2(), claim, "accuracy", by=["model", "split"])
    return scores[model, split]


def _points(difference: float) -> str:
    return f"{difference:+.1f} points"


def _task_lost(counts: Counts) -> Verdict | None:
    return "not reproduced" if counts.accuracy("subnetwork", "test").mean < LEARNED else None


def _on_familiar(counts: Counts) -> str:
    on_test = counts.accuracy("subnetwork", "test").mean
    return f"The subnetwork still gets {on_test:.0%} of familiar sentences right."


def _by_construction(counts: Counts, model: str) -> str:
    if "construction" not in counts.rows:
        return ""
    names = [name for name in counts.rows["construction"].unique() if name != UNDIVIDED]
    scores = []
    for name in names:
        accuracy = counts.accuracy(model, construction=name).mean
        scores.append(f"{accuracy:.0%} for “{CONSTRUCTIONS.get(name, name)}”")
    return f"By word order, it gets {', '.join(scores)}."


@rule(
    name="gap",
    statement="A model does much worse on a sentence structure that its training left out.",
    statistic="accuracy on familiar sentences, minus accuracy on the new structure",
    table="accuracy",
    threshold=above(MUCH),
    conditions=(HAS_LEARNED,),
    published=lambda claim: _points(_table_2(claim, "base", "test") - _table_2(claim, "base")),
    central=True,
)
def gap(counts: Counts) -> Iterator[Finding]:
    test = counts.accuracy("base", "test")
    held_out = counts.accuracy("base", "gen")
    note = (
        f"It falls from {test.mean:.1%} to {held_out.mean:.1%}. {_by_construction(counts, 'base')}"
    )
    yield counts.finding(test - held_out, note)


_gain_rule = functools.partial(
    rule,
    statistic="the subnetwork's accuracy on the new structure, minus the whole model's",
    table="accuracy",
    threshold=positive(),
    conditions=(HAS_LEARNED, KEEPS_THE_TASK),
    published=lambda claim: _points(_table_2(claim, "subnetwork") - _table_2(claim, "base")),
    central=True,
)


@_gain_rule(
    name="subnetwork",
    statement="With a phrase on the indirect object, a subnetwork beats the whole model.",
)
def subnetwork(counts: Counts) -> Iterator[Finding]:
    if counts.pattern != "pp-subj":
        yield _gain(counts)


@_gain_rule(
    name="subject",
    statement="With a phrase on the subject, a subnetwork beats the whole model, and still gets"
    " familiar sentences right.",
)
def subject(counts: Counts) -> Iterator[Finding]:
    if counts.pattern != "pp-subj":
        return
    finding = _gain(counts)
    last, on_test = (counts.accuracy("last_mask", split) for split in ("gen", "test"))
    if last.seeds:
        note = (
            f"{finding.note} The last mask, which the paper takes, reaches {last.mean:.0%} on the"
            f" new structure, and leaves {on_test.mean:.0%} of familiar sentences right."
        )
        finding = finding._replace(note=note)
    yield finding


def _gain(counts: Counts) -> Finding:
    gain = counts.accuracy("subnetwork") - counts.accuracy("base")
    return counts.finding(gain, _on_familiar(counts), overruled=_task_lost(counts))


@rule(
    name="ninety",
    statement="With a phrase on the indirect object, the subnetwork gets over 90% right.",
    statistic="the subnetwork's accuracy on the new structure",
    table="accuracy",
    threshold=above(0.9),
    conditions=(HAS_LEARNED, KEEPS_THE_TASK),
    published=lambda claim: f"{_table_2(claim, 'subnetwork'):.1f}%",
    is_share=True,
    central=True,
)
def ninety(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-iobj":
        accuracy = counts.accuracy("subnetwork")
        by_seed = ", ".join(f"{seed.estimate:.0%}" for seed in accuracy.seeds)
        note = f"By seed, it gets {by_seed}."
        yield counts.finding(accuracy, note, overruled=_task_lost(counts))


@rule(
    name="found",
    statement="Pruning uncovers an ability that the model already had, so it needs fewer examples"
    " than fine-tuning does.",
    statistic="accuracy after pruning, minus accuracy after fine-tuning on the same examples",
    table="learning",
    threshold=positive(),
    published=lambda _: "assumed",
)
def found(counts: Counts) -> Iterator[Finding]:
    rows = counts.where(trained_on=UNDIVIDED).rows
    sizes = rows["sentences"][rows["sentences"] > 0]
    for size in (sizes.min(), sizes.max()):
        trained = counts.where(trained_on=UNDIVIDED, sentences=size)
        mask = trained.accuracy("subnetwork", method="mask")
        tuned = trained.accuracy("base", method="fine-tuning")
        note = (
            f"From {size:,} examples, pruning reaches {mask.mean:.0%} and fine-tuning"
            f" {tuned.mean:.0%}."
        )
        yield Finding((mask - tuned).span, note, variant=f"{size:,} sentences")


# A mask's counts are exact, so the interval of a claim about weights is only the range over seeds.
_weights_rule = functools.partial(
    rule,
    table="weights",
    interval="range over seeds",
    conditions=("It is **not tested** if a mask prunes nothing.",),
)


def _tables_4_and_5(claim: pd.Series) -> pd.Series:
    table = published.tables_4_and_5()
    return published.of_case(table, claim, "share", by=["block", "side", "layer"])


def _published_layers_in_range(claim: pd.Series) -> str:
    layers = _tables_4_and_5(claim)["all"]
    return f"{100 * layers.between(45, 75).mean():.0f}%"


def _published_rise(claim: pd.Series, level: str) -> str:
    """By "layer", the last less the first. By "side", the decoder less the encoder."""
    means = _tables_4_and_5(claim)["all"].groupby(level, sort=False).mean()
    return _points(means.iloc[-1] - means.iloc[0])


def _published_mlps(claim: pd.Series) -> str:
    blocks = _tables_4_and_5(claim)
    if "MLP" not in blocks:
        return "no figure"
    return f"{100 * (blocks['MLP'] > blocks['attention']).mean():.0f}%"


@_weights_rule(
    name="kept",
    statement="A subnetwork keeps about 50 to 70% of the weights of each layer.",
    statistic="the share of layers that keep from 45 to 75%",
    threshold=above(0.99),
    published=_published_layers_in_range,
    is_share=True,
)
def kept(counts: Counts) -> Iterator[Finding]:
    in_range = weights_kept(counts.rows, by=["side", "layer", "seed"]).between(0.45, 0.75)
    yield _weights_finding(counts, in_range.groupby("seed").mean())


@_weights_rule(
    name="deeper",
    statement="A subnetwork keeps more of the weights of deeper layers.",
    statistic="the share kept in the last layers, minus that in the first",
    threshold=above(0),
    published=lambda claim: _published_rise(claim, "layer"),
)
def deeper(counts: Counts) -> Iterator[Finding]:
    layers = weights_kept(counts.rows, by=["layer", "seed"])
    last = counts.rows["layer"].max()
    yield _weights_finding(counts, layers[last] - layers[0])


@_weights_rule(
    name="decoder",
    statement="A subnetwork keeps more of the decoder than of the encoder.",
    statistic="the share kept in the decoder, minus that in the encoder",
    threshold=above(0),
    published=lambda claim: _published_rise(claim, "side"),
)
def decoder(counts: Counts) -> Iterator[Finding]:
    sides = weights_kept(counts.rows, by=["side", "seed"])
    yield _weights_finding(counts, sides["decoder"] - sides["encoder"])


@_weights_rule(
    name="mlp",
    statement="In most layers, a subnetwork keeps more of the MLP than of the attention.",
    statistic="the share of layers in which it does",
    threshold=above(0.51),
    published=_published_mlps,
    is_share=True,
)
def mlp(counts: Counts) -> Iterator[Finding]:
    blocks = weights_kept(counts.rows, by=["block", "side", "layer", "seed"])
    mlp_keeps_more = blocks["MLP"] > blocks["attention"]
    yield _weights_finding(counts, mlp_keeps_more.groupby("seed").mean())


def _weights_finding(counts: Counts, by_seed: pd.Series) -> Finding:
    exact = Share(
        tuple(Interval(value, low=value, high=value, n=len(by_seed)) for value in by_seed)
    )
    if (weights_kept(counts.rows, by=["seed"]) == 1).any():
        return counts.finding(exact, "A mask prunes nothing.", overruled="not tested")
    layers = weights_kept(counts.rows, by=["side", "layer", "seed"])
    return counts.finding(exact, f"The layers keep from {layers.min():.0%} to {layers.max():.0%}.")
