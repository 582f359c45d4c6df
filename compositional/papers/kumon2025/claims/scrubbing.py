"""The claims of the paper's Figure 4 and Section 5.2."""

from collections.abc import Iterator

from compositional.papers.kumon2025.claims.judging import (
    HAS_LEARNED,
    KINDS,
    LEARNED,
    MUCH,
    TO_LOSE,
    Counts,
    Share,
)
from compositional.papers.rules import Finding, Verdict, below, positive, rule

HAS_A_SUBNETWORK = (
    f"It is **not tested** if the subnetwork is the whole model, or is under {LEARNED:.0%} on the"
    " test set."
)
ENOUGH_TO_LOSE = f"It is **not tested** if the intact model is under {TO_LOSE:.0%}."
CONTROL_SPARES = (
    "It is **inconclusive** if the control of any concept in its statistic loses over half the"
    " intact accuracy."
)
_OF_A_SUBNETWORK = (HAS_LEARNED, HAS_A_SUBNETWORK, ENOUGH_TO_LOSE, CONTROL_SPARES)
_LOSS = (
    "accuracy under the control, or intact where there is none, less that with the concept erased"
)


@rule(
    name="base needs syntax",
    label="The base model needs syntax",
    statement="The base model relies on syntax to generalize.",
    statistic=_LOSS,
    table="scrubbing",
    bar=positive(),
    conditions=(HAS_LEARNED, ENOUGH_TO_LOSE, CONTROL_SPARES),
)
def base_needs_syntax(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-iobj":  # On pp-subj, the paper's has nothing to lose.
        yield from _losses(counts, "base")


@rule(
    name="subnetwork needs syntax",
    label="The subnetwork needs syntax",
    statement="The subnetwork relies on syntax to generalize.",
    statistic=_LOSS,
    table="scrubbing",
    bar=positive(),
    conditions=_OF_A_SUBNETWORK,
)
def subnetwork_needs_syntax(counts: Counts) -> Iterator[Finding]:
    return _losses(counts, "subnetwork")


@rule(
    name="shortcut",
    label="It uses a shortcut too",
    statement="The subnetwork partly solves pp-iobj without knowing that the indirect object is"
    " modified. This is the paper's central claim.",
    statistic="accuracy with iobj-mod erased, less that with the whole concept erased",
    table="scrubbing",
    bar=positive(),
    conditions=_OF_A_SUBNETWORK,
)
def shortcut(counts: Counts) -> Iterator[Finding]:
    for kind in KINDS if counts.pattern == "pp-iobj" else ():
        concepts = [f"{kind}_iobjmod", kind]
        narrow, whole = (counts.share("subnetwork", concept=name) for name in concepts)
        yield _finding(counts, narrow - whole, kind, "subnetwork", concepts, surviving=concepts[0])


@rule(
    name="subj-mod",
    label="It needs subj-mod",
    statement="On pp-subj, erasing subj-mod costs almost as much as erasing all constituency.",
    statistic="accuracy with subj-mod erased, less that with the whole concept erased",
    table="scrubbing",
    bar=below(MUCH),
    conditions=_OF_A_SUBNETWORK,
)
def subj_mod(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-subj":
        concepts = ["constituency_subjmod", "constituency"]
        narrow, whole = (counts.share("subnetwork", concept=name) for name in concepts)
        yield _finding(counts, narrow - whole, "constituency", "subnetwork", concepts)


@rule(
    name="dobj-mod",
    label="Erasing dobj-mod helps it",
    statement="On pp-subj, erasing dobj-mod constituency improves the subnetwork.",
    statistic="accuracy with dobj-mod erased, less that with nothing erased",
    table="scrubbing",
    bar=positive(),
    conditions=(
        HAS_LEARNED,
        HAS_A_SUBNETWORK,
        CONTROL_SPARES,
        "It is at best **inconclusive** unless the erasure also beats its control.",
    ),
)
def dobj_mod(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-subj":
        concept = "constituency_dobjmod"
        erased = counts.share("subnetwork", concept=concept)
        gain = erased - counts.share("subnetwork")
        found = _finding(counts, gain, "constituency", "subnetwork", [concept], to_lose=0)
        beyond = erased - _control(counts, "subnetwork", concept)
        yield found._replace(doubted=beyond.span.low <= 0)


def _losses(counts: Counts, model: str) -> Iterator[Finding]:
    for kind in KINDS if counts.share(model).seeds else ():
        loss = _control(counts, model, kind) - counts.share(model, concept=kind)
        yield _finding(counts, loss, kind, model, [kind])


def _control(counts: Counts, model: str, concept: str) -> Share:
    if counts.control == "none":
        return counts.share(model)
    return counts.share(model, concept=concept, control=counts.control)


def _finding(
    counts: Counts,
    at: Share,
    kind: str,
    model: str,
    concepts: list[str],
    surviving: str = "",
    to_lose: float = TO_LOSE,
) -> Finding:
    """Withhold the verdict if any erasure behind it is confounded by its control's damage."""
    intact = counts.share(model).mean
    controls = {concept: _control(counts, model, concept).mean for concept in concepts}
    note = f"Intact: {intact:.0%}."
    for concept, beside in controls.items():
        left = counts.share(model, concept=concept).mean
        note += f" {concept.partition('_')[2] or 'all'}: {left:.0%}"
        if counts.control != "none":
            note += f", control {beside:.0%}"
            if concept == surviving and beside:
                note += f", so {left / beside:.0%} of the control's survives"
        note += "."
    pruned = (counts.rows["weights_kept"] < 1).any()
    overruled: Verdict | None = None
    if model == "subnetwork" and not (pruned and counts.share(model, "test").mean >= LEARNED):
        overruled, note = "not tested", "No subnetwork was found that still does the task."
    elif intact < to_lose:
        overruled, note = "not tested", f"There is too little to lose: {intact:.0%} when intact."
    elif min(controls.values()) < intact / 2:
        overruled, note = "inconclusive", f"A control loses over half. {note}"
    return counts.finding(at, note, kind, overruled)
