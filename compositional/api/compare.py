"""Two or more diagnoses, side by side."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from compositional.api.diagnosis import Diagnosis, without_paths
from compositional.api.figures import Figure, Formats, formats, write_result
from compositional.core import arguments
from compositional.core.files import Record, csv_bytes, json_bytes
from compositional.core.formatting import counted, percent, points
from compositional.core.outputs import Output, shared_name
from compositional.core.versions import RELEASE, VERSIONS
from compositional.data.chains.diagnoses import open_diagnosis
from compositional.errors import InputError
from compositional.experiments.twohop import comparison
from compositional.experiments.twohop.statistics import MIN_BRIDGES

MAX_DIAGNOSES = 30


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. Printing it gives the command's summary.

    - `counts`: for each later `model`, how many of the `n` shared chains are `broken`, `mended`
      (fixed), `hop_lost` and `hop_gained`, with `hop_gained_and_right`, `successes_before` and
      `successes_after`.
    - `table`: a DataFrame with the rows of [`gaps.csv`](commands.md#compare), one for each model.
    - `without_shortcuts`: the same, on the chains that no shortcut answers in any model.
    - `by_hops`: the same as `table`, for each number of `hops`.
    - `changed`: the rows of `changed.csv`.
    - `about`: the content of `compare.json`.
    """

    counts: pd.DataFrame
    table: pd.DataFrame
    without_shortcuts: pd.DataFrame
    by_hops: pd.DataFrame
    changed: pd.DataFrame
    about: Record

    @property
    def warnings(self) -> list[str]:
        """A sentence for each difference in prompts, demonstrations, dtype or scoring."""
        return self.about["warnings"]

    @property
    def figures(self) -> dict[str, Figure]:
        """Its [figures](commands.md#figures), by name."""
        from compositional.display.charts import gaps

        if self.table.empty:
            return {}
        chains = self._measured_on
        found = {
            "gap": Figure(gaps.by_model(self.table, chains), self.table),
            "difference": Figure(gaps.differences(self.table), self.table),
        }
        if len(self.without_shortcuts):
            rows = self.without_shortcuts
            found["gap_without_shortcuts"] = Figure(gaps.without_shortcuts(rows), rows)
        if self.by_hops["hops"].nunique() > 1:
            found["gap_by_hops"] = Figure(gaps.by_model(self.by_hops, chains), self.by_hops)
        return found

    def save(self, folder: str | Path, figures: Formats = None) -> None:
        """Write report.html, [the tables](commands.md#compare), compare.json and any `figures`."""
        from compositional.display.report import comparison as report

        output = Output(folder, "compare")
        extensions = formats(figures)

        def page(charts: dict[str, Any]) -> str:
            return report.page(
                self.about,
                self._findings(),
                counts=self.counts,
                measured_on=self._measured_on,
                gaps=self.table,
                without_shortcuts=self.without_shortcuts,
                by_hops=self.by_hops,
                changed=self.changed,
                charts=charts,
            )

        files = {
            "gaps.csv": csv_bytes(self.table),
            "gaps_without_shortcuts.csv": csv_bytes(self.without_shortcuts),
            "changed.csv": csv_bytes(self.changed),
            "compare.json": json_bytes(self.about),
        }
        write_result(
            output, files, report=page, figures=lambda: self.figures, extensions=extensions
        )

    @property
    def _measured_on(self) -> str:
        """Whose known chains the gaps are measured on."""
        return "every model" if self.about["known_to_all"] else self.about["diagnoses"][0]["name"]

    def _findings(self) -> list[str]:
        first, *others = self.about["diagnoses"]
        found = []
        for row, each in zip(self.counts.itertuples(), others, strict=True):
            found.append(_what_changed(first["name"], row))
            changed = self.changed[self.changed["model"] == row.model]
            found += _how_fitted(row.model, each["about"], changed)
        if self.table.empty:
            knows = f"{self._measured_on} knows"
            return [*found, f"The gaps cannot be compared without a chain that {knows}."]
        return found + self._gaps(first["name"])

    def _gaps(self, first: str) -> list[str]:
        chains = counted(self.table["n"].iloc[0], "chain")
        text = f"The gaps are measured on the {chains} whose hops {self._measured_on} knows."
        if self.counts["hop_lost"].any() and self.about["known_to_all"]:
            text += " They leave out each chain with a hop lost, and so do not show that damage."
        elif self.counts["hop_lost"].any():
            text += (
                " A chain with a hop lost counts as wrong. For models that were trained apart,"
                " --known-to-all leaves those out."
            )
        found = [text]
        for row in self.table.itertuples():
            found.append(
                f"{row.model}: a gap of {percent(row)}{_against(first, row)}. Its successes:"
                f" {row.composed:,} composed, {row.shortcut:,} shortcut and {row.untested:,}"
                " untested."
            )
        for row in self.without_shortcuts.itertuples():
            found.append(
                f"{row.model}, on the {counted(row.n, 'chain')} that no shortcut answers: a gap of"
                f" {percent(row)}{_against(first, row)}."
            )
        if self.without_shortcuts.empty:
            found.append(
                "No chain is shown to need both hops in every model. Each has a shortcut or is"
                " untested, as are all those of a diagnosis with no column shortcut_from."
            )
        if self.table["low"].isna().any() or self.without_shortcuts["low"].isna().any():
            found.append(f"An interval needs {MIN_BRIDGES} bridges, and these chains have fewer.")
        return found

    def __repr__(self) -> str:
        return "\n".join([*self._findings(), *(f"Warning: {each}" for each in self.warnings)])


