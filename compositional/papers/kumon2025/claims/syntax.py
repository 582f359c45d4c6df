"""The claims of the paper's Figure 4 and Section 5.2, judged with a calibrated eraser."""

import functools
import math
from collections.abc import Callable, Iterator

from compositional.core.intervals import Interval
from compositional.papers.kumon2025.claims.calibration import (
    CALIBRATED,
    by_seed,
    calibration,
    held_out,
)
from compositional.papers.kumon2025.claims.judging import (
    HAS_LEARNED,
    KINDS,
    LEARNED,
    MUCH,
    TO_LOSE,
    Counts,
    Share,
)
from compositional.papers.rules import Finding, above, below, rule

HAS_A_SUBNETWORK = (
    f"It is **not tested** if the subnetwork is the whole model, or is under {LEARNED:.0%} on the"
    " test set."
)
ENOUGH_TO_LOSE = f"It is **not tested** if the intact model is under {TO_LOSE:.0%}."
_OF_A_SUBNETWORK = (HAS_LEARNED, HAS_A_SUBNETWORK, ENOUGH_TO_LOSE, CALIBRATED)
_LOSS = "the share of right answers kept under the control, less that with the held-out PP erased"
_BEYOND = (
    "the share of right answers that survives the erasure of the held-out PP, less the yardstick:"
    " that share for a PP on the direct object"
)
_NOTHING = Interval(math.nan, math.nan, math.nan, 0)

Measured = tuple[Share, str, bool]  # The statistic, a note, and whether a control doubts it.
_rule = functools.partial(rule, table="calibration")


@_rule(
    name="base needs syntax",
    label="The base model needs syntax",
    statement="The base model relies on syntax to generalize.",
    statistic=_LOSS,
    bar=above(MUCH),
    conditions=(HAS_LEARNED, ENOUGH_TO_LOSE, CALIBRATED),
)
def base_needs_syntax(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-iobj":  # On pp-subj, the paper's has nothing to lose.
        yield from _findings(counts, "base", _loss)


@_rule(
    name="subnetwork needs syntax",
    label="The subnetwork needs syntax",
    statement="The subnetwork relies on syntax to generalize.",
    statistic=_LOSS,
    bar=above(MUCH),
    conditions=_OF_A_SUBNETWORK,
)
def subnetwork_needs_syntax(counts: Counts) -> Iterator[Finding]:
    return _findings(counts, "subnetwork", _loss)


@_rule(
    name="shortcut",
    label="It uses a shortcut too",
    statement="The subnetwork partly solves pp-iobj without knowing that the indirect object is"
    " modified.",
    statistic=_BEYOND,
    bar=above(MUCH),
    conditions=(
        *_OF_A_SUBNETWORK,
        f"It is at best **inconclusive** unless that share is also {100 * MUCH:.0f} points above"
        " that of the model that had pp-iobj in training, where there is one.",
    ),
    central=True,
)
def shortcut(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-iobj":
        yield from _findings(counts, "subnetwork", _beyond_the_yardstick)


@_rule(
    name="subj-mod",
    label="On pp-subj it has no shortcut",
    statement="On pp-subj, the subnetwork cannot do without knowing that the subject is modified.",
    statistic=_BEYOND,
    bar=below(MUCH),
    conditions=_OF_A_SUBNETWORK,
)
def subj_mod(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-subj":
        yield from _findings(counts, "subnetwork", _beyond_the_yardstick, KINDS[:1])


@_rule(
    name="dobj-mod",
    label="Erasing dobj-mod helps it",
    statement="On pp-subj, erasing dobj-mod constituency improves the subnetwork.",
    statistic="accuracy with dobj-mod erased, less that with nothing erased",
    bar=above(MUCH / 2),
    conditions=(
        *_OF_A_SUBNETWORK,
        "It is at best **inconclusive** unless the erasure also beats its control.",
    ),
)
def dobj_mod(counts: Counts) -> Iterator[Finding]:
    if counts.pattern == "pp-subj":
        yield from _findings(counts, "subnetwork", _gain, KINDS[:1])


def _loss(counts: Counts, model: str, kind: str) -> Measured:
    erased, control = (
        counts.kept(model, erasure="conditional", concept=held_out(counts, kind), control=each)
        for each in ("none", "matched")
    )
    note = (
        f"It keeps {erased.mean:.0%} of its right answers, and {control.mean:.0%} in the control."
    )
    return control - erased, note, False


def _beyond_the_yardstick(counts: Counts, model: str, kind: str) -> Measured:
    rows, concept = counts.where(erasure="conditional"), held_out(counts, kind)
    own, taught = (rows.kept(each, concept=concept) for each in (model, "taught"))
    known = rows.kept(model, "dobj PP", concept=f"{kind}_dobjmod")
    note = f"{own.mean:.0%} survives, against {known.mean:.0%} for a PP on the direct object"
    if not taught.seeds:
        return own - known, f"{note}.", False
    note += f", and {taught.mean:.0%} in a model that was taught."
    return own - known, note, own.mean - taught.mean <= MUCH


def _gain(counts: Counts, model: str, kind: str) -> Measured:
    erased, control = (
        counts.share(model, erasure="conditional", concept=f"{kind}_dobjmod", control=each)
        for each in ("none", "matched")
    )
    intact = counts.share(model)
    note = f"From {intact.mean:.0%} to {erased.mean:.0%}, and to {control.mean:.0%} in the control."
    return erased - intact, note, (erased - control).span.low <= 0


def _findings(
    counts: Counts,
    model: str,
    measure: Callable[[Counts, str, str], Measured],
    kinds: tuple[str, ...] = KINDS,
) -> Iterator[Finding]:
    """Measure each kind of syntax, and withhold the verdict unless model and eraser allow one."""
    intact, pruned = counts.share(model).mean, (counts.rows["weights_kept"] < 1).any()
    seeds = len(counts.share(model).seeds)
    for kind in kinds:
        checked = by_seed(counts, model, kind, "conditional")
        if model == "subnetwork" and not (pruned and counts.share(model, "test").mean >= LEARNED):
            note = "No subnetwork was found that still does the task."
            yield Finding(_NOTHING, note, kind, "not tested")
        elif intact < TO_LOSE or not checked:
            note = f"There is too little to lose: {intact:.0%} when intact."
            yield Finding(_NOTHING, note, kind, "not tested")
        else:
            passed = {seed for seed, each in checked.items() if each.passed}
            own = counts.among(seeds=passed or set(checked))
            at, note, doubted = measure(own, model, kind)
            if not passed:
                failed = calibration(own, model, kind, "conditional")
                note = f"The eraser failed its calibration. {failed}"
            elif len(passed) < seeds:
                note += f" That is on the {len(passed)} of {seeds} seeds that calibrated."
            if len(checked) < seeds:
                note += f" There was too little to lose on {seeds - len(checked)} of the {seeds}."
            note += _protocol(own, model, kind)
            yield own.finding(at, note, kind, None if passed else "not tested", doubted)


def _protocol(counts: Counts, model: str, kind: str) -> str:
    narrow, whole = (
        counts.share(model, erasure="plain", concept=each).mean
        for each in (held_out(counts, kind), kind)
    )
    return (
        f" By the paper's protocol, {counts.share(model).mean:.0%} falls to {narrow:.0%} with that"
        f" PP erased, and to {whole:.0%} with all {kind} erased."
    )
