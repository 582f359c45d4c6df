"""The claims in Li et al.'s abstract, and ours beside them. Each has its control and its bar."""

import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from compositional.experiments.twohop.names import LENSES
from compositional.experiments.twohop.statistics import MIN_BRIDGES, mean_by_bridge
from compositional.papers.li2024 import effects, repair_claims
from compositional.papers.li2024.effects import DOUBLING, TEN_POINTS
from compositional.papers.rules import Finding, Slice, above, judge, rule, rules_in

if TYPE_CHECKING:
    from compositional.papers.li2024.evidence import Compared

DIRECTIONS = {"unembedding": "unembedding", "jacobian": "Jacobian lens", "names": "matching names"}
POSITIONS = {"description": "description", "last": "last token"}
ENOUGH_BRIDGES = f"It is **not tested** with fewer than {MIN_BRIDGES} bridges."
CAN_READ = "It is **not tested** unless some reader passes its calibration in a middle layer."
HOLDS_ALREADY = (
    "The Jacobian lens and Patchscopes do not count here, since they may read a bridge that only"
    " later layers would work out."
)


def judged(found: "Compared") -> pd.DataFrame:
    """A row for each run, and each case of each claim that reads this table."""
    runs = found.runs.items()
    slices = (Slice(name, "", run.about["description"], found.of(name)) for name, run in runs)
    return judge(RULES, found.name, slices)


@rule(
    name="surfaces",
    label="The bridge surfaces in middle layers",
    statement="The bridge of a two-hop question surfaces in the middle layers.",
    statistic="how often a reader puts it first among others of its type, less chance",
    table="readings",
    bar=above(2 * TEN_POINTS),
    conditions=(
        ENOUGH_BRIDGES,
        CAN_READ,
        HOLDS_ALREADY,
        "It is **inconclusive** at best, unless the reader also tells the bridge from rivals that"
        " share its answer, by the next rule.",
    ),
    central=True,
)
def surfaces(run: Slice) -> Iterator[Finding]:
    rows = effects.surfacing(run.rows)
    note = f"it is first on {rows['first'].mean():.0%}, and by chance {rows['chance'].mean():.0%}."
    [told_apart] = itself.measure(run)
    confounded = itself.verdict(told_apart) != "reproduced"
    if confounded:
        note += " But that reader is not shown to tell the bridge from its answer."
    yield _finding(rows, _read_by(rows) + note)._replace(confounded=confounded)


@rule(
    name="itself",
    label="It is the bridge, not its answer",
    statement="What surfaces is the bridge itself, and not only its answer.",
    statistic="how often it beats a rival that has the same answer, less a half",
    table="readings",
    bar=above(TEN_POINTS),
    conditions=(ENOUGH_BRIDGES, CAN_READ, HOLDS_ALREADY),
    ours=True,
)
def itself(run: Slice) -> Iterator[Finding]:
    rows = effects.itself(run.rows)
    yield _finding(rows, _read_by(rows) + f"it beats {rows['same_answer'].mean():.0%} of those.")


@rule(
    name="hop",
    label="The first relation brings it out",
    statement="The bridge surfaces because the first relation asks for it.",
    statistic="how often it is first in the composed prompt, less the higher of the short-cut"
    " prompt and one with another first relation",
    table="readings",
    bar=above(TEN_POINTS),
    conditions=(ENOUGH_BRIDGES, CAN_READ),
    ours=True,
)
def hop(run: Slice) -> Iterator[Finding]:
    rows = effects.hopping(run.rows)
    note = (
        "it is first on {composed:.0%} of composed prompts, on {short-cut:.0%} of short-cut ones,"
        " and on {other relation:.0%} with another relation."
    ).format(**rows[["composed", *effects.CONTROLS]].mean())
    yield _finding(rows, _read_by(rows) + note)


@rule(
    name="predicts",
    label="A stronger bridge predicts success",
    statement="Where the bridge is stronger, the two-hop question is more often right.",
    statistic="within a pair of relations, the accuracy of the half with the stronger bridges,"
    " less the other half's",
    table="readings",
    bar=above(TEN_POINTS),
    conditions=(ENOUGH_BRIDGES, CAN_READ),
    ours=True,
)
def predicts(run: Slice) -> Iterator[Finding]:
    rows = effects.predicting(run.rows)
    strong, weak = (rows.loc[rows["stronger"] == half, "right"].mean() for half in (True, False))
    note = f"the stronger half is right on {strong:.0%} of askings, and the weaker on {weak:.0%}."
    yield _finding(rows, _read_by(rows) + note)


