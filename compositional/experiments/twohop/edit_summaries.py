"""From a row for each test prompt to the figures of an edit. It needs no torch."""

import pandas as pd

from compositional.experiments.twohop.names import TESTS
from compositional.experiments.twohop.statistics import summarise

_ORDER = (*TESTS, "format", "harm", "transfer")


def before_and_after(tests: pd.DataFrame) -> pd.DataFrame:
    """For each test, the accuracy after an edit with its interval, and what changed."""
    rows = tests.sort_values("kind").sort_values(
        "test", key=lambda test: test.map(_ORDER.index), kind="stable"
    )
    was, now, keys = rows["correct_before"], rows["correct_after"], ["test", "kind"]
    groups = rows.assign(mended=~was & now, broken=was & ~now).groupby(keys)
    changes = groups.agg(
        before=("correct_before", "mean"), mended=("mended", "sum"), broken=("broken", "sum")
    )
    return summarise(rows, keys, "correct_after").join(changes, on=keys)
