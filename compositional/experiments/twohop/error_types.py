"""The four kinds of error. The names are Li et al.'s; the rules are this project's."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from compositional.data.chains.cells import BRIDGES
from compositional.data.chains.chain import Chain
from compositional.data.chains.matching import answer_in, key, leads_with
from compositional.experiments.twohop import lens_controls as calibration

KINDS = ("incomplete reasoning", "short-cut", "distortion", "hasty answer")
UNTOLD = "not tested"
TOP_K = 100


def evidence(
    chains: Sequence[Chain], hops: pd.DataFrame, lens: pd.DataFrame, readings: pd.DataFrame
) -> pd.DataFrame:
    """The table of hops, with what the rules read, and each failure's kind of error.

    `error_type` rests on the logit lens, and `calibrated_error_type` on a reader that can see.
    """
    bridges = [name for name in BRIDGES if name in hops]
    names = [[name for bridge in chain.bridges for name in bridge.names] for chain in chains]
    composed, short_cut = (
        hops[f"{name}_output"].map(answer_in).map(key) for name in ("composed", "short_cut")
    )
    best = lens[lens["position"] == "any"].reindex(columns=["chain", *bridges])
    best = best.groupby("chain").min()
    table = hops.assign(
        shared_token=hops["chain"].isin(lens.loc[lens["shared_token"].astype(bool), "chain"]),
        names_bridge=list(map(leads_with, hops["composed_output"], names)),
        is_short_cut=(composed == short_cut) & (composed != ""),
        **{f"{name}_rank": hops["chain"].map(best[name]).astype(float) for name in bridges},
    )
    table["error_type"] = error_types(table)
    if len(bridges) > 1:
        table = table.assign(**_lost_first(table, bridges))
    table = table.join(calibration.seen(readings), on="chain").fillna({"reader": ""})
    return table.assign(calibrated_error_type=calibrated_error_types(table))


def error_types(table: pd.DataFrame, k: int = TOP_K) -> np.ndarray:
    """The first rule that applies decides. A chain that is no failure gets ""."""
    unseen = (table.filter([f"{name}_rank" for name in BRIDGES]) > k).any(axis=1)
    rules = [table["names_bridge"], table["is_short_cut"], unseen]
    return np.select([table["outcome"] != "failure", *rules], ["", *KINDS[:3]], KINDS[3])


def calibrated_error_types(table: pd.DataFrame) -> np.ndarray:
    """The same, with `bridge_seen` for the top k. With no reader, the last two cannot be told."""
    seen = table["bridge_seen"].astype("boolean")
    rules = [table["names_bridge"], table["is_short_cut"], seen.isna(), ~seen.fillna(True)]
    rules = [rule.astype(bool) for rule in (table["outcome"] != "failure", *rules)]
    return np.select(rules, ["", *KINDS[:2], UNTOLD, KINDS[2]], KINDS[3])


def _lost_first(table: pd.DataFrame, bridges: list[str]) -> dict[str, np.ndarray]:
    """For each failure of a longer chain, the first bridge that is lost, or else "answer".

    By asking, a bridge is lost if the model cannot name it from the subject. The first never is,
    since a failure knows each hop. In the lens, it is lost if it never reaches the top k.
    """
    passed_over = (table["outcome"] != "failure") | (table["hops"] == 2)
    rules, lost = [passed_over], [""]
    for hops, name in enumerate(bridges[1:], 3):
        marks, has_it = table[f"{name}_correct"].astype("boolean"), table["hops"] >= hops
        rules += [has_it & marks.isna(), ~marks.fillna(True).astype(bool)]
        lost += ["", name]
    unseen = [table[f"{name}_rank"] > TOP_K for name in bridges]
    return {
        "lost_first": np.select(rules, lost, "answer"),
        "lost_first_in_lens": np.select([passed_over, *unseen], ["", *bridges], "answer"),
    }
