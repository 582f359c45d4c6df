"""Our own claims, each of which checks an instrument that the paper relies on."""

import functools
from collections.abc import Iterator

from compositional.core.intervals import Interval, paired_difference, proportion
from compositional.papers.kumon2025.claims.judging import (
    HAS_LEARNED,
    KINDS,
    TO_LOSE,
    Counts,
    Share,
)
from compositional.papers.kumon2025.claims.scrubbing import ENOUGH_TO_LOSE
from compositional.papers.rules import Finding, Verdict, above, below, positive, rule, within

READABLE = 0.1  # An R² above this is more than a trace.
SETTINGS = {  # Of the `erasers` table: the eraser, and whether dropout is on.
    f"{eraser} eraser{' with dropout' * dropout}": (eraser, dropout)
    for dropout in (True, False)
    for eraser in ("default", "exact")
}


@rule(
    name="position",
    label="The loss is not due to position",
    statement="The subnetwork's loss is due to syntax, and not only to the tokens' places.",
    statistic="accuracy with the labels of other sentences erased, less that with the true ones",
    table="position",
    bar=positive(),
    conditions=(HAS_LEARNED, ENOUGH_TO_LOSE),
    ours=True,
)
def position(counts: Counts) -> Iterator[Finding]:
    intact = counts.share("subnetwork").mean
    for kind in KINDS:
        for concept, variant in {kind: kind, f"{kind}_iobjmod": f"{kind}: iobj-mod"}.items():
            erased, shuffled, placed = (
                counts.share("subnetwork", concept=concept, control=control)
                for control in ("none", "shuffled", "position")
            )
            note = (
                f"Intact: {intact:.0%}. Shuffled: {shuffled.mean:.0%}."
                f" Position: {placed.mean:.0%}. True labels: {erased.mean:.0%}."
            )
            overruled: Verdict | None = "not tested" if intact < TO_LOSE else None
            yield counts.finding(placed - erased, note, variant, overruled)


_probe_rule = functools.partial(
    rule,
    statistic="the probe's score at the last site",
    table="erasers",
    bar=below(READABLE),
    unit="R²",
    interval="range over four concepts",
    ours=True,
)


@_probe_rule(
    name="erased, linear",
    label="A linear probe reads nothing",
    statement="After scrubbing, a linear probe can read next to nothing of the concept.",
)
def erased_linearly(counts: Counts) -> Iterator[Finding]:
    return _left_to_read(counts, "linear")


@_probe_rule(
    name="erased, mlp",
    label="A non-linear probe reads nothing",
    statement="After scrubbing, a non-linear probe can read next to nothing of the concept.",
)
def erased_altogether(counts: Counts) -> Iterator[Finding]:
    return _left_to_read(counts, "mlp")


def _left_to_read(counts: Counts, probe: str) -> Iterator[Finding]:
    for name, (eraser, dropout) in SETTINGS.items():
        part = counts.where(dropout=dropout, control="none", split="gen")
        before, after = (part.where(eraser=each).rows[probe] for each in ("none", eraser))
        at = Share(tuple(Interval(r2, r2, r2, len(after)) for r2 in after))
        note = f"Before scrubbing: from {before.min():.2f} to {before.max():.2f}."
        yield counts.finding(at, note, name)


@rule(
    name="beam",
    label="Beam search changes little",
    statement="Beam search, which the authors use, scores about what greedy decoding does.",
    statistic="its exact match less that of greedy decoding",
    table="decoding",
    bar=within(0.05),
    ours=True,
)
def beam(counts: Counts) -> Iterator[Finding]:
    for model, rows in counts.rows.groupby("model"):
        gain = paired_difference(rows["beam"], rows["greedy"])
        note = f"They differ on {(rows['beam'] != rows['greedy']).sum()} sentences."
        yield Finding(gain, note, model)


@rule(
    name="attachment",
    label="Errors are about the held-out phrase",
    statement="The base model's errors are mostly about the held-out phrase itself.",
    statistic="the share of wrong outputs that move or lose the PP, or mistake its noun's role",
    table="decoding",
    bar=above(0.5),
    ours=True,
)
def attachment(counts: Counts) -> Iterator[Finding]:
    wrong = counts.where(model="base", greedy=False).rows["attachment"]
    if len(wrong):
        share = proportion(~wrong.str.endswith("elsewhere"))
        yield Finding(share, f"Most often the PP is {wrong.mode()[0]}.", "base")
