"""Figures over seeds and conditions, for the sentences of Part II's notebooks."""

from typing import Any

import pandas as pd

from compositional.papers.names import SCOPES
from compositional.papers.recordings import Evidence

_CONDITIONS = ("data", "task", "pattern", "model", "concept")
_SCOPE = {"none": "none"} | {concept: scope for concept, (_, scope) in SCOPES.items()}


def span(shares: pd.Series, unit: str = "%") -> str:
    """The least and the most of some shares, as "37–48%"."""
    if shares.dropna().empty:
        return "no figure"
    low = round(100 * shares.min())
    high = round(100 * shares.max())
    if low == high:
        text = f"{low}{unit}"
    elif low < 0:  # A dash would look like another minus.
        text = f"{low} to {high}{unit}"
    else:
        text = f"{low}–{high}{unit}"
    return text.replace("-", "−")


def means(rows: pd.DataFrame, column: str = "accuracy") -> pd.Series:
    """The mean over seeds, for each data set, task, pattern, model and concept."""
    conditions = [name for name in _CONDITIONS if name in rows]
    return rows.groupby(conditions)[column].mean()


def spans(rows: pd.DataFrame, *, by: str | list[str], column: str = "accuracy") -> dict[Any, str]:
    """For each value of `by`, the `span` of its rows' `means`.

    Beside the table's columns, `by` may name "scope": how much of a concept is erased, in either
    kind of syntax. That is "none", "all", "iobj-mod", "subj-mod", "dobj-mod" or "mod".
    """
    if "concept" in rows:
        rows = rows.assign(scope=rows["concept"].map(_SCOPE))
    return {key: span(means(group, column)) for key, group in rows.groupby(by)}


def with_share_kept(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that had right answers `before` a change, with the `share` of those `kept`."""
    rows = table[table["before"] > 0]
    return rows.assign(share=rows["kept"] / rows["before"])


def weights_kept(weights: pd.DataFrame, *, by: list[str]) -> pd.Series:
    """From a `weights` table, the share of its weights that each group keeps."""
    sums = weights.groupby(by)[["kept", "total"]].sum()
    return sums["kept"] / sums["total"]


def matched_controls(calibration: pd.DataFrame) -> pd.DataFrame:
    """A row for each matched control in a `calibration` table, compared with its eraser.

    It has `same_rank`, `variance_ratio`, and `labels_true`: the share of its labels that are true.
    """
    keys = [*_CONDITIONS, "seed", "erasure"]
    rows = calibration[calibration["split"] == "gen"].set_index(keys)
    controls = rows[rows["control"] == "matched"]
    erasers = rows[rows["control"] == "none"].loc[controls.index]
    return pd.DataFrame(
        {
            "same_rank": controls["rank"] == erasers["rank"],
            "variance_ratio": controls["variance_removed"] / erasers["variance_removed"],
            "labels_true": controls["labels_true"],
        }
    )


def origin(found: Evidence, data: str | None = None) -> str:
    """A table's label: whether its runs, or those on one data set, are recorded or computed."""
    runs = found.about.get("runs", [found.about])
    labels = {
        "recorded" if "commit" in run else "computed in this build"
        for run in runs
        if data in (None, run["data"])
    }
    if len(labels) > 1:
        return "partly recorded, and partly computed in this build"
    return labels.pop()
