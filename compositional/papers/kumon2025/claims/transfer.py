"""Our own claims, which need no eraser: does the subnetwork's solution carry over?"""

from collections.abc import Iterator

from compositional.papers.kumon2025.claims.judging import MUCH, Counts
from compositional.papers.rules import Finding, Rule, Verdict, below

POSSIBLE = 0.5  # Where the control keeps less, the change itself is too hard.
ENOUGH = 20  # Plain sentences that are right.


def _carries_over(test: str, label: str, where: str) -> Rule:
    def measure(counts: Counts) -> Iterator[Finding]:
        own, control = (counts.kept("subnetwork", test, arm=arm) for arm in ("held out", "control"))
        base = counts.kept("base", test, arm="held out")
        note = (
            f"It keeps {own.mean:.0%} of its right answers, and {control.mean:.0%} in the control."
        )
        overruled: Verdict | None = None
        if own.span.n < ENOUGH:
            overruled, note = "not tested", "It gets too few of the plain sentences right."
        elif control.mean < POSSIBLE:
            overruled, note = "not tested", f"The control fails too. {note}"
        if base.span.n >= ENOUGH:
            note += f" The base model keeps {base.mean:.0%}."
        yield Finding((control - own).span, note, "", overruled)

    return Rule(
        name=f"transfer, {test}",
        label=label,
        statement=f"What the subnetwork does for pp-iobj carries over to {where}.",
        statistic="the share of right answers kept in the control, less that on the test",
        table="transfer",
        measure=measure,
        bar=below(MUCH),
        conditions=(
            f"It is **not tested** if the control keeps under {POSSIBLE:.0%}, or if fewer than"
            f" {ENOUGH} plain sentences are right.",
        ),
        ours=True,
    )


embedded = _carries_over("embedded", "It holds when embedded", "an embedded clause")
passive = _carries_over(
    "passive", "It holds in a passive", "a recipient that is a passive's subject"
)
more_pps = _carries_over("more PPs", "It holds for more PPs", "a longer chain of PPs")
longer = _carries_over("longer phrase", "It holds for a clause", "a relative clause on that noun")
pairs = _carries_over("pairs", "It follows syntax, not order", "pairs in which word order misleads")
