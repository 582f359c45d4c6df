"""A row for each sentence and condition, and its tally."""

import pandas as pd

from compositional.core.files import Tensors
from compositional.core.intervals import proportion
from compositional.experiments.seq2seq.runs import Run


def tally(items: pd.DataFrame) -> pd.DataFrame:
    """A row for each condition, with its accuracy and a 95% Wilson interval."""
    conditions = [name for name in items if name not in ("item", "correct")]
    groups = items.groupby(conditions, sort=False)["correct"]
    table = groups.agg(correct="sum", total="size").reset_index()
    table[["accuracy", "low", "high"]] = [proportion(correct)[:3] for _, correct in groups]
    if "erasure" in table:  # It comes last, so that a reader who counts columns is not misled.
        table["erasure"] = table.pop("erasure")
    return table


def item_rows(run: Run, correct: Tensors, **condition: object) -> pd.DataFrame:
    """A row for each sentence, from a tensor of exact matches for each split."""
    columns = {"task": run.task, "pattern": run.pattern, "seed": run.seed, **condition}
    return pd.concat(
        pd.DataFrame(
            {**columns, "split": split, "item": range(len(right)), "correct": right.numpy()}
        )
        for split, right in sorted(correct.items(), reverse=True)
    )


def retained(run: Run, correct: Tensors, earlier: Tensors, **condition: object) -> pd.DataFrame:
    """The tally of `correct`, with how many were right `before`, and how many are `kept`."""
    table = tally(item_rows(run, correct, **condition))
    return table.assign(
        before=[int(earlier[split].sum()) for split in table["split"]],
        kept=[int((earlier[split] & correct[split]).sum()) for split in table["split"]],
    )
