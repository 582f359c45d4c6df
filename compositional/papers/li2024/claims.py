"""The claims in Li et al.'s abstract, and ours beside them, each with its control and threshold."""

import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from compositional.experiments.twohop.statistics import MIN_BRIDGES, mean_by_bridge
from compositional.papers.li2024 import effects, published
from compositional.papers.li2024.effects import TEN_POINTS
from compositional.papers.names import POSITIONS
from compositional.papers.rules import Finding, Rule, Slice, above, judge, rule, rules_in

if TYPE_CHECKING:
    from compositional.papers.li2024.evidence import Compared

ENOUGH_BRIDGES = f"It is **not tested** with fewer than {MIN_BRIDGES} bridges."
LENS_PASSES = (
    "It is **not tested** unless, in a middle layer, a lens finds a name that is written out, and"
    " does not find a name drawn at random."
)


def judged(found: "Compared") -> pd.DataFrame:
    """A row for each run, and each case of each claim that reads this table."""
    slices = [
        Slice(task=source, pattern="", model=run.about["description"], rows=found.of(source))
        for source, run in found.runs.items()
    ]
    return judge(RULES, found.name, slices)


def live(verdicts: pd.DataFrame, by: str = "name") -> pd.DataFrame:
    """From what `judged` gives, the rows of this build's model, by "name" or "variant"."""
    first_run = verdicts["task"].iloc[0]
    return verdicts[verdicts["task"] == first_run].set_index(by)


def _at_each_position(
    measure: Callable[..., Iterator[Finding]], *, name: str, statement: str, **rest: Any
) -> list[Rule]:
    """A rule for each of two tokens, since what holds at one says nothing of the other."""
    return [
        Rule(
            name=f"{name}_{position}",
            statement=f"{statement}, {where} of the question.",
            measure=functools.partial(measure, position=position),
            **rest,
        )
        for position, where in POSITIONS.items()
    ]


@rule(
    name="fails",
    statement="A model often fails a two-hop question although it knows both facts.",
    statistic="the share answered wrongly, of the questions whose two facts the model knows",
    table="hops",
    threshold=above(TEN_POINTS),
    conditions=(ENOUGH_BRIDGES,),
    published=lambda _: f"{published.FAILURES / published.BOTH_HOPS_KNOWN:.1%}",
    is_share=True,
    central=True,
)
def fails(run: Slice) -> Iterator[Finding]:
    rows = effects.failed(run.rows)
    note = f"The model knows both facts of {len(rows)} questions, and fails {rows['effect'].sum()}."
    yield _finding(rows, note, if_empty="The model knows both facts of no question.")


def _surfaces(run: Slice, position: str) -> Iterator[Finding]:
    rows = effects.over_chance(run.rows, position)
    note = (
        f"At layer {_chosen(rows, 'layer')}, the lens picks the bridge in"
        f" {rows['first'].mean():.0%} of questions. Chance is {rows['chance'].mean():.0%}."
    )
    yield _finding(rows, note)


surfaces_description, surfaces_last = _at_each_position(
    _surfaces,
    name="surfaces",
    statement="The bridge appears in the model's middle layers",
    statistic="how often a lens picks the bridge from similar names, minus the rate of guessing",
    table="readings",
    threshold=above(2 * TEN_POINTS),
    conditions=(ENOUGH_BRIDGES, LENS_PASSES),
    central=True,
)


def _hop(run: Slice, position: str) -> Iterator[Finding]:
    rows = effects.over_control_prompts(run.rows, position)
    note = (
        f"At layer {_chosen(rows, 'layer')}, the lens picks the bridge in"
        f" {rows['composed'].mean():.1%} of questions, in {rows['short-cut'].mean():.1%} with the"
        f" first hop removed, and in {rows['other relation'].mean():.1%} with it replaced."
    )
    yield _finding(rows, note)


hop_description, hop_last = _at_each_position(
    _hop,
    name="hop",
    statement="The bridge appears because the first hop asks for it",
    statistic="how much more often a lens picks the bridge in the question than in the better of"
    " two prompts that have the same subject and do not ask for the bridge",
    table="readings",
    threshold=above(TEN_POINTS),
    conditions=(ENOUGH_BRIDGES, LENS_PASSES),
    ours=True,
)


@rule(
    name="causal",
    statement="The model's answer depends on the bridge that it holds in its middle layers.",
    statistic="after another bridge is swapped in, how much more often the model gives that"
    " bridge's answer than an unrelated one",
    table="interchange",
    threshold=above(TEN_POINTS),
    conditions=(
        ENOUGH_BRIDGES,
        "It is **not tested** unless, in some middle layer, the same swap of a bridge that is"
        " written out has an effect of 20 points.",
    ),
    central=True,
)
def causal(run: Slice) -> Iterator[Finding]:
    rows = effects.best_interchange(run.rows)
    note = (
        f"At layer {_chosen(rows, 'layer')}, the model gives the new bridge's answer in"
        f" {rows['follows'].mean():.0%} of questions, and an unrelated answer in"
        f" {rows['by_chance'].mean():.0%}."
    )
    yield _finding(rows, note)


