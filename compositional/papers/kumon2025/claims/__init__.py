"""The claims of Kumon and Yanaka, and of our controls, with a file of rules for each chapter."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from compositional.core import arguments
from compositional.core.formatting import counted
from compositional.errors import InputError
from compositional.papers.kumon2025.claims import appendix, calibration, generalization, syntax
from compositional.papers.kumon2025.claims.judging import Counts
from compositional.papers.kumon2025.origins import pooled
from compositional.papers.recordings import Evidence
from compositional.papers.rules import judge, rules_in

RULES = rules_in(generalization, syntax, appendix)


def judged(table: str, found: Evidence, **where: Any) -> pd.DataFrame:
    """A row for each case of each claim that reads the `table` of that name.

    `found` is what `gather` gave, or a single run. `where` keeps the rows that have those values.
    """
    if not isinstance(found, Evidence):
        raise arguments.refusal("found", "a result of gather", type(found))
    if "runs" not in found.about:
        found = pooled([found])
    rows = calibration.marked(found.table) if table == "mechanism" else found.table
    filtered = [counts.where(**where) for counts in _slices(rows, found)]
    cases = [counts for counts in filtered if len(counts.rows)]
    if not cases:
        wanted = ", ".join(f"{column} = {value!r}" for column, value in where.items())
        raise InputError(f"No row has {wanted}.")
    verdicts = [judge(RULES, table, [own]).assign(data=own.rows["data"].iloc[0]) for own in cases]
    return pd.concat([rows for rows in verdicts if len(rows)] or verdicts, ignore_index=True)


def _slices(table: pd.DataFrame, found: Evidence) -> Iterator[Counts]:
    """The rows of each data set, task and pattern. Two scales are never judged as one."""
    for (data, task, pattern, scale), rows in table.groupby(["data", "task", "pattern", "scale"]):
        runs = [run for run in found.about["runs"] if run["data"] == data and task in run["models"]]
        model = next(run["models"][task] for run in runs if run["settings"]["name"] == scale)
        seeds = [
            f"{counted(own.nunique(), 'seed')} ({origin})"
            for origin, own in rows.groupby("origin", sort=False)["seed"]
        ]
        described = f"{model}; {' and '.join(seeds)}"
        yield Counts(task=task, pattern=pattern, model=described, rows=rows)
