"""The claims in Li et al.'s abstract. Each rule has its statistic, its control and its bar."""

import math
import sys
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from compositional.papers.li2024 import published
from compositional.papers.rules import Finding, Slice, judge, positive, rule, rules_in
from compositional.twohop.experiments.statistics import MIN_BRIDGES, cross_validated, mean_by_bridge
from compositional.twohop.experiments.summaries import comparable
from compositional.twohop.experiments.taxonomy import TOP_K

if TYPE_CHECKING:
    from compositional.papers.li2024.evidence import Compared

NEGLIGIBLE_LOG = 0.1  # In a log-probability or a log-rank.
ENOUGH_BRIDGES = f"It is **not tested** with fewer than {MIN_BRIDGES} bridges."


def judged(found: "Compared") -> pd.DataFrame:
    """A row for each run, and each case of each claim that reads this table."""
    runs = found.runs.items()
    slices = (Slice(name, "", run.about["description"], found.of(name)) for name, run in runs)
    return judge(RULES, found.name, slices)


@rule(
    name="surfaces",
    label="The bridge surfaces in middle layers",
    statement="The bridge surfaces in the middle layers.",
    statistic="on successes, the log of the rival's rank over the bridge's",
    table="lens",
    bar=positive(NEGLIGIBLE_LOG),
    unit="nats",
    conditions=(
        ENOUGH_BRIDGES,
        f"It is **not reproduced** unless the bridge's median rank reaches the top {TOP_K} at some"
        " middle layer, since it can outrank its rival and still be far down the vocabulary. This"
        " was set with the results in view: without it, the claim passes at the subject's token on"
        " the built-in chains.",
    ),
)
def surfaces(run: Slice) -> Iterator[Finding]:
    rows = _middle(comparable(run.rows)).query("outcome == 'success'").dropna(subset="rival_bridge")
    rows = rows.assign(effect=np.log((rows["rival_bridge"] / rows["bridge"]).astype(float)))
    for position, name in {"subject": "subject's token", "last": "last token"}.items():
        here = rows[rows["position"] == position]
        best = cross_validated(here, ["layer"], "effect")
        note = (
            f"At layer {_chosen(best, 'layer')}, the median rank is {best['bridge'].median():,.0f},"
            f" against the rival's {best['rival_bridge'].median():,.0f}."
        )
        medians = here.groupby("layer")["bridge"].median()
        hidden = len(medians) > 0 and medians.min() > TOP_K
        if hidden:
            note += f" At no middle layer is its median rank within the top {TOP_K}."
        yield _finding(name, best, note, refuted=hidden)


@rule(
    name="causal",
    label="It shapes the answer",
    statement="The bridge causally shapes the answer.",
    statistic="how much further than its control a push moves the answer's log-probability the"
    " expected way, with that answer's direction projected out",
    table="intervention",
    bar=positive(NEGLIGIBLE_LOG),
    unit="nats",
    conditions=(ENOUGH_BRIDGES,),
)
def causal(run: Slice) -> Iterator[Finding]:
    for arm, sign in {"remove": -1, "swap": 1}.items():
        rows = run.where(arm=arm, projected=True).rows
        rows = rows.assign(effect=sign * (rows["treatment"] - rows["control"]))
        best = cross_validated(rows, ["layer", "dose"], "effect")
        note = (
            f"At layer {_chosen(best, 'layer')} and dose {_chosen(best, 'dose')}, the change is"
            f" {best['treatment'].mean():+.2f}, against the control's"
            f" {best['control'].mean():+.2f}."
        )
        yield _finding(arm, best, note)


@rule(
    name="attention",
    label="Middle attention is the key site",
    statement="Attention in the middle layers is the key site.",
    statistic="the answer's gain from the best attention patch in those layers, less any from the"
    " best MLP patch",
    table="locating",
    bar=positive(),
    conditions=(ENOUGH_BRIDGES,),
)
def attention(run: Slice) -> Iterator[Finding]:
    for guide, position in product(("own", "sibling"), ("description", "last")):
        rows = _middle(run.where(guide=guide, position=position).rows)
        attention, mlp = (
            cross_validated(rows[rows["site"] == site], ["layer"], "gain")
            for site in ("attn_out", "mlp_out")
        )
        both = attention.merge(mlp[["chain", "gain"]], on="chain", suffixes=("", "_mlp"))
        # Attention must help, and help more than the MLP: beating a harmful patch is no sign.
        both["effect"] = both["gain"] - both["gain_mlp"] * (both["gain_mlp"].mean() > 0)
        note = (
            f"Attention around layer {_chosen(attention, 'layer')} gains"
            f" {100 * attention['gain'].mean():+.1f}, and the MLP around layer"
            f" {_chosen(mlp, 'layer')} {100 * mlp['gain'].mean():+.1f}."
        )
        yield _finding(f"{guide} guide, {position} token", both, note)


def _released_measure(claim: pd.Series) -> str:
    row = published.creme().set_index("test").loc[claim["variant"]]
    return f"token probability from {row['before']:.1%} to {row['after']:.1%}"


@rule(
    name="repair",
    label="Editing attention repairs errors",
    statement="Editing attention repairs the errors.",
    statistic="accuracy after CREME, less the better of no edit and an edit with a wrong bridge",
    table="repairs",
    bar=positive(),
    conditions=(ENOUGH_BRIDGES,),
    published=_released_measure,
)
def repair(run: Slice) -> Iterator[Finding]:
    for test in ("correction", "paraphrase", "generalization"):
        rows = run.where(test=test).rows
        rows = rows.assign(sibling=rows.groupby(["chain", "method"]).cumcount())
        prompt = ["chain", "bridge_id", "sibling"]
        scores = rows.pivot(index=prompt, columns="method", values="correct")
        methods = ["creme", "unedited", "wrong_bridge", "answer_injection"]
        scores = scores.reindex(columns=methods).astype(float).dropna()
        means = scores.mean()
        baseline = "unedited" if means["unedited"] >= means["wrong_bridge"] else "wrong_bridge"
        note = (
            "CREME gets {creme:.0%} right, from {unedited:.0%}. A wrong bridge gets"
            " {wrong_bridge:.0%}, and injecting the answer {answer_injection:.0%}."
        ).format(**means)
        effects = scores.assign(effect=scores["creme"] - scores[baseline]).reset_index()
        yield _finding(test, effects, note)


def _finding(variant: str, rows: pd.DataFrame, note: str, refuted: bool = False) -> Finding:
    """`rows` has each item's `effect`."""
    effect, bridges = mean_by_bridge(rows, "effect"), rows["bridge_id"].nunique()
    if math.isnan(effect.low):
        note = f"Too few items: they have {bridges} bridges, and a test needs {MIN_BRIDGES}."
        return Finding(effect, note, variant, "not tested")
    note += f" From {bridges} bridges."
    return Finding(effect, note, variant, "not reproduced" if refuted else None)


def _middle(rows: pd.DataFrame) -> pd.DataFrame:
    """The middle half of the layers."""
    depth = rows["layer"].max() + 1
    return rows[(rows["layer"] >= depth / 4) & (rows["layer"] < depth * 3 / 4)]


def _chosen(rows: pd.DataFrame, setting: str) -> str:
    """What the folds chose, which may differ between them."""
    return "/".join(f"{value:g}" for value in sorted(set(rows[setting])))


RULES = rules_in(sys.modules[__name__])
