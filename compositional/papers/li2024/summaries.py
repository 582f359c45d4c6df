"""From a row for each item to the figures that chapters 1 to 5 show."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from compositional.core.intervals import Interval
from compositional.papers.li2024 import published
from compositional.twohop.experiments import summaries
from compositional.twohop.experiments.statistics import (
    cross_validated,
    perplexity_change,
    summarise,
)

if TYPE_CHECKING:
    from compositional.papers.li2024.evidence import Compared


def gaps(errors: "Compared") -> pd.DataFrame:
    """The gap of each run and of the authors' release, with the `origin` of each."""
    rows = summaries.gap(errors.rows)
    rows["origin"] = [errors.runs[source].how for source in rows["source"]]
    share, count = published.FAILURES / published.BOTH_HOPS_KNOWN, published.BOTH_HOPS_KNOWN
    theirs = {"source": published.SOURCE, "estimate": share, "n": count}
    return pd.concat([rows, pd.DataFrame([theirs | {"origin": "the authors' release"}])])


def gap_by(hops: pd.DataFrame, column: str) -> pd.DataFrame:
    """The gap for each value of a column, such as "relations", widest first."""
    return summaries.gap(hops, column).sort_values("estimate", ascending=False, kind="stable")


def reached(errors: pd.DataFrame) -> pd.DataFrame:
    """How often the bridge reaches the lens's top k, on successes and on failures."""
    rows = errors[~errors["shared_token"]].dropna(subset="bridge_rank")
    rows = pd.concat(rows.assign(k=k, reached=rows["bridge_rank"] <= k) for k in summaries.TOP_KS)
    return summarise(rows, ["source", "outcome", "k"], "reached")


def arms(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The mean and interval of an intervention's treatment, and of its control."""
    keys = ["source", *by, "layer"]
    both = rows.melt([*keys, "bridge_id"], ["treatment", "control"], var_name="condition")
    return summarise(both, [*keys, "condition"], "value")


def best_patches(locating: pd.DataFrame) -> pd.DataFrame:
    """Each kind of patch at its cross-validated layer, and the layers that the folds chose."""
    keys = ["source", "guide", "position", "site"]
    parts = [
        cross_validated(part, ["layer"], "gain") for _, part in locating.groupby(keys, sort=False)
    ]
    chosen = pd.concat(parts) if parts else locating
    layers = chosen.groupby(keys)["layer"].agg(lambda some: ", ".join(map(str, sorted(set(some)))))
    return summarise(chosen, keys, "gain").join(layers, on=keys)


def without_first_hops(repairs: pd.DataFrame) -> pd.DataFrame:
    """Less the edited chain's own first hop, so that specificity is on other chains alone."""
    return repairs[repairs["kind"] != "same subject"] if "kind" in repairs else repairs


def as_released(repairs: pd.DataFrame) -> pd.DataFrame:
    """CREME by the release's measure, with its relative change, beside the release's figures."""
    repairs = without_first_hops(repairs)
    repairs = repairs[(repairs["test"] != "specificity") | repairs["leakage"].notna()]
    before, after = (repairs[repairs["method"] == name] for name in ("unedited", "creme"))
    rows = before.assign(
        before=before["release_measure"], after=after["release_measure"].to_numpy()
    )
    groups = rows.assign(change=rows["after"] / rows["before"] - 1).groupby(
        ["source", "test"], sort=False
    )
    ours = groups.agg(
        before=("before", "mean"),
        after=("after", "mean"),
        **{f"{name} change": ("change", name) for name in ("mean", "median")},
    )
    return pd.concat([ours.reset_index(), published.creme()], ignore_index=True)


def editors(rows: pd.DataFrame) -> pd.DataFrame:
    """Each method's figures, with intervals over bridges.

    Generalization is the gain over no edit. What is kept is a share of what was right before.
    """
    keys, kept = ["source", "method", "edits", "measure"], rows["test"] == "specificity"
    measure = rows["test"].mask(kept, "others kept")
    was, now = (rows[name].astype(float) == 1 for name in ("correct_before", "correct_after"))
    rows = rows.assign(
        measure=measure.mask(rows["kind"] == "same subject", "first hop kept"),
        right=now,
        gain=now.astype(float) - was,
    )
    shares = rows[measure.isin(["correction", "paraphrase"]) | (kept & was)]
    found = [
        *summarise(shares, keys, "right").itertuples(index=False),
        *summarise(rows[measure == "generalization"], keys, "gain").itertuples(index=False),
        *(
            (*key, "perplexity", perplexity_change(part), np.nan, np.nan, int(part["tokens"].sum()))
            for key, part in rows[measure == "prose"].groupby(keys[:3], sort=False)
        ),
    ]
    return pd.DataFrame(found, columns=[*keys, *Interval._fields])
