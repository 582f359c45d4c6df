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
from compositional.papers.rules import Finding, Verdict, above, positive, rule

KEEPS_THE_TASK = (
    f"It is **not reproduced** if the subnetwork is under {LEARNED:.0%} on the test set."
)


def _table_2(claim: pd.Series, model: str, split: str = "gen") -> float:
    scores = published.of_case(published.table_2(), claim, "accuracy", by=["model", "split"])
    return scores[model, split]


def _task_lost(counts: Counts) -> Verdict | None:
    return "not reproduced" if counts.accuracy("subnetwork", "test").mean < LEARNED else None


def _by_construction(counts: Counts, model: str) -> str:
    if "construction" not in counts.rows:
        return ""
    names = [name for name in counts.rows["construction"].unique() if name != UNDIVIDED]
    scores = [f"{name}, {counts.accuracy(model, construction=name).mean:.0%}" for name in names]
    return f"By construction: {'; '.join(scores)}."


@rule(
    name="gap",
    label="The base model generalizes badly",
    statement="The base model does much worse on the held-out structure than on the test set.",
    statistic="test accuracy less generalization accuracy",
    table="accuracy",
    threshold=above(MUCH),
    conditions=(HAS_LEARNED,),
    published=lambda claim: f"{_table_2(claim, 'base', 'test') - _table_2(claim, 'base'):.1f}",
)
def gap(counts: Counts) -> Iterator[Finding]:
    test = counts.accuracy("base", "test")
    held_out = counts.accuracy("base", "gen")
    note = f"From {test.mean:.1%} to {held_out.mean:.1%}. {_by_construction(counts, 'base')}"
    yield counts.finding(test - held_out, note)


@rule(
    name="subnetwork",
    label="A subnetwork does better",
    statement="A subnetwork generalizes better than the whole model, and still does the task.",
    statistic="its generalization accuracy less the base model's",
    table="accuracy",
    threshold=positive(),
    conditions=(HAS_LEARNED, KEEPS_THE_TASK),
    published=lambda claim: f"{_table_2(claim, 'subnetwork') - _table_2(claim, 'base'):.1f}",
)
def subnetwork(counts: Counts) -> Iterator[Finding]:
    gain = counts.accuracy("subnetwork") - counts.accuracy("base")
    on_test = counts.accuracy("subnetwork", "test").mean
    note = f"It keeps {on_test:.1%} on test. {_by_construction(counts, 'subnetwork')}"
    yield counts.finding(gain, note, overruled=_task_lost(counts))


@rule(
    name="ninety",
    label="It passes 90%",
    statement="On pp-iobj the subnetwork passes 90%.",
    statistic="its generalization accuracy",
    table="accuracy",
    threshold=above(0.9),
    conditions=(HAS_LEARNED, KEEPS_THE_TASK),
    published=lambda claim: f"{_table_2(claim, 'subnetwork'):.1f}",
)
def ninety(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-iobj":
        note = f"It keeps {counts.accuracy('subnetwork', 'test').mean:.1%} on test."
        yield counts.finding(counts.accuracy("subnetwork"), note, overruled=_task_lost(counts))


@rule(
    name="found",
    label="The mask finds, and does not learn",
    statement="A mask finds what the model can already do, beyond what its own sentences teach.",
    statistic="its generalization accuracy less that of fine-tuning on the same sentences",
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
        note = f"The mask reaches {mask.mean:.0%}, and fine-tuning {tuned.mean:.0%}."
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
    return f"{100 * layers.between(45, 75).mean():.1f}"


def _published_rise(claim: pd.Series, level: str) -> str:
    """By "layer", the last less the first. By "side", the decoder less the encoder."""
    means = _tables_4_and_5(claim)["all"].groupby(level, sort=False).mean()
    return f"{means.iloc[-1] - means.iloc[0]:.1f}"


def _published_mlps(claim: pd.Series) -> str:
    blocks = _tables_4_and_5(claim)
    if "MLP" not in blocks:
        return "no figure"
    return f"{100 * (blocks['MLP'] > blocks['attention']).mean():.1f}"


@_weights_rule(
    name="kept",
    label="Layers keep 50 to 70%",
    statement="Each layer keeps about 50 to 70% of its weights.",
    statistic="the share of layers that keep from 45 to 75%",
    threshold=above(0.99),
    published=_published_layers_in_range,
)
def kept(counts: Counts) -> Iterator[Finding]:
    in_range = weights_kept(counts.rows, by=["side", "layer", "seed"]).between(0.45, 0.75)
    yield _weights_finding(counts, in_range.groupby("seed").mean())


@_weights_rule(
    name="deeper",
    label="Deeper layers keep more",
    statement="Deeper layers keep more.",
    statistic="the last layers' share less the first's",
    threshold=above(0),
    published=lambda claim: _published_rise(claim, "layer"),
)
def deeper(counts: Counts) -> Iterator[Finding]:
    layers = weights_kept(counts.rows, by=["layer", "seed"])
    last = counts.rows["layer"].max()
    yield _weights_finding(counts, layers[last] - layers[0])


@_weights_rule(
    name="decoder",
    label="The decoder keeps more",
    statement="The decoder keeps more than the encoder.",
    statistic="the difference",
    threshold=above(0),
    published=lambda claim: _published_rise(claim, "side"),
)
def decoder(counts: Counts) -> Iterator[Finding]:
    sides = weights_kept(counts.rows, by=["side", "seed"])
    yield _weights_finding(counts, sides["decoder"] - sides["encoder"])


@_weights_rule(
    name="mlp",
    label="MLPs keep more",
    statement="In most layers the MLP keeps more than attention.",
    statistic="the share of layers in which it does",
    threshold=above(0.51),
    published=_published_mlps,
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
