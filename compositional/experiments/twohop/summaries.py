"""From a row for each item to the figures that the reports show. Every table has `source`."""

import pandas as pd

from compositional.data.chains.cells import BRIDGES
from compositional.experiments.twohop.error_types import KINDS, error_types
from compositional.experiments.twohop.names import TARGETS
from compositional.experiments.twohop.statistics import summarise

TOP_KS = (10, 100, 1000)


def gap(errors: pd.DataFrame, by: str = "source") -> pd.DataFrame:
    """The share of composed prompts answered wrongly, where every hop is known."""
    known = errors[errors["outcome"] != "a hop unknown"]
    return summarise(known.assign(failed=known["outcome"] == "failure"), [by], "failed")


def kinds(errors: pd.DataFrame) -> pd.DataFrame:
    """Each kind's count and share, for several k. A kind with no cases has a row too."""
    return pd.DataFrame(
        [
            (source, k, kind, int(found.sum()), found.mean())
            for source, failures in errors[errors["outcome"] == "failure"].groupby(
                "source", sort=False
            )
            for k in TOP_KS
            for kind in KINDS
            for found in [error_types(failures, k) == kind]
        ],
        columns=["source", "k", "kind", "count", "share"],
    )


def lost_bridges(errors: pd.DataFrame) -> pd.DataFrame:
    """Which bridge the failures of longer chains lost first, `by` asking and by the lens.

    "answer" is where none was lost. One that was never the first has a row too.
    """
    rows = []
    for by, column in {"asking": "lost_first", "lens": "lost_first_in_lens"}.items():
        if column not in errors:
            continue
        judged = errors[errors[column].fillna("") != ""]
        for (source, hops), lost in judged.groupby(["source", "hops"])[column]:
            for name in (*BRIDGES[: int(hops) - 1], "answer"):
                rows.append((source, hops, by, name, (lost == name).sum(), (lost == name).mean()))
    return pd.DataFrame(rows, columns=["source", "hops", "by", "lost", "count", "share"])


def comparable(lens: pd.DataFrame) -> pd.DataFrame:
    """The lens's rows at single positions, less chains whose bridge and answer start alike."""
    return lens[~lens["shared_token"].astype(bool) & (lens["position"] != "any")]


def median_ranks(lens: pd.DataFrame) -> pd.DataFrame:
    """With longer chains, each length is apart, and has a `target` for each of its bridges."""
    later = [name for name in BRIDGES[1:] if name in lens]
    keys = ["source", "outcome", "position", "layer", *(["hops"] if later else [])]
    medians = comparable(lens).groupby(keys, sort=False)[TARGETS + later].median().reset_index()
    ranks = medians.melt(keys, var_name="target", value_name="rank")
    return ranks[ranks["rank"].notna() | ~ranks["target"].isin(later)]


def gains(locating: pd.DataFrame) -> pd.DataFrame:
    keys = ["source", "guide", "site", "position", "layer"]
    return locating.groupby(keys, sort=False)["gain"].agg(gain="mean", n="size").reset_index()
