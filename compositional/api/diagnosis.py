"""What `diagnose` found, as tables, sentences and a report."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.core import arguments
from compositional.core.files import Record, csv_bytes, json_bytes, write_together
from compositional.twohop.experiments import summaries
from compositional.twohop.experiments.statistics import MIN_BRIDGES


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What `diagnose` found. Printing it gives the command's summary.

    - `items`: a DataFrame with the rows of [`items.csv`](formats.md#diagnoses-and-repairs).
    - `lens`: the ranks, with a row for each chain, position and layer.
    - `patches`: the `gain`, with a row for each patched failure, guide, site, position and layer.
    - `about`: the content of `diagnose.json`.
    """

    items: pd.DataFrame
    lens: pd.DataFrame
    patches: pd.DataFrame
    about: Record
    _pictures: pd.DataFrame

    def save(self, folder: str | Path) -> None:
        """Write items.csv, report.html and diagnose.json."""
        from compositional.display import report

        folder = arguments.folder("folder", folder)
        items, ranks, patches = (
            rows.assign(source=Path(self.about["model"]).name)
            for rows in (self.items, self.lens, self.patches)
        )
        failures = items[items["outcome"] == "failure"]
        page = report.diagnosis(
            self.about,
            self._findings(),
            gaps=summaries.gap(items, "relations"),
            kinds=summaries.kinds(items),
            ranks=summaries.median_ranks(ranks),
            gains=summaries.gains(patches),
            failures=failures,
            pictures=self._pictures,
        )
        files = {"items.csv": csv_bytes(self.items), "report.html": page.encode()}
        write_together(folder, files | {"diagnose.json": json_bytes(self.about)})

    def _findings(self) -> list[str]:
        items = self.items
        known = items[items["outcome"] != "a hop unknown"]
        found = [
            f"Of {len(items)} chains, the model knows {items['first_hop_correct'].sum()} first"
            f" hops, {items['second_hop_correct'].sum()} second hops, and both for {len(known)}."
        ]
        if known.empty:
            return [*found, "The gap cannot be measured without a chain whose hops are both known."]
        [gap] = summaries.gap(known.assign(source="")).itertuples()
        kinds = known.loc[known["outcome"] == "failure", "error_type"].value_counts()
        found.append(f"It fails to compose {kinds.sum()} of those: a gap of {_in_words(gap)}.")
        if len(kinds):
            found.append(f"Kinds of error: {', '.join(f'{k} {n}' for k, n in kinds.items())}.")
        return found

    def __repr__(self) -> str:
        return "\n".join([f"{self.about['description']}.", *self._findings()])


def _in_words(share: Any) -> str:
    """A row with `estimate`, `low` and `high`."""
    if math.isnan(share.low):
        return f"{share.estimate:.0%} (an interval needs {MIN_BRIDGES} bridges)"
    return f"{share.estimate:.0%} (95% interval {share.low:.0%} to {share.high:.0%})"
