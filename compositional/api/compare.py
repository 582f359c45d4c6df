"""Two or more diagnoses, side by side."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.api.diagnosis import Diagnosis
from compositional.api.figures import Figure, Formats, formats, write_result
from compositional.core import arguments
from compositional.core.files import Record, csv_bytes, json_bytes
from compositional.core.formatting import counted, percent, points
from compositional.core.versions import RELEASE, VERSIONS
from compositional.data.chains.diagnoses import open_diagnosis
from compositional.errors import InputError
from compositional.experiments.twohop import comparison
from compositional.experiments.twohop.pairing import paired
from compositional.experiments.twohop.statistics import MIN_BRIDGES

MOST = 30  # Diagnoses in one comparison.


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. Printing it gives the command's summary.

    - `table`: a DataFrame with the rows of [`gaps.csv`](commands.md#compare), one for each model.
    - `by_hops`: the same for each number of `hops`.
    - `changed`: the rows of `changed.csv`.
    - `about`: the content of `compare.json`.
    """

    table: pd.DataFrame
    by_hops: pd.DataFrame
    changed: pd.DataFrame
    about: Record

    @property
    def warnings(self) -> list[str]:
        """A sentence for each difference in prompts, demonstrations or scoring."""
        return self.about["warnings"]

    @property
    def figures(self) -> dict[str, Figure]:
        """Its [figures](commands.md#figures), by name."""
        from compositional.display.charts import gaps

        if self.table.empty:
            return {}
        found = {
            "gap": Figure(gaps.by_model(self.table), self.table),
            "difference": Figure(gaps.differences(self.table), self.table),
        }
        if self.by_hops["hops"].nunique() > 1:
            found["gap_by_hops"] = Figure(gaps.by_model(self.by_hops), self.by_hops)
        return found

    def save(self, folder: str | Path, figures: Formats = None) -> None:
        """Write report.html, gaps.csv, changed.csv and compare.json, and any `figures`."""
        from compositional.display.report import comparison as report

        folder, kinds = arguments.folder("folder", folder), formats(figures)
        if (folder / "diagnose.json").exists() or (folder / "repair.json").exists():
            raise InputError(f"This would replace the report in {folder}. Choose another folder.")
        drawn = self.figures
        charts = {name: figure.chart for name, figure in drawn.items()}
        page = report.page(
            self.about, self._findings(), self.table, self.by_hops, self.changed, charts
        )
        files = {"gaps.csv": csv_bytes(self.table), "changed.csv": csv_bytes(self.changed)}
        files |= {"report.html": page.encode(), "compare.json": json_bytes(self.about)}
        write_result(folder, files, drawn, kinds)

    def _findings(self) -> list[str]:
        about, (first, *others) = self.about, [each["name"] for each in self.about["diagnoses"]]
        found = [
            f"The {len(others) + 1} diagnoses share {counted(about['shared'], 'chain')}, and every"
            f" model knows the hops of {about['known']:,}."
        ]
        if self.table.empty:
            found.append("The gaps cannot be compared without a chain that every model knows.")
        for row in self.table.itertuples():
            found.append(f"{row.model}: a gap of {percent(row)}{_against(first, row)}.")
        if self.table["low"].isna().any():
            found.append(f"An interval needs {MIN_BRIDGES} bridges, and these chains have fewer.")
        for name in others:
            counts = self.changed.loc[self.changed["model"] == name, "change"].value_counts()
            kinds = ", ".join(f"{kind} {count:,}" for kind, count in counts.items())
            told = f"From {first} to {name}, {counted(counts.sum(), 'chain')} changed"
            found.append(f"{told}: {kinds}." if kinds else f"{told}.")
        return found

    def __repr__(self) -> str:
        return "\n".join([*self._findings(), *(f"Warning: {each}" for each in self.warnings)])


def compare(*diagnoses: Any, names: Sequence[str] | None = None) -> Comparison:
    """Put diagnoses side by side: sizes of a family, base against tuned, before against after.

    Each is what `diagnose` gave, or the folder that it was saved to. They may also come as one
    list, or as a dict by name. Without `names`, each is named after its model.

    A model that knows more is tested on harder chains, so the gaps are measured on the chains whose
    hops all the models know. Each is held against the first's, with a paired interval.
    [The command](commands.md#compare) says how chains are matched.
    """
    given: Any = diagnoses[0] if len(diagnoses) == 1 else diagnoses
    if isinstance(given, Mapping):
        given, names = list(given.values()), list(given) if names is None else names
    given = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not 2 <= len(given) <= MOST:
        raise InputError(f"compare needs from 2 to {MOST} diagnoses, and was given {len(given)}.")
    items, records = zip(*map(_opened, given), strict=True)
    names = _default_names(given, records) if names is None else _checked(names, len(given))
    tables = dict(zip(names, paired([comparison.comparable(rows) for rows in items]), strict=True))
    if tables[names[0]].empty:
        raise InputError(
            f"No chain is in all of {', '.join(names)}. Diagnose each model on the same file, with"
            " the same limit and seed."
        )
    about = {
        "format_version": VERSIONS["comparison"],
        "command": "compare",
        "compositional": RELEASE,
        "shared": len(tables[names[0]]),
        "known": int(comparison.known_to_all(tables).sum()),
        "warnings": comparison.warnings(tables, dict(zip(names, records, strict=True))),
        "diagnoses": [_entry(*each) for each in zip(names, items, records, strict=True)],
    }
    gaps, by_hops = comparison.gaps(tables), comparison.gaps_by_hops(tables)
    return Comparison(gaps, by_hops, comparison.changed(tables), about)


def _opened(given: Any) -> tuple[pd.DataFrame, Record]:
    if isinstance(given, Diagnosis):
        return given.items, given.about
    if not isinstance(given, str | os.PathLike):
        raise arguments.refusal("Each diagnosis", "a result of diagnose, or its folder", given)
    return open_diagnosis(arguments.path("A diagnosis", given))


def _default_names(given: list[Any], records: Sequence[Record]) -> list[str]:
    """The shortest of these forms that tells them all apart."""
    whole = [record["model"] for record in records]
    # Every repair's adapter has this name, so the folder above it is the one that tells.
    short = ["/".join(p.parts[-2:]) if p.name == "adapter" else p.name for p in map(Path, whole)]
    places = [
        at if isinstance(each, Diagnosis) else Path(each).resolve().name
        for at, each in enumerate(given, 1)
    ]
    placed = [f"{name} ({place})" for name, place in zip(short, places, strict=True)]
    for names in (short, whole, placed):
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"{name} ({at})" for at, name in enumerate(short, 1)]


def _checked(given: Any, count: int) -> list[str]:
    names = [arguments.text("Each name", n) for n in arguments.listed("names", given, "strings")]
    if not len(names) == len(set(names)) == count:
        raise arguments.refusal("names", f"{count} different names, one for each diagnosis", names)
    return names


def _entry(name: str, items: pd.DataFrame, record: Record) -> Record:
    """One diagnosis on all of its own chains."""
    outcomes = items["outcome"]
    counts = {"asked": len(items), "known": int((outcomes != comparison.UNKNOWN).sum())}
    return {"name": name, **counts, "failures": int((outcomes == "failure").sum()), "about": record}


def _against(first: str, row: Any) -> str:
    if pd.isna(row.difference):
        return ""
    text = f", {points(row.difference, signed=True)} points against {first}"
    if pd.isna(row.difference_low):
        return text
    low, high = (points(end, signed=True) for end in (row.difference_low, row.difference_high))
    return f"{text} (paired 95% interval {low} to {high})"
