"""The claims in Li et al.'s abstract, each with its statistic, its control and its rule."""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from compositional.claims import NEGLIGIBLE, Claim, positive
from compositional.twohop.recorded import Compared
from compositional.twohop.statistics import MIN_BRIDGES, cross_validated, mean_by_bridge
from compositional.twohop.summaries import comparable
from compositional.twohop.taxonomy import TOP_K

NEGLIGIBLE_LOG = 0.1  # In a log-probability or a log-rank.


class _Finding(NamedTuple):
    variant: str
    rows: pd.DataFrame  # A row for each item, with its `effect`.
    note: str
    refuted: bool = False  # Whatever the effect.


def lens_claims(lens: Compared) -> pd.DataFrame:
    def findings(rows: pd.DataFrame) -> Iterator[_Finding]:
        rows = _middle(comparable(rows)).query("outcome == 'success'").dropna(subset="rival_bridge")
        rows = rows.assign(effect=np.log((rows["rival_bridge"] / rows["bridge"]).astype(float)))
        for position, name in {"subject": "subject's token", "last": "last token"}.items():
            best = cross_validated(rows[rows["position"] == position], ["layer"], "effect")
            note = (
                f"At layer {_chosen(best, 'layer')}, the median rank is"
                f" {best['bridge'].median():,.0f}, against the distractor's"
                f" {best['rival_bridge'].median():,.0f}."
            )
            medians = rows[rows["position"] == position].groupby("layer")["bridge"].median()
            hidden = len(medians) > 0 and medians.min() > TOP_K
            if hidden:
                note += f" At no middle layer is its median rank within the top {TOP_K}."
            yield _Finding(name, best, note, refuted=hidden)

    text = (
        "surfaces",
        "The bridge surfaces in the middle layers.",
        "on successes, the log of the distractor's rank over the bridge's",
    )
    return _judge(lens, text, findings, "nats")


def intervention_claims(intervention: Compared) -> pd.DataFrame:
    def findings(rows: pd.DataFrame) -> Iterator[_Finding]:
        for arm, sign in {"remove": -1, "swap": 1}.items():
            part = rows[(rows["arm"] == arm) & rows["projected"].astype(bool)]
            part = part.assign(effect=sign * (part["treatment"] - part["control"]))
            best = cross_validated(part, ["layer", "dose"], "effect")
            note = (
                f"At layer {_chosen(best, 'layer')} and dose {_chosen(best, 'dose')}, the change is"
                f" {best['treatment'].mean():+.2f}, against the control's"
                f" {best['control'].mean():+.2f}."
            )
            yield _Finding(arm, best, note)

    text = (
        "causal",
        "The bridge causally shapes the answer.",
        "how much further than its control a push moves the answer's log-probability the expected"
        " way, with that answer's direction projected out",
    )
    return _judge(intervention, text, findings, "nats")


def locating_claims(locating: Compared) -> pd.DataFrame:
    def findings(rows: pd.DataFrame) -> Iterator[_Finding]:
        for guide, position in product(("own", "sibling"), ("description", "last")):
            part = _middle(rows[(rows["guide"] == guide) & (rows["position"] == position)])
            attention, mlp = (
                cross_validated(part[part["site"] == site], ["layer"], "gain")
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
            yield _Finding(f"{guide} guide, {position} token", both, note)

    text = (
        "attention",
        "Attention in the middle layers is the key site.",
        "the answer's gain from the best attention patch in those layers, less any from the best"
        " MLP patch",
    )
    return _judge(locating, text, findings)


def repair_claims(repairs: Compared) -> pd.DataFrame:
    def findings(rows: pd.DataFrame) -> Iterator[_Finding]:
        for test in ("correction", "paraphrase", "generalization"):
            scores = rows[rows["test"] == test].pivot(
                index=["chain", "bridge_id"], columns="method", values="correct"
            )
            methods = ["creme", "unedited", "wrong_bridge", "answer_injection"]
            scores = scores.reindex(columns=methods).astype(float).dropna()
            means = scores.mean()
            baseline = "unedited" if means["unedited"] >= means["wrong_bridge"] else "wrong_bridge"
            note = (
                "CREME gets {creme:.0%} right, from {unedited:.0%}. A wrong bridge gets"
                " {wrong_bridge:.0%}, and injecting the answer {answer_injection:.0%}."
            ).format(**means)
            effects = scores.assign(effect=scores["creme"] - scores[baseline]).reset_index()
            yield _Finding(test, effects, note)

    text = (
        "repair",
        "Editing attention repairs the errors.",
        "accuracy after CREME, less the better of no edit and an edit with a wrong bridge",
    )
    return _judge(repairs, text, findings)


def _judge(
    compared: Compared,
    text: tuple[str, str, str],
    findings: Callable[[pd.DataFrame], Iterator[_Finding]],
    unit: str = "points",
) -> pd.DataFrame:
    claims = []
    for source, model in compared.models.items():
        for variant, rows, note, refuted in findings(compared.of(source)):
            effect, bridges = mean_by_bridge(rows, "effect"), rows["bridge_id"].nunique()
            verdict = positive(effect, NEGLIGIBLE if unit == "points" else NEGLIGIBLE_LOG)
            if refuted:
                verdict = "not reproduced"
            note += f" From {bridges} bridges."
            if math.isnan(effect.low):
                verdict = "not tested"
                note = (
                    f"Too few items: they have {bridges} bridges, and a test needs {MIN_BRIDGES}."
                )
            figures = (effect.estimate, effect.low, effect.high)
            claims.append(
                Claim(*text, source, "", variant, model, *figures, effect.n, verdict, note, unit)
            )
    return pd.DataFrame(claims)


def _middle(rows: pd.DataFrame) -> pd.DataFrame:
    """The middle half of the layers."""
    depth = rows["layer"].max() + 1
    return rows[(rows["layer"] >= depth / 4) & (rows["layer"] < depth * 3 / 4)]


def _chosen(rows: pd.DataFrame, setting: str) -> str:
    """What the folds chose, which may differ between them."""
    return "/".join(f"{value:g}" for value in sorted(set(rows[setting])))
