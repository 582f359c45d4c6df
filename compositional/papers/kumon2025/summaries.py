"""Figures over seeds and conditions, for the sentences of Part II's notebooks."""

from typing import Any, NamedTuple

import pandas as pd

from compositional.core.formatting import percent
from compositional.core.intervals import Interval
from compositional.papers.kumon2025.claims.calibration import FEWEST_RIGHT
from compositional.papers.kumon2025.claims.judging import NO_EFFECT, share_of
from compositional.papers.kumon2025.origins import OURS
from compositional.papers.names import SCOPES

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


def with_shares(table: pd.DataFrame, count: str) -> pd.DataFrame:
    """The rows that have enough right answers to start from, with a count as a share of them."""
    rows = table[table["n"] >= FEWEST_RIGHT].dropna(subset=count)
    shares = pd.DataFrame(share_of(rows, count).seeds, index=rows.index, columns=Interval._fields)
    return rows.assign(
        accuracy=shares["estimate"], low=shares["low"], high=shares["high"], total=shares["n"]
    )


class Reported(NamedTuple):
    """One figure for a sentence."""

    lead: str  # Of the run that the chapter leads with, such as "43%".
    interval: str  # The same with its 95% interval.
    recorded: str  # The `span` of the other seeds on our language, which are recorded.
    score: Interval  # The leading run's, for a sentence that is chosen by the result.


def reported(table: pd.DataFrame, **values: Any) -> Reported:
    """The `accuracy` of the rows that have these values, of which each run must have one."""
    lead_seed = table.loc[table["data"] == OURS, "seed"].min()
    for column, value in values.items():
        table = table[table[column] == value]
    if table.duplicated(["data", "seed"]).any():
        raise ValueError(f"A run has several rows with {values}.")
    ours = table[table["data"] == OURS]
    lead = ours[ours["seed"] == lead_seed]
    score = NO_EFFECT
    for row in lead.itertuples():
        score = Interval(row.accuracy, row.low, row.high, int(row.total))
    return Reported(
        lead=span(lead["accuracy"]),
        interval=percent(score) if score.n else "no figure",
        recorded=span(ours.loc[ours["seed"] != lead_seed, "accuracy"]),
        score=score,
    )
