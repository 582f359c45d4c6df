"""The claims of Kumon and Yanaka, and of our controls. Each file's rules are gathered here."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from compositional.core import arguments
from compositional.errors import InputError
from compositional.papers.kumon2025.claims import (
    controls,
    generalization,
    scrubbing,
    stages,
    weights,
    words,
)
from compositional.papers.kumon2025.claims.judging import Counts
from compositional.papers.recordings import Evidence
from compositional.papers.rules import judge, rules_in

RULES = rules_in(generalization, scrubbing, stages, words, weights, controls)


def judged(table: str, found: Any, control: str = "shuffled", **where: Any) -> pd.DataFrame:
    """A row for each case of each claim that reads the `table` of that name.

    `found` is `Evidence`, or what `generalize` or `scrub` gave. `control` is what an erasure is
    judged against, where "none" is the paper's way. `where` keeps the rows that have those values.
    """
    if not hasattr(found, "table"):
        raise arguments.refusal("found", "a result of gather, generalize or scrub", type(found))
    present = ["none", *found.table.get("control", ()), "shuffled"]
    control = arguments.choice("control", control, dict.fromkeys(present))
    parts = [each.where(**where) for each in slices(found, control)]
    if not (parts := [each for each in parts if len(each.rows)]):
        raise InputError(f"No row has {', '.join(f'{k} = {v!r}' for k, v in where.items())}.")
    return judge(RULES, table, parts)


def slices(found: Any, control: str = "shuffled") -> Iterator[Counts]:
    models = _models(found) if isinstance(found, Evidence) else found.models
    for (task, pattern), rows in found.table.groupby(["task", "pattern"]):
        yield Counts(task, pattern, models[task], rows, control)


def _models(found: Evidence) -> dict[str, str]:
    """For each task, the model's size, training and seeds."""
    seeds = found.about["seeds"]
    named = f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
    return {task: f"{model}, {named}" for task, model in found.about["models"].items()}
