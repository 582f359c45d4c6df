"""The claims of the paper's Section 6: what erasure spares, and what hints add."""

from collections.abc import Iterator

import pandas as pd

from compositional.papers.kumon2025 import published
from compositional.papers.kumon2025.claims.judging import (
    HAS_LEARNED,
    KINDS,
    MUCH,
    UNCALIBRATED,
    Counts,
    Share,
)
from compositional.papers.rules import Finding, above, below, positive, rule


def _their_loss(claim: pd.Series) -> str:
    scores = published.own(published.table_3(), claim, "model", "concept")["subnetwork"]
    if claim["variant"] not in scores:
        return "no figure"
    return f"{scores['none'] - scores[claim['variant']]:.1f}"


@rule(
    name="words",
    label="Erasure spares words",
    statement="Erasing syntax leaves the meanings of words in place.",
    statistic="the word probe's accuracy on the subnetwork, less that after the erasure",
    table="words",
    bar=below(MUCH),
    conditions=(UNCALIBRATED,),
    published=_their_loss,
)
def words(counts: Counts) -> Iterator[Finding]:
    before = counts.share("subnetwork", "probe")
    for kind in KINDS:
        after = counts.share("subnetwork", "probe", concept=kind)
        note = f"From {before.mean:.1%} to {after.mean:.1%}."
        yield counts.by_protocol(before - after, note, kind)


def _gain(counts: Counts, **values: str) -> tuple[Share, str]:
    hinted, plain = (counts.share("base", hinted=flag, **values) for flag in (True, False))
    return hinted - plain, f"From {plain.mean:.0%} to {hinted.mean:.0%}."


@rule(
    name="hints",
    label="Hints help",
    statement="Relative clauses on indirect objects make pp-iobj much easier.",
    statistic="the base model's accuracy with those hints, less that without",
    table="hints",
    bar=above(MUCH),
    conditions=(HAS_LEARNED,),
    published=lambda _: "about 40",
)
def hints(counts: Counts) -> Iterator[Finding]:
    yield counts.where(hinted=True).finding(*_gain(counts))


@rule(
    name="hints need syntax",
    label="Their gain needs iobj-mod",
    statement="What the hints add relies on knowing that the indirect object is modified.",
    statistic="the gain from hints, less that gain with iobj-mod erased",
    table="hints",
    bar=positive(),
    conditions=(UNCALIBRATED,),
)
def hints_need_syntax(counts: Counts) -> Iterator[Finding]:
    intact, _ = _gain(counts)
    for kind in KINDS:
        erased, note = _gain(counts, concept=f"{kind}_iobjmod")
        yield counts.where(hinted=True).by_protocol(
            intact - erased, f"Erased: {note.lower()}", kind
        )
