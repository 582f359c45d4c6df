"""Our own claims about decoding, and about the base model's errors."""

from collections.abc import Iterator

from compositional.core.intervals import paired_difference, proportion
from compositional.papers.kumon2025.claims.judging import Counts
from compositional.papers.rules import Finding, above, rule, within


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
