"""Tables of exact match: a row for each sentence, and a tally for each condition."""

import pandas as pd

from compositional.core.files import Tensors
from compositional.core.intervals import proportion
from compositional.data.grammar.constructions import construction
from compositional.data.pairs.datasets import Dataset
from compositional.experiments.seq2seq.runs import Run


def run_columns(run: Run) -> dict[str, str | int]:
    """The columns that say which run a row is of."""
    return {"task": run.task, "pattern": run.pattern, "seed": run.seed}


def weights_kept(run: Run, model: str) -> float:
    """The share of maskable weights that the "base" model or the "subnetwork" has."""
    return run.mask.kept if model == "subnetwork" else 1.0


def item_rows(run: Run, correct: Tensors, **condition: object) -> pd.DataFrame:
    """A row for each sentence. By split, `correct` has its exact matches: [sentence]."""
    tables = []
    for split in sorted(correct, reverse=True):  # So "test" comes before "gen".
        matches = correct[split].numpy()
        items = {"split": split, "item": range(len(matches)), "correct": matches}
        tables.append(pd.DataFrame({**run_columns(run), **condition, **items}))
    return pd.concat(tables)


def tally(items: pd.DataFrame) -> pd.DataFrame:
    """A row for each condition, with its accuracy and a 95% Wilson interval."""
    conditions = [name for name in items if name not in ("item", "correct")]
    groups = items.groupby(conditions, sort=False)["correct"]
    intervals = [proportion(correct) for _, correct in groups]
    table = groups.agg(correct="sum", total="size").reset_index()
    table["accuracy"] = [interval.estimate for interval in intervals]
    table["low"] = [interval.low for interval in intervals]
    table["high"] = [interval.high for interval in intervals]
    if "erasure" in table:  # It comes last, so that a program that counts columns is not misled.
        table["erasure"] = table.pop("erasure")
    return table


def constructions_of(data: Dataset) -> list[str]:
    """That of each scored sentence of the generalization set. A file's own `case` comes first."""
    if data.cases:
        return [data.cases[source] for source, _ in data.gen]
    return [construction(source, data.pattern) for source, _ in data.gen]


def with_constructions(items: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """The rows of the generalization set, each with its sentence's `construction`."""
    rows = items[items["split"] == "gen"].copy()
    names = constructions_of(data)
    after_split = list(rows).index("split") + 1
    rows.insert(after_split, "construction", [names[item] for item in rows["item"]])
    return rows.sort_values("construction", kind="stable")
