"""Where the rows of Part II's tables are from: which data set, and this build or a record."""

from collections.abc import Sequence

import pandas as pd

from compositional.papers.recordings import Evidence

OURS, THEIRS = "our language", "the authors' data"  # The values of the column `data`.
LIVE, RECORDED = "this build", "recorded"  # And those of `origin`.


def pooled(runs: Sequence[Evidence]) -> Evidence:
    """The runs of one table, with the columns `data`, `origin` and `scale` to tell them apart."""
    tables = [
        run.table.assign(
            data=run.about["data"],
            origin=RECORDED if "commit" in run.about else LIVE,
            scale=run.about["settings"]["name"],
        )
        for run in runs
    ]
    about = {"runs": [run.about for run in runs]}
    return Evidence({"pooled": pd.concat(tables, ignore_index=True)}, about)
