"""Intervals and choices that respect bridges: chains that share one are not independent."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import bootstrap

from compositional.core.intervals import Interval, proportion

FOLDS = 5
MIN_BRIDGES = 8  # With fewer, a bootstrap's interval means little, and none is given.


def mean_by_bridge(rows: pd.DataFrame, column: str) -> Interval:
    """The mean over rows, with a 95% interval from resampling whole bridges."""
    rows = rows.dropna(subset=column)
    bridges = rows[column].astype(float).groupby(rows["bridge_id"]).agg(["sum", "size"])
    mean = float(rows[column].astype(float).mean())
    if len(bridges) < MIN_BRIDGES:
        return Interval(mean, np.nan, np.nan, len(rows))
    low, high = bootstrap(
        (bridges["sum"].to_numpy(), bridges["size"].to_numpy()),
        lambda sums, sizes, axis: sums.sum(axis) / sizes.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=2000,
        random_state=np.random.default_rng(0),
    ).confidence_interval
    if low == high and rows[column].dtype == bool:  # All agree, so resampling shows no doubt.
        _, low, high, _ = proportion(np.arange(len(bridges)) < round(mean * len(bridges)))
    return Interval(mean, float(low), float(high), len(rows))


def summarise(rows: pd.DataFrame, by: Sequence[str], column: str) -> pd.DataFrame:
    """`mean_by_bridge` for each group."""
    found = [(*key, *mean_by_bridge(part, column)) for key, part in rows.groupby([*by], sort=False)]
    return pd.DataFrame(found, columns=[*by, *Interval._fields])


def cross_validated(rows: pd.DataFrame, settings: list[str], column: str) -> pd.DataFrame:
    """Each chain's rows at the setting that scores highest on the bridges of the other folds."""
    folds = rows["bridge_id"].rank(method="dense") % FOLDS
    keep = pd.Series(False, index=rows.index)
    for fold in folds.unique():
        scores = rows[folds != fold].groupby(settings)[column].mean().dropna().reset_index()
        if len(scores):
            best = scores.loc[scores[column].idxmax(), settings]
            keep |= (folds == fold) & (rows[settings] == best).all(axis=1)
    return rows[keep]


def perplexity_change(rows: pd.DataFrame) -> float:
    """The relative change over passages that have `nats_before`, `nats_after` and `tokens`."""
    return math.expm1((rows["nats_after"] - rows["nats_before"]).sum() / rows["tokens"].sum())
