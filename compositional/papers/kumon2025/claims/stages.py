"""The claims of the paper's Section 5.3, on how a model changes across its training."""

from collections.abc import Iterator

from compositional.papers.kumon2025.claims.judging import (
    HAS_LEARNED,
    KINDS,
    MUCH,
    TO_LOSE,
    UNCALIBRATED,
    Counts,
    Share,
)
from compositional.papers.rules import Finding, positive, rule, within

EARLY = 0.4  # The paper's 200 epochs of 500.
ENDS_HIGH_ENOUGH = f"It is **not tested** if the accuracy that it follows ends under {TO_LOSE:.0%}."
_SINCE = f"from {EARLY:.0%} of training to its end"


def _growth(counts: Counts, model: str, split: str = "gen", **values: str) -> Share:
    late, early = (counts.share(model, split, stage=at, **values) for at in (1.0, EARLY))
    return late - early


@rule(
    name="slow",
    label="Generalization comes late",
    statement="The subnetwork's generalization grows later than in-distribution accuracy.",
    statistic=f"its gain {_SINCE}, less the base model's on the test set",
    table="stages",
    bar=positive(),
    conditions=(HAS_LEARNED,),
)
def slow(counts: Counts) -> Iterator[Finding]:
    own, test = _growth(counts, "subnetwork"), _growth(counts, "base", "test")
    note = f"It gains {100 * own.mean:+.0f}, and the test set {100 * test.mean:+.0f}."
    yield counts.where(stage=1.0).finding(own - test, note)


@rule(
    name="growth, mt",
    label="The subnetwork outgrows the base",
    statement="In translation the subnetwork goes on improving, and the base model less.",
    statistic=f"its gain {_SINCE}, less the base model's",
    table="stages",
    bar=positive(),
    conditions=(HAS_LEARNED, ENDS_HIGH_ENOUGH),
)
def growth_in_translation(counts: Counts) -> Iterator[Finding]:
    if counts.task == "mt":
        yield _beyond_the_base(counts)


@rule(
    name="growth, sp",
    label="The two grow alike",
    statement="In parsing the subnetwork and the base model improve about alike.",
    statistic=f"its gain {_SINCE}, less the base model's",
    table="stages",
    bar=within(MUCH),
    conditions=(HAS_LEARNED, ENDS_HIGH_ENOUGH),
)
def growth_in_parsing(counts: Counts) -> Iterator[Finding]:
    if counts.task == "sp":
        yield _beyond_the_base(counts)


def _beyond_the_base(counts: Counts) -> Finding:
    own, base, end = _growth(counts, "subnetwork"), _growth(counts, "base"), counts.where(stage=1.0)
    if end.share("subnetwork").mean < TO_LOSE:
        return end.finding(own - base, "The subnetwork never generalizes.", "", "not tested")
    note = f"It gains {100 * own.mean:+.0f}, and the base model {100 * base.mean:+.0f}."
    return end.finding(own - base, note)


@rule(
    name="early",
    label="The shortcut comes early",
    statement="The non-compositional solution is learned early, and then stays as it is.",
    statistic=f"the change in accuracy with iobj-mod erased, {_SINCE}",
    table="stages",
    bar=within(MUCH),
    conditions=(UNCALIBRATED,),
)
def early(counts: Counts) -> Iterator[Finding]:
    end = counts.where(stage=1.0)
    for kind in KINDS if counts.pattern == "pp-iobj" else ():
        change = _growth(counts, "subnetwork", concept=f"{kind}_iobjmod")
        left = end.share("subnetwork", concept=f"{kind}_iobjmod").mean
        yield end.by_protocol(change, f"At the end, {left:.0%} survives the erasure.", kind)