def _attention(run: Slice, position: str) -> Iterator[Finding]:
    rows, mlp = effects.attention_and_mlp(run.rows, position)
    note = (
        f"Patching attention around layer {_chosen(rows, 'layer')} changes the right answer's"
        f" probability by {100 * rows['gain'].mean():+.1f} points, and patching the MLP around"
        f" layer {_chosen(mlp, 'layer')} by {100 * mlp['gain'].mean():+.1f}."
    )
    own, _ = effects.attention_and_mlp(run.rows, position, guide="own")
    if len(own):
        note += (
            " From the paper's prompt, which may carry the finished answer, the statistic is"
            f" {100 * own['effect'].mean():+.1f}, around layer {_chosen(own, 'layer')}."
        )
    yield _finding(rows, note)


attention_description, attention_last = _at_each_position(
    _attention,
    name="attention",
    statement="Attention in the middle layers is the key site of two-hop failures",
    statistic="how much more the right answer's probability rises when attention is patched than"
    " when the MLP is, from a prompt that names the bridge and asks something else about it",
    table="locating",
    threshold=above(TEN_POINTS),
    conditions=(
        ENOUGH_BRIDGES,
        "It is **not tested** unless the best patch at that token, of any site and layer, gains 10"
        " points.",
    ),
    central=True,
)


@rule(
    name="heads",
    statement="A right answer rests on a few heads that carry the bridge to the last token.",
    statistic="how many more right answers are lost when those heads cannot attend to the first"
    " hop's words than when as many random heads cannot",
    table="heads",
    threshold=above(TEN_POINTS),
    conditions=(
        ENOUGH_BRIDGES,
        "It is **not tested** unless half of the right answers are lost with all heads blocked.",
    ),
    ours=True,
)
def heads(run: Slice) -> Iterator[Finding]:
    rows = effects.lost_beyond_random(run.rows)
    note = (
        f"Blocking the chosen heads loses {rows['chosen'].mean():.0%} of right answers, blocking"
        f" random heads {rows['random'].mean():.0%}, and blocking all {rows['all'].mean():.0%}."
    )
    yield _finding(rows, note)


def _repair_rule(test: str, *, name: str, statement: str, central: bool) -> Rule:
    """The claim that CREME passes one of Li et al.'s tests."""

    def measure(run: Slice) -> Iterator[Finding]:
        rows = effects.creme_over_controls(run.rows, test)
        right = rows[effects.CREME_AND_CONTROLS].mean()
        note = (
            f"CREME gets {right['creme']:.0%} right, and the unedited model"
            f" {right['unedited']:.0%}. An edit toward a wrong bridge gets"
            f" {right['wrong_bridge']:.0%}, and one that only plants the answer"
            f" {right['answer_injection']:.0%}."
        )
        yield _finding(rows, note, if_empty="No edit has a prompt for this test.")

    released = published.creme().set_index("test").loc[test]
    figure = (
        f"the answer's probability rises from {released['before']:.1%} to {released['after']:.1%}"
    )
    return Rule(
        name=name,
        statement=statement,
        statistic="the gain in accuracy over the better of two controls, which are no edit and an"
        " edit toward a wrong bridge",
        table="repairs",
        measure=measure,
        threshold=above(TEN_POINTS),
        conditions=(ENOUGH_BRIDGES,),
        published=lambda _: figure,
        central=central,
    )


repair = _repair_rule(
    "correction",
    name="repair",
    statement="One edit of attention's weights (CREME) fixes a failed question.",
    central=True,
)
repair_paraphrase = _repair_rule(
    "paraphrase",
    name="repair_paraphrase",
    statement="The edit also fixes the same question when it is reworded.",
    central=False,
)
repair_generalization = _repair_rule(
    "generalization",
    name="repair_generalization",
    statement="The edit also helps other questions that have the same first hop.",
    central=True,
)


def _finding(
    rows: pd.DataFrame,
    note: str,
    *,
    variant: str = "",
    if_empty: str = "No setting both passed its controls and had items to choose and to judge it.",
) -> Finding:
    """`rows` has each item's `effect`."""
    effect = mean_by_bridge(rows, "effect")
    bridges = rows["bridge_id"].nunique()
    if rows.empty:
        return Finding(effect, if_empty, variant, overruled="not tested")
    if math.isnan(effect.low):
        note = f"Too few items: a test needs {MIN_BRIDGES} bridges, and they have {bridges}."
        return Finding(effect, note, variant, overruled="not tested")
    return Finding(effect, f"{note} The questions have {bridges} different bridges.", variant)


def _chosen(rows: pd.DataFrame, setting: str) -> str:
    """What the validation bridges chose, which is the same in every row."""
    return "" if rows.empty else str(rows[setting].iloc[0])


RULES = rules_in(sys.modules[__name__])