def compare(
    *diagnoses: Any, names: Sequence[str] | None = None, known_to_all: bool = False
) -> Comparison:
    """Put diagnoses side by side: sizes of a family, base against tuned, before against after.

    Each is what `diagnose` gave, or the folder that it was saved to. They may also come as one
    list, or as a dict by name. Without `names`, each is named after its model.

    Each is held against the first: what changed, and then its gap, with a paired interval. The gaps
    are measured on the chains whose hops the first model knows, and a chain that has lost a hop
    counts as wrong. `known_to_all` measures them only on the chains that every model knows. That
    suits models that were trained apart, but it hides the damage that an edit does.
    [The command](commands.md#compare) says how chains are matched.
    """
    known_to_all = arguments.flag("known_to_all", known_to_all)
    given: Any = diagnoses[0] if len(diagnoses) == 1 else diagnoses
    if isinstance(given, Mapping):
        if names is None:
            names = list(given)
        given = given.values()
    given = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not 2 <= len(given) <= MAX_DIAGNOSES:
        raise InputError(
            f"compare needs from 2 to {MAX_DIAGNOSES} diagnoses, and was given {len(given)}."
        )
    opened = [_open(each) for each in given]
    names = _default_names(opened) if names is None else _checked(names, len(opened))
    by_name = dict(zip(names, opened, strict=True))

    tables = comparison.paired({name: each.items for name, each in by_name.items()})
    shared = len(tables[names[0]])
    if not shared:
        raise InputError(
            f"No chain is in all of {', '.join(names)}. Diagnose each model on the same file, with"
            " the same limit and seed."
        )
    records = {name: each.about for name, each in by_name.items()}
    known = comparison.known_to_all(tables)
    measured = comparison.only(tables, known) if known_to_all else tables
    counts = comparison.counts(tables)
    about = {
        "format_version": VERSIONS["comparison"],
        "command": "compare",
        "compositional": RELEASE,
        "shared": shared,
        "known": int(known.sum()),
        "known_to_all": known_to_all,
        "counts": counts.to_dict("records"),
        "warnings": comparison.warnings(tables, records),
        "diagnoses": [_alone(name, each) for name, each in by_name.items()],
    }
    return Comparison(
        counts=counts,
        table=comparison.gaps(measured),
        without_shortcuts=comparison.gaps_without_shortcuts(measured),
        by_hops=comparison.gaps_by_hops(measured),
        changed=comparison.changed(tables, {name: _fitted(each) for name, each in records.items()}),
        about=about,
    )


class _Opened(NamedTuple):
    items: pd.DataFrame
    about: Record
    path: Path | None  # None for one that was never saved.


