"""Chapter 7's claims: those of the paper's Section 5.2.1, judged by the calibrated tests.

Each says that something is at work in a model, so one test on one construction can show it. A
claim reads the strongest of them, and its note says which that is.
"""

import functools
from collections.abc import Iterator

from compositional.papers.kumon2025.claims.calibration import (
    IS_CALIBRATED,
    SHORTCUT_FOUND,
    SYNTAX_FOUND,
    describe,
)
from compositional.papers.kumon2025.claims.judging import NO_EFFECT, Counts, share_of
from compositional.papers.rules import Finding, above, rule

_FINDS_SYNTAX = "the share of sentences in which it follows syntax, in the strongest valid test"
_CONTROLS = {"syntax": "syntax", "shortcut": "shortcuts"}
_mechanism_rule = functools.partial(
    rule, table="mechanism", conditions=(IS_CALIBRATED,), is_share=True, central=True
)


@_mechanism_rule(
    name="base needs syntax",
    statement="Before pruning, the model relies at least partly on syntax for the new structure.",
    statistic=_FINDS_SYNTAX,
    threshold=above(SYNTAX_FOUND),
)
def base_needs_syntax(counts: Counts) -> Iterator[Finding]:
    yield _strongest(counts, "base", "syntax")


@_mechanism_rule(
    name="subnetwork needs syntax",
    statement="The subnetwork relies at least partly on syntax for the new structure.",
    statistic=_FINDS_SYNTAX,
    threshold=above(SYNTAX_FOUND),
)
def subnetwork_needs_syntax(counts: Counts) -> Iterator[Finding]:
    yield _strongest(counts, "subnetwork", "syntax")


@_mechanism_rule(
    name="shortcut",
    statement="The subnetwork also relies on a shortcut that ignores syntax.",
    statistic="the share of sentences in which it takes a shortcut, in the strongest valid test",
    threshold=above(SHORTCUT_FOUND),
)
def shortcut(counts: Counts) -> Iterator[Finding]:
    yield _strongest(counts, "subnetwork", "shortcut")


def _strongest(counts: Counts, model: str, output: str) -> Finding:
    """The test and construction whose worst seed is best, among those usable on the most seeds."""
    rows = counts.rows[counts.rows["usable"]].dropna(subset=output)
    control = "shortcut" if output == "syntax" else "syntax"
    found = []
    for (test, construction), own in rows.groupby(["test", "construction"]):
        share = share_of(own[own["model"] == model], output)
        in_control = share_of(own[own["model"] == control], output)
        if share.seeds and in_control.seeds:
            note = (
                f"The test: {describe(test, construction)}. A control model that was trained to"
                f" use {_CONTROLS[control]} scores {in_control.mean:.0%}."
            )
            finding = Finding(share.span, note)
            found.append((share.span.low, len(share.seeds), finding))
    if not found:
        return Finding(NO_EFFECT, "No valid test has enough sentences.", overruled="not tested")
    most_seeds = max(seeds for _, seeds, _ in found)
    on_most = [(low, finding) for low, seeds, finding in found if seeds == most_seeds]
    _, strongest = max(on_most, key=lambda each: each[0])
    return strongest
