"""What `diagnose` found, as tables, sentences, figures and a report."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.api.figures import Figure, Formats, formats, write_result
from compositional.api.sample import sample_findings
from compositional.core import arguments
from compositional.core.files import Record, csv_bytes, json_bytes
from compositional.core.formatting import counted, percent
from compositional.data.chains.cells import ENTITIES, HOPS
from compositional.experiments.twohop import lens_controls as calibration
from compositional.experiments.twohop import summaries
from compositional.experiments.twohop.error_types import TOP_K
from compositional.experiments.twohop.names import LENSES
from compositional.experiments.twohop.statistics import MIN_BRIDGES

SAVED_PICTURES = 10  # Of failures, in figures/. `picture` gives any other.


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What `diagnose` found. Printing it gives the command's summary.

    - `items`: a DataFrame with the rows of [`items.csv`](formats.md#diagnoses-and-repairs).
    - `lens`: the ranks, with a row for each chain, position and layer.
    - `patches`: the `gain`, with a row for each patched failure, guide, site, position and layer.
    - `about`: the content of `diagnose.json`.
    - `readings`: what each [reader](twohop.md#readers) saw, by chain, prompt and layer.
    """

    items: pd.DataFrame
    lens: pd.DataFrame
    patches: pd.DataFrame
    about: Record
    _pictures: pd.DataFrame = field(default_factory=pd.DataFrame)
    readings: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def figures(self) -> dict[str, Figure]:
        """Its [figures](commands.md#figures), by name. One with nothing to draw is absent."""
        from compositional.display.charts import errors, gaps, lens, patching
        from compositional.display.charts import lens_accuracy as readers

        items = self._named(self.items)
        drawings: dict[str, tuple[Any, pd.DataFrame]] = {
            "gap": (gaps.by_hops, self._gap_by_hops()),
            "kinds": (errors.kinds, summaries.kinds(items)),
            "lost": (lens.lost, summaries.lost_bridges(items)),
            "readers": (readers.checked, self._named(calibration.accuracy(self.readings))),
            "lens": (lens.median_ranks, self._median_ranks()),
            "patches": (patching.counted_gains, summaries.gains(self._named(self.patches))),
        }
        return {
            name: Figure(draw(rows), rows) for name, (draw, rows) in drawings.items() if len(rows)
        }

    def picture(self, chain: int) -> Figure:
        """The lens's picture of one failure, by its number in the column `chain`."""
        from compositional.display.charts import lens

        tokens = self._pictures[self._pictures["chain"] == arguments.whole_number("chain", chain)]
        if tokens.empty:
            raise arguments.refusal("chain", "the number of a failure that has a picture", chain)
        targets = list(tokens.filter(ENTITIES).dropna(axis=1))
        rows = [
            (row["position"], row["token"], row["counted"], layer, row["top"][layer], target, rank)
            for row in tokens.to_dict("records")
            for target in targets
            for layer, rank in enumerate(row[target])
        ]
        columns = ["position", "token", "counted", "layer", "top", "target", "rank"]
        table = pd.DataFrame(rows, columns=columns)
        return Figure(lens.failure(table, TOP_K), table)

    def save(self, folder: str | Path, figures: Formats = None) -> None:
        """Write items.csv, report.html and diagnose.json.

        With `figures`, such as "pdf" or ["svg", "png"], also write each figure to figures/.
        """
        from compositional.display.report import diagnosis as report

        folder, kinds, drawn = arguments.folder("folder", folder), formats(figures), self.figures
        page = report.page(
            self.about,
            self._findings(),
            items=self.items,
            by_relations=summaries.gap(self.items, "relations"),
            by_hops=self._gap_by_hops(),
            charts={name: figure.chart for name, figure in drawn.items()},
            pictures=self._pictures,
            top_k=TOP_K,
        )
        pictured = self.items.loc[self.items["chain"].isin(self._pictures["chain"]), "chain"]
        drawn |= {f"chain_{n}": self.picture(n) for n in pictured[:SAVED_PICTURES] if kinds}
        files = {"items.csv": csv_bytes(self.items), "report.html": page.encode()}
        files["diagnose.json"] = json_bytes(self.about)
        write_result(folder, files, drawn, kinds)

    def _named(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(source=Path(self.about["model"]).name)

    def _gap_by_hops(self) -> pd.DataFrame:
        return summaries.gap(self.items, "hops").sort_values("hops", ignore_index=True)

    def _median_ranks(self) -> pd.DataFrame:
        """With each panel's `n`. A target that no chain has, such as a rival, is left out."""
        lens = self._named(self.lens)
        ranks = summaries.median_ranks(lens).dropna(subset="rank")
        panel = [name for name in ("hops", "outcome", "position") if name in ranks]
        counts = summaries.comparable(lens).groupby(panel)["chain"].nunique().rename("n")
        order = {"subject": 0, "description": 1, "last": 2}
        return ranks.join(counts, on=panel).sort_values(
            panel, key=lambda c: c.map(order) if c.name == "position" else c, ignore_index=True
        )

    def _findings(self) -> list[str]:
        items, found = self.items, sample_findings(self.about, len(self.items))
        known = items[items["outcome"] != "a hop unknown"]
        hops = self._hops_known(len(known))
        found.append(f"Of {counted(len(items), 'chain')}, the model knows {hops}.")
        if known.empty:
            return [*found, "The gap cannot be measured without a chain whose hops are all known."]
        [gap] = summaries.gap(known.assign(source="")).itertuples()
        kinds = known.loc[known["outcome"] == "failure", "error_type"].value_counts()
        doubt = f" (an interval needs {MIN_BRIDGES} bridges)" if math.isnan(gap.low) else ""
        found.append(
            f"It fails to compose {kinds.sum():,} of those: a gap of {percent(gap)}{doubt}."
        )
        if items["hops"].nunique() > 1:
            gaps = (
                f"{r.estimate:.0%} of {r.n:,} with {r.hops}"
                for r in self._gap_by_hops().itertuples()
            )
            found.append(f"The gap by number of hops: {', '.join(gaps)}.")
        if len(kinds):
            found.append(f"Kinds of error: {', '.join(f'{k} {n}' for k, n in kinds.items())}.")
        if len(read := known[known["outcome"] == "failure"].dropna(subset="bridge_seen")):
            found.append(
                f"By {LENSES[read['reader'].iloc[0]]}, which passed its calibration, the bridge is"
                f" there in {read['bridge_seen'].sum():,} of {counted(len(read), 'failure')}."
            )
        for by, rows in summaries.lost_bridges(self._named(items)).groupby("by"):
            counts = rows.groupby("lost", sort=False)["count"].sum()
            lost = ", ".join(f"{name.replace('_', ' ')} {n}" for name, n in counts.items() if n)
            how = "by asking" if by == "asking" else "in the lens"
            found.append(f"Lost first in the longer chains, {how}: {lost}.")
        return found

    def _hops_known(self, known: int) -> str:
        """A hop that not every chain has, or could ask, is counted out of those that did."""
        found = []
        for hop in HOPS:
            marks, name = (
                self.items.get(f"{hop}_correct", pd.Series()).dropna(),
                hop.replace("_", " "),
            )
            if len(marks) == len(self.items):
                found.append(counted(marks.sum(), name))
            elif len(marks):
                found.append(f"{marks.sum():,} of {counted(len(marks), name)}")
        if len(found) == 1:
            return found[0]
        plain = len(found) == 2 and self.items["first_hop_correct"].notna().all()
        return f"{', '.join(found)}, and {'both' if plain else 'all that were asked'} for {known:,}"

    def __repr__(self) -> str:
        lines = [f"{self.about['description']}.", *self._findings(), *self.about["left_out"]]
        return "\n".join(lines)
