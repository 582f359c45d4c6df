"""The claims of Kumon and Yanaka, and of our controls. Each file's rules are gathered here."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from compositional.core import arguments
from compositional.errors import InputError
from compositional.papers.kumon2025.claims import (
    controls,
    generalization,
    stages,
    syntax,
    transfer,
    weights,
    words,
)
from compositional.papers.kumon2025.claims.calibration import calibrations
from compositional.papers.kumon2025.claims.judging import Counts
from compositional.papers.recordings import Evidence
from compositional.papers.rules import judge, rules_in

RULES = rules_in(generalization, syntax, transfer, stages, words, weights, controls)


def judged(table: str, found: Any, **where: Any) -> pd.DataFrame:
    """A row for each case of each claim that reads the `table` of that name.

    `found` is `Evidence`, or what `generalize` gave. `where` keeps the rows that have those values.
    """
    if not hasattr(found, "table"):
        raise arguments.refusal("found", "a result of gather or generalize", type(found))
    parts = [each.where(**where) for each in slices(found)]
    if not (parts := [each for each in parts if len(each.rows)]):
        raise InputError(f"No row has {', '.join(f'{k} = {v!r}' for k, v in where.items())}.")
    if "data" not in found.table:
        return judge(RULES, table, parts)
    verdicts = [judge(RULES, table, [p]).assign(data=p.rows["data"].iloc[0]) for p in parts]
    return pd.concat([each for each in verdicts if len(each)], ignore_index=True)


def slices(found: Any) -> Iterator[Counts]:
    keys = ["data"] * ("data" in found.table) + ["task", "pattern"]
    for (*_, task, pattern), rows in found.table.groupby(keys):
        yield Counts(task, pattern, _model(found, task, rows), rows)


def calibrated(found: Evidence) -> pd.DataFrame:
    """From a `calibration` table, whether each eraser works on each model."""
    return calibrations(slices(found))


def _model(found: Any, task: str, rows: pd.DataFrame) -> str:
    """Its size, training and seeds."""
    if not isinstance(found, Evidence):
        return found.models[task]
    runs = found.about.get("runs", [found.about])
    own = [run for run in runs if "data" not in rows or run["data"] == rows["data"].iloc[0]]
    model = next(run["models"][task] for run in own if task in run["models"])
    seeds = sorted(set(rows["seed"]))
    return f"{model}, seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
