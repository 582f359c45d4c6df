"""The four kinds of error. The names are Li et al.'s; the rules are this project's."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from compositional.twohop.data.chains import Chain
from compositional.twohop.data.matching import key, naming

KINDS = ("incomplete reasoning", "short-cut", "distortion", "hasty answer")
TOP_K = 100


def evidence(chains: Sequence[Chain], hops: pd.DataFrame, lens: pd.DataFrame) -> pd.DataFrame:
    """The table of hops, with what the rules read, and each failure's `error_type`."""
    outputs = zip(chains, hops["composed_output"], strict=True)
    composed, short_cut = hops["composed_output"].map(key), hops["short_cut_output"].map(key)
    best = lens[lens["position"] == "any"].groupby("chain")["bridge"].min()
    table = hops.assign(
        shared_token=hops["chain"].isin(lens.loc[lens["shared_token"].astype(bool), "chain"]),
        names_bridge=[bool(naming(output, chain.bridge.names)) for chain, output in outputs],
        is_short_cut=(composed == short_cut) & (composed != ""),
        bridge_rank=hops["chain"].map(best).astype(float),
    )
    return table.assign(error_type=error_types(table))


def error_types(table: pd.DataFrame, k: int = TOP_K) -> np.ndarray:
    """The first rule that applies decides. A chain that is no failure gets ""."""
    rules = [table["names_bridge"], table["is_short_cut"], table["bridge_rank"] > k]
    return np.select([table["outcome"] != "failure", *rules], ["", *KINDS[:3]], KINDS[3])