@rule(
    name="causal",
    label="It shapes the answer",
    statement="The bridge in the middle layers causally shapes the answer.",
    statistic="how much further a push moves the answer's log-probability the expected way than"
    " its control does, or than no push, if that is further",
    table="pushes",
    bar=above(DOUBLING),
    unit="nats",
    conditions=(
        ENOUGH_BRIDGES,
        "It is **not tested** unless, in some middle layer, a swap along some direction doubles"
        " the other answer's probability when the bridge is written out.",
    ),
    central=True,
)
def causal(run: Slice) -> Iterator[Finding]:
    for arm in ("remove", "swap"):
        rows = effects.pushing(run.rows, arm)
        note = (
            f"Along the {DIRECTIONS.get(_set(rows, 'direction'))} direction at layer"
            f" {_set(rows, 'layer')}, the change is {rows['treatment'].mean():+.1f}, against the"
            f" control's {rows['control'].mean():+.1f}."
        )
        yield _finding(rows, note, arm)


@rule(
    name="late",
    label="It comes too late",
    statement="Two-hop questions fail because the bridge comes too late.",
    statistic="the share of steady failures that back-patching mends, less that of a random change"
    " as large, each at its own best place and pair of layers",
    table="back_patches",
    bar=above(TEN_POINTS),
    conditions=(
        ENOUGH_BRIDGES,
        "It is **not tested** unless the guide's state, copied in the same way, mends a fifth.",
    ),
    ours=True,
)
def late(run: Slice) -> Iterator[Finding]:
    patch, control = effects.mending(run.rows)
    note = (
        f"From layer {_set(patch, 'late')} into {_set(patch, 'early')} at the"
        f" {POSITIONS.get(_set(patch, 'position'))}, it mends {patch['mended'].mean():.0%}. The"
        f" control mends {control['mended'].mean():.0%}."
    )
    yield _finding(patch, note)


@rule(
    name="attention",
    label="Middle attention is the key site",
    statement="Attention in the middle layers is the key site of two-hop failures.",
    statistic="on steady failures, the answer's gain from the best attention patch in those layers,"
    " less any from the best MLP patch",
    table="patches",
    bar=above(TEN_POINTS),
    conditions=(
        ENOUGH_BRIDGES,
        "It is **not tested** at a token where no patch of the whole stream gains 10 points.",
    ),
)
def attention(run: Slice) -> Iterator[Finding]:
    for position, name in POSITIONS.items():
        rows, mlp = effects.attending(run.rows, position)
        note = (
            f"Attention around layer {_set(rows, 'layer')} gains {100 * rows['gain'].mean():+.1f},"
            f" and the MLP around layer {_set(mlp, 'layer')} {100 * mlp['gain'].mean():+.1f}."
        )
        yield _finding(rows, note, name)


def _finding(rows: pd.DataFrame, note: str, variant: str = "") -> Finding:
    """`rows` has each item's `effect`."""
    effect, bridges = mean_by_bridge(rows, "effect"), rows["bridge_id"].nunique()
    if rows.empty:
        note = "No setting both passed its calibration and had items to choose it and to judge it."
        return Finding(effect, note, variant, "not tested")
    if math.isnan(effect.low):
        note = f"Too few items: they have {bridges} bridges, and a test needs {MIN_BRIDGES}."
        return Finding(effect, note, variant, "not tested")
    return Finding(effect, f"{note} From {bridges} bridges.", variant)


def _read_by(rows: pd.DataFrame) -> str:
    return f"At layer {_set(rows, 'layer')} ({LENSES.get(_set(rows, 'reader'))}), "


def _set(rows: pd.DataFrame, setting: str) -> str:
    """What the validation bridges chose."""
    return "".join(map(str, rows[setting].unique()))


RULES = rules_in(sys.modules[__name__], repair_claims)
