"""Tables of exact match: a row for each sentence, and a tally for each condition."""

import pandas as pd

from compositional.core.files import Tensors
from compositional.core.intervals import proportion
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


def tally_kept(run: Run, *, before: Tensors, after: Tensors, **condition: object) -> pd.DataFrame:
    """The tally `after` a change, with how many were right `before`, and how many it `kept`."""
    table = tally(item_rows(run, after, **condition))
    return table.assign(
        before=[int(before[split].sum()) for split in table["split"]],
        kept=[int((before[split] & after[split]).sum()) for split in table["split"]],
    )
