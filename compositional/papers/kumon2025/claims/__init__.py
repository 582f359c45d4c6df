"""The claims of Kumon and Yanaka, and of our controls, with a file of rules for each chapter."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from compositional.core import arguments
from compositional.errors import InputError
from compositional.papers.kumon2025.claims import appendix, eraser_checks, generalization, syntax
from compositional.papers.kumon2025.claims.judging import Counts
from compositional.papers.recordings import Evidence
from compositional.papers.rules import judge, rules_in

RULES = rules_in(generalization, syntax, appendix)


def judged(table: str, found: Any, **where: Any) -> pd.DataFrame:
    """A row for each case of each claim that reads the `table` of that name.

    `found` is `Evidence`, or what `generalize` gave. `where` keeps the rows that have those values.
    """
    if not hasattr(found, "table"):
        raise arguments.refusal("found", "a result of gather or generalize", type(found))
    filtered = [counts.where(**where) for counts in slices(found)]
    cases = [counts for counts in filtered if len(counts.rows)]
    if not cases:
        wanted = ", ".join(f"{column} = {value!r}" for column, value in where.items())
        raise InputError(f"No row has {wanted}.")
    if "data" not in found.table:
        return judge(RULES, table, cases)
    verdicts = [judge(RULES, table, [counts]).assign(data=counts.data) for counts in cases]
    return pd.concat([rows for rows in verdicts if len(rows)], ignore_index=True)


def checked_erasers(found: Evidence) -> pd.DataFrame:
    """From a `calibration` table, whether each eraser passes its two controls on each model."""
    return eraser_checks.table(slices(found))


def slices(found: Any) -> Iterator[Counts]:
    """The rows of each data set, task and pattern."""
    keys = [key for key in ("data", "task", "pattern") if key in found.table]
    for _, rows in found.table.groupby(keys):
        task = rows["task"].iloc[0]
        pattern = rows["pattern"].iloc[0]
        yield Counts(task=task, pattern=pattern, model=_describe(found, task, rows), rows=rows)


def _describe(found: Any, task: str, rows: pd.DataFrame) -> str:
    """The size, training and seeds of the model behind these rows."""
    if not isinstance(found, Evidence):
        return found.models[task]
    runs = found.about.get("runs", [found.about])
    if "data" in rows:
        runs = [run for run in runs if run["data"] == rows["data"].iloc[0]]
    model = next(run["models"][task] for run in runs if task in run["models"])
    seeds = sorted(set(rows["seed"]))
    noun = "seeds" if len(seeds) > 1 else "seed"
    return f"{model}, {noun} {', '.join(map(str, seeds))}"