def _open(given: Any) -> _Opened:
    if isinstance(given, Diagnosis):
        return _Opened(given.items, given.about, path=None)
    if not isinstance(given, str | os.PathLike):
        raise arguments.refusal("Each diagnosis", "a result of diagnose, or its folder", given)
    path = arguments.path("A diagnosis", given)
    items, about = open_diagnosis(path)
    return _Opened(items, without_paths(about), path)


def _default_names(diagnoses: Sequence[_Opened]) -> list[str]:
    """The shortest of these forms that tells them all apart."""
    whole, short, with_folder, numbered = [], [], [], []
    for number, diagnosis in enumerate(diagnoses, 1):
        model = Path(diagnosis.about["model"])
        # Every repair's adapter has this name, so the folder above it is the one that tells.
        name = "/".join(model.parts[-2:]) if model.name == "adapter" else model.name
        folder = shared_name(diagnosis.path) if diagnosis.path else number
        whole.append(diagnosis.about["model"])
        short.append(name)
        with_folder.append(f"{name} ({folder})")
        numbered.append(f"{name} ({number})")
    for names in (short, whole, with_folder):
        if all(names) and len(set(names)) == len(names):
            return names
    return numbered


def _checked(given: Any, count: int) -> list[str]:
    listed = arguments.listed("names", given, "strings")
    names = [arguments.text("Each name", name) for name in listed]
    if not len(names) == len(set(names)) == count:
        raise arguments.refusal("names", f"{count} different names, one for each diagnosis", names)
    return names


def _alone(name: str, diagnosis: _Opened) -> Record:
    """One diagnosis on all of its own chains."""
    outcomes = diagnosis.items["outcome"]
    return {
        "name": name,
        "asked": len(outcomes),
        "known": int((outcomes != comparison.UNKNOWN).sum()),
        "failures": int((outcomes == "failure").sum()),
        "about": diagnosis.about,
    }


def _fitted(about: Record) -> list[int]:
    """The chains that a diagnosis's adapter is known to have been fitted to fix."""
    fitted = about.get("fitted")
    return [each for each in fitted if isinstance(each, int)] if isinstance(fitted, list) else []


def _what_changed(first: str, row: Any) -> str:
    damage, gains = row.broken + row.hop_lost, row.mended + row.hop_gained
    lead = f"From {first} to {row.model}, {damage + gains:,} of {counted(row.n, 'chain')} changed."
    if not damage + gains:
        return lead
    now_right = f", {row.hop_gained_and_right:,} of them now right" if row.hop_gained else ""
    return (
        f"{lead} Damaged: {damage:,} ({row.broken:,} broken, and {row.hop_lost:,} with a hop lost)."
        f" Improved: {gains:,} ({row.mended:,} fixed, and {row.hop_gained:,} with a hop"
        f" gained{now_right}). Successes went from {row.successes_before:,} to"
        f" {row.successes_after:,}."
    )


def _how_fitted(name: str, about: Record, changed: pd.DataFrame) -> list[str]:
    """An adapter's fixes show little if it was fitted on those very chains."""
    fixed = changed[changed["change"] == "mended"]
    # A record that has no key `base` gives away a repair's adapter only by its name.
    is_adapter = "base" in about or Path(about["model"]).name == "adapter"
    if fixed.empty or not is_adapter:
        return []
    caution = "A fix of a chain that it was fitted on does not show that it composes better."
    if about.get("fitted") is None:
        return [f"{name} is an adapter, and what it was fitted on is not recorded. {caution}"]
    count = fixed["fitted"].sum()
    text = f"{name} was fitted on {count:,} of the {counted(len(fixed), 'chain')} that it fixed."
    return [f"{text} {caution}" if count else text]


def _against(first: str, row: Any) -> str:
    """The end of a gap's sentence: how far it is from the first model's."""
    if pd.isna(row.difference):
        return ""
    text = f", {points(row.difference, signed=True)} points against {first}"
    if pd.isna(row.difference_low):
        return text
    low = points(row.difference_low, signed=True)
    high = points(row.difference_high, signed=True)
    return f"{text} (paired 95% interval {low} to {high})"
