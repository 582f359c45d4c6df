"""What `diagnose` found, as tables, sentences, figures and a report.

This is apart from the call, so that `compare` can take a diagnosis without importing torch.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from compositional.api.figures import Figure, Formats, formats, write_result
from compositional.core import arguments
from compositional.core.files import Record, csv_bytes, json_bytes
from compositional.core.formatting import counted, percent
from compositional.core.outputs import Output
from compositional.data.chains.columns import ENTITIES, HOPS
from compositional.experiments.twohop import lens_controls, shortcuts, summaries
from compositional.experiments.twohop.error_types import UNDETERMINED
from compositional.experiments.twohop.names import LENSES
from compositional.experiments.twohop.statistics import MIN_BRIDGES

SAVED_PICTURES = 10  # Of failures, in figures/. `picture` gives any other.
_POSITIONS = ["subject", "description", "last"]  # In the order in which a prompt has them.


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What `diagnose` found. Printing it gives the command's summary.

    - `items`: a DataFrame with the rows of [`items.csv`](formats.md#diagnoses-and-repairs).
    - `lens`: the ranks, with a row for each chain, position and layer.
    - `patches`: the `gain`, with a row for each patched failure, guide, site, position and layer.
    - `about`: the content of `diagnose.json`.
    - `readings`: what each [lens](methods.md#lenses) saw, by chain, prompt and layer.
    """

    items: pd.DataFrame
    lens: pd.DataFrame
    patches: pd.DataFrame
    about: Record
    _pictures: pd.DataFrame = field(default_factory=pd.DataFrame)
    readings: pd.DataFrame = field(default_factory=pd.DataFrame)
    _inputs: tuple[Path, ...] = ()

    @property
    def figures(self) -> dict[str, Figure]:
        """Its [figures](commands.md#figures), by name. One with nothing to draw is absent."""
        from compositional.display.charts import errors, gaps, lens, lens_accuracy, patching

        items = self._with_source(self.items)
        accuracy = self._with_source(lens_controls.accuracy(self.readings))
        drawings: dict[str, tuple[Any, pd.DataFrame]] = {
            "gap": (gaps.by_hops, self._gap_by_hops()),
            "kinds": (errors.kinds, summaries.kinds(items)),
            "lost": (errors.lost, summaries.lost_bridges(items)),
            "readers": (lens_accuracy.with_controls, accuracy),
            "lens": (lens.median_ranks, self._median_ranks()),
            "patches": (patching.mean_gains, summaries.gains(self._with_source(self.patches))),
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
        rows = []
        for token in tokens.to_dict("records"):
            place = {name: token[name] for name in ("position", "token", "counted")}
            for target in targets:
                for layer, rank in enumerate(token[target]):
                    top = token["top"][layer]
                    cell = {"layer": layer, "top": top, "target": target, "rank": rank}
                    rows.append(place | cell)
        table = pd.DataFrame(rows)
        [item] = self.items[self.items["chain"] == chain].to_dict("records")
        panels = [lens.panel_name(target, item[target]) for target in table["target"]]
        drawn = lens.failure(table.assign(panel=panels), lens.worst_rank(self._pictures))
        return Figure(drawn, table)

    def save(self, folder: str | Path, figures: Formats = None) -> None:
        """Write items.csv, report.html and diagnose.json.

        With `figures`, such as "pdf" or ["svg", "png"], also write each figure to figures/.
        """
        from compositional.display.report import diagnosis as report

        output = Output(folder, "diagnose", inputs=self._inputs)
        extensions = formats(figures)

        def page(charts: dict[str, Any]) -> str:
            return report.page(
                self.about,
                self._findings(),
                items=self.items,
                by_hops=self._gap_by_hops(),
                charts=charts,
                pictures=self._pictures,
            )

        def drawn() -> dict[str, Figure]:
            if not extensions:
                return self.figures
            chains = self.items["chain"]
            pictured = chains[chains.isin(self._pictures["chain"])][:SAVED_PICTURES]
            return self.figures | {f"chain_{chain}": self.picture(chain) for chain in pictured}

        files = {"items.csv": csv_bytes(self.items), "diagnose.json": json_bytes(self.about)}
        write_result(output, files, report=page, figures=drawn, extensions=extensions)

    def _with_source(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(source=Path(self.about["model"]).name)

    def _gap_by_hops(self) -> pd.DataFrame:
        return summaries.gap(self.items, "hops").sort_values("hops", ignore_index=True)

    def _median_ranks(self) -> pd.DataFrame:
        """With each panel's `n`. A target that no chain has, such as a distractor, has no row."""

        def in_order(column: pd.Series) -> pd.Series:
            return column.map(_POSITIONS.index) if column.name == "position" else column

        lens = self._with_source(self.lens)
        ranks = summaries.median_ranks(lens).dropna(subset="rank")
        panel = [name for name in ("hops", "outcome", "position") if name in ranks]
        counts = summaries.comparable(lens).groupby(panel)["chain"].nunique().rename("n")
        return ranks.join(counts, on=panel).sort_values(panel, key=in_order, ignore_index=True)

    def _findings(self) -> list[str]:
        items = self._with_source(self.items)
        known = items[items["outcome"] != "a hop unknown"]
        failures = items[items["outcome"] == "failure"]
        found = _successes(known) + sample_findings(self.about, len(items))
        found += _fitted(self.about, items)
        found.append(
            f"Of {counted(len(items), 'chain')}, the model knows {_hops_known(items, len(known))}."
        )
        if known.empty:
            return [*found, "The gap cannot be measured without a chain whose hops are all known."]

        [gap] = summaries.gap(known).itertuples()
        found.append(f"It fails to compose {len(failures):,} of those: a gap of {_gap(gap)}.")
        found.append(_gap_without_shortcuts(known))
        if items["hops"].nunique() > 1:
            rows = self._gap_by_hops().itertuples()
            gaps = [f"{row.estimate:.0%} of {row.n:,} with {row.hops}" for row in rows]
            found.append(f"The gap by number of hops: {', '.join(gaps)}.")
        return found + _how_they_fail(failures)

    def __repr__(self) -> str:
        lines = [f"{self.about['description']}.", *self._findings(), *self.about["left_out"]]
        return "\n".join(lines)


def without_paths(about: Record) -> Record:
    """A diagnosis's or a repair's record, fit to be shared.

    A model outside the working directory keeps only its own folder's name. Records of earlier
    releases also have a listing of that folder in their `revision`.
    """
    name = _model_name(about["model"])
    shared = about | {
        "model": name,
        "description": about["description"].replace(about["model"], name),
        "revision": str(about.get("revision", "")).partition("[(")[0],
    }
    settings = about.get("settings")
    if isinstance(settings, dict) and "model" in settings:
        shared["settings"] = settings | {"model": _model_name(str(settings["model"]))}
    return shared


def _model_name(model: str) -> str:
    path = PureWindowsPath(model)  # It takes either kind of slash.
    is_outside = path.anchor or model.startswith("~") or ".." in path.parts
    return path.name if is_outside else model


def sample_findings(about: Record, asked: int) -> list[str]:
    """Which of a user's rows a diagnosis or a repair rests on. It is empty where all were asked."""
    found = []
    if reasons := about["passed_over"]:
        skipped = sum(reasons.values())
        listed = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.items())
        found.append(
            f"Of {counted(about['rows_read'] + skipped, 'row')}, {about['rows_read']:,} read and"
            f" {skipped:,} skipped: {listed}."
        )
    if asked < about["drawn_from"]:
        found.append(
            f"This is a random {asked:,} of {about['drawn_from']:,} chains, drawn with seed"
            f" {about['seed']}."
        )
    return found


def _successes(known: pd.DataFrame) -> list[str]:
    if known.empty:
        return []
    counts = shortcuts.counts(known)
    return [
        f"Successes: {counts['composed']:,} composed, {counts['shortcut']:,} shortcut and"
        f" {counts['untested']:,} untested. A success is a shortcut if the answer is still right"
        " with the first relation or the subject taken out."
    ]


def _gap(row: Any) -> str:
    note = f" (an interval needs {MIN_BRIDGES} bridges)" if math.isnan(row.low) else ""
    return percent(row) + note


def _gap_without_shortcuts(known: pd.DataFrame) -> str:
    rows = summaries.gap_without_shortcuts(known)
    if rows.empty:
        return "No chain is shown to need both hops, so this gap may not be one of composition."
    [gap] = rows.itertuples()
    return f"On the {counted(gap.n, 'chain')} that no shortcut answers, the gap is {_gap(gap)}."


def _hops_known(items: pd.DataFrame, known: int) -> str:
    """A hop that not every chain has, or could ask, is counted out of those that did."""
    counts = []
    for hop in HOPS:
        correct = items.get(f"{hop}_correct", pd.Series()).dropna()
        name = hop.replace("_", " ")
        if len(correct) == len(items):
            counts.append(counted(correct.sum(), name))
        elif len(correct):
            counts.append(f"{correct.sum():,} of {counted(len(correct), name)}")
    if len(counts) == 1:
        return counts[0]
    always_two = len(counts) == 2 and items["first_hop_correct"].notna().all()
    which = "both" if always_two else "all that were asked"
    return f"{', '.join(counts)}, and {which} for {known:,}"


def _how_they_fail(failures: pd.DataFrame) -> list[str]:
    if failures.empty:
        return []
    kinds = [f"{kind} {count}" for kind, count in failures["error_type"].value_counts().items()]
    found = [f"Kinds of error: {', '.join(kinds)}.", *_what_the_lens_saw(failures)]
    for by, rows in summaries.lost_bridges(failures).groupby("by"):
        counts = rows.groupby("lost", sort=False)["count"].sum()
        lost = [f"{name.replace('_', ' ')} {count}" for name, count in counts.items() if count]
        how = "by asking" if by == "asking" else "in the lens"
        found.append(f"Lost first in the longer chains, {how}: {', '.join(lost)}.")
    return found


def _what_the_lens_saw(failures: pd.DataFrame) -> list[str]:
    """Its counts add up to the failures."""
    read = failures.dropna(subset="bridge_seen")
    if read.empty:
        return []
    seen = read["bridge_seen"].sum()
    text = (
        f"Of the {counted(len(failures), 'failure')}, a lens that passed its controls"
        f" ({LENSES[read['reader'].iloc[0]]}) sees the bridge in {seen:,}"
    )
    unread = failures[failures["bridge_seen"].isna()]
    if unread.empty:
        return [f"{text}, and misses it in {len(read) - seen:,}."]
    undetermined = (unread["error_type"] == UNDETERMINED).sum()
    return [
        f"{text}, misses it in {len(read) - seen:,}, and could not read {len(unread):,}. Of those"
        f" unread, the output alone gives the kind of {len(unread) - undetermined:,}, which leaves"
        f" {undetermined:,} undetermined."
    ]


def _fitted(about: Record, items: pd.DataFrame) -> list[str]:
    if not about.get("fitted"):
        return []
    return [
        f"The adapter was fitted to fix {len(about['fitted']):,} of these"
        f" {counted(len(items), 'chain')}. A success on those does not show that it composes."
    ]
