"""The claims of the paper's Table 2 and Section 5.1, and what it assumes of a mask."""

from collections.abc import Iterator

import pandas as pd

from compositional.papers.kumon2025 import published
from compositional.papers.kumon2025.claims.judging import (
    HAS_LEARNED,
    LEARNED,
    MUCH,
    Counts,
)
from compositional.papers.rules import Finding, Verdict, above, below, positive, rule

MASK_CONTROLS = {"in_distribution_mask": "in-distribution mask", "untrained_weights": "untrained"}
KEEPS_THE_TASK = (
    f"It is **not reproduced** if the subnetwork is under {LEARNED:.0%} on the test set."
)


def _theirs(claim: pd.Series, model: str, split: str = "gen") -> float:
    return published.own(published.table_2(), claim, "model", "split")[model, split]


def _task_lost(counts: Counts) -> Verdict | None:
    return "not reproduced" if counts.share("subnetwork", "test").mean < LEARNED else None


@rule(
    name="gap",
    label="The base model generalizes badly",
    statement="The base model does much worse on the held-out structure than on the test set.",
    statistic="test accuracy less generalization accuracy",
    table="accuracy",
    bar=above(MUCH),
    conditions=(HAS_LEARNED,),
    published=lambda claim: f"{_theirs(claim, 'base', 'test') - _theirs(claim, 'base'):.1f}",
)
def gap(counts: Counts) -> Iterator[Finding]:
    test, held_out = counts.share("base", "test"), counts.share("base")
    yield counts.finding(test - held_out, f"From {test.mean:.1%} to {held_out.mean:.1%}.")


@rule(
    name="subnetwork",
    label="A subnetwork does better",
    statement="A subnetwork generalizes better than the whole model, and still does the task.",
    statistic="its generalization accuracy less the base model's",
    table="accuracy",
    bar=positive(),
    conditions=(
        HAS_LEARNED,
        KEEPS_THE_TASK,
        "It is at best **inconclusive** unless the subnetwork also beats each control that its"
        " table has. The recorded `accuracy` table has none.",
    ),
    published=lambda claim: f"{_theirs(claim, 'subnetwork') - _theirs(claim, 'base'):.1f}",
)
def subnetwork(counts: Counts) -> Iterator[Finding]:
    own = counts.share("subnetwork")
    every = {label: counts.share(name) for name, label in MASK_CONTROLS.items()}
    controls = {label: share for label, share in every.items() if share.seeds}
    beside = [f"Control, {label}: {share.mean:.1%}." for label, share in controls.items()]
    note = f"It keeps {counts.share('subnetwork', 'test').mean:.1%} on test. "
    note += " ".join(beside) or "This table has no control."
    matched = any((own - control).span.low <= 0 for control in controls.values())
    yield counts.finding(own - counts.share("base"), note, "", _task_lost(counts), matched)


@rule(
    name="ninety",
    label="It passes 90%",
    statement="On pp-iobj the subnetwork passes 90%.",
    statistic="its generalization accuracy",
    table="accuracy",
    bar=above(0.9),
    conditions=(HAS_LEARNED, KEEPS_THE_TASK),
    published=lambda claim: f"{_theirs(claim, 'subnetwork'):.1f}",
)
def ninety(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-iobj":
        note = f"It keeps {counts.share('subnetwork', 'test').mean:.1%} on test."
        yield counts.finding(counts.share("subnetwork"), note, overruled=_task_lost(counts))


@rule(
    name="found",
    label="The mask finds, and does not teach",
    statement="A mask finds what the model can already do, and teaches it little.",
    statistic="how much more often a mask that is trained for a wrong attachment gives it",
    table="masks",
    bar=below(MUCH),
    conditions=(HAS_LEARNED,),
    published=lambda _: "assumed",
)
def found(counts: Counts) -> Iterator[Finding]:
    right, wrong = counts.where(targets="right"), counts.where(targets="wrong")
    note = " ".join(
        f"{name} targets: from {side.share('base').mean:.0%} to"
        f" {side.share('subnetwork').mean:.0%}, with"
        f" {side.share('subnetwork', 'test').mean:.0%} on test."
        for name, side in {"Wrong": wrong, "Right": right}.items()
    )
    yield right.finding(wrong.share("subnetwork") - wrong.share("base"), note)
