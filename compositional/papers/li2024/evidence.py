"""A study's tables, computed now, beside the same tables from recorded runs."""

import functools
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from compositional.api.compare import Comparison, compare
from compositional.api.diagnosis import Diagnosis
from compositional.core import arguments
from compositional.data.chains import matching
from compositional.data.chains.chain import built_in
from compositional.data.chains.demonstrations import Examples
from compositional.experiments.twohop.error_types import error_types
from compositional.experiments.twohop.names import DEFAULT_LENSES
from compositional.experiments.twohop.study import Study
from compositional.papers import recordings
from compositional.papers.names import POSITIONS
from compositional.papers.recordings import Evidence

BUILT_IN = "the built-in chains"

# Each table has the name of the method of `Study` that computes it.
TABLES = (  # Of chapters 1 to 4, from the quickest to compute.
    "hops",
    "errors",
    "lens",
    "askings",
    "readings",
    "interchange",
    "intervention_as_released",
    "locating",
    "heads",
)
# No chapter reads these, since their instruments fail on the planted models. A user's run may.
OTHER_TABLES = ("intervention", "back_patches")
EDITING_TABLES = ("repairs", "editors")
_ALL_TABLES = TABLES + OTHER_TABLES + EDITING_TABLES

# A run keeps these two under other names. Where a run of release 540474f has "intervention" or
# "locating", that table has no positive control and no validation bridges, so it is never read.
_STORED_AS = {"intervention": "pushes", "locating": "patches"}
_TEXT_COLUMNS = r"^(subject|(second_|third_)?bridge|answer)$|prompt|output|aliases"


@dataclass(frozen=True, repr=False)
class Compared:
    """One table from several runs."""

    name: str
    runs: dict[str, Evidence]  # By source. The one that was computed here is first.

    @functools.cached_property
    def rows(self) -> pd.DataFrame:
        """Each has the `source` that it is from."""
        parts = [_read(run, self.name).assign(source=source) for source, run in self.runs.items()]
        # An empty table has no dtypes, and would spoil the others'.
        return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)

    def of(self, source: str) -> pd.DataFrame:
        return self.rows[self.rows["source"] == source]

    @property
    def live(self) -> pd.DataFrame:
        """The rows that were computed here."""
        return self.of(next(iter(self.runs)))


def gather(study: Study, table: str, folder: str | Path | None = None) -> Compared:
    """The study's table, and the same from the book's recorded runs, or from those in `folder`."""
    table = arguments.choice("table", table, _ALL_TABLES)
    if folder is not None:
        others = recordings.recorded_in(folder)
    elif table == "editors":
        others = recordings.recorded_in(recordings.FOLDER / "editors")
    else:
        others = recorded()
    others = [run for run in others if stored_name(table) in run.tables]
    if folder is None:  # A run that the study repeats would count one result twice.
        others = [run for run in others if not _repeats(study, run)]

    live = Evidence({stored_name(table): compute(study, table)}, _about(study))
    runs = {f"{Path(study.model.name).name}, {live.how}": live}
    for run in others:
        source = f"{Path(run.about['model']).name} on {run.about['chains']}, {run.how}"
        if source in runs:
            source = f"{source} ({len(runs)})"
        runs[source] = run
    return Compared(table, runs)


def compute(study: Study, table: str) -> pd.DataFrame:
    """A table of the model's insides gains each chain's `relations` and `shortcut_from`."""
    table = arguments.choice("table", table, _ALL_TABLES)
    rows = _readings(study) if table == "readings" else getattr(study, table)()
    if table in ("hops", "errors", *EDITING_TABLES):
        return rows
    hops = study.hops().set_index("chain")
    about = {name: rows["chain"].map(hops[name]) for name in ("relations", "shortcut_from")}
    return rows.assign(**about)


def _readings(study: Study) -> pd.DataFrame:
    """At both positions. The other two lenses would take several times as long."""
    parts = [
        study.readings(DEFAULT_LENSES, position=position).assign(position=position)
        for position in POSITIONS
    ]
    return pd.concat(parts, ignore_index=True)


def recorded() -> list[Evidence]:
    """The book's runs: on the built-in chains and then on MQuAKE, each from the smallest model."""
    runs = recordings.recorded_in(recordings.FOLDER)
    return sorted(runs, key=lambda run: (run.about["chains"] != BUILT_IN, run.about["weights"]))


def by_size() -> Comparison:
    """`compare`, on the models that are recorded on the built-in chains, from the smallest."""
    diagnoses = {}
    for run in recorded():
        if run.about["chains"] != BUILT_IN:
            continue
        items = _read(run, "hops")
        items = items.fillna(dict.fromkeys(items.filter(regex=_TEXT_COLUMNS), ""))
        name = Path(run.about["model"]).name
        diagnoses[name] = Diagnosis(items, pd.DataFrame(), pd.DataFrame(), run.about)
    return compare(diagnoses, known_to_all=True)


def to_record(study: Study, tables: dict[str, pd.DataFrame], chains: str) -> Evidence:
    """The tables with ids and scores alone, since the chains' text may be another's."""
    without_text = {"askings", "repairs", "editors"}
    if chains != BUILT_IN:
        without_text |= {"hops", "errors"}
    kept = {}
    for name, table in tables.items():
        if name in without_text:
            table = table.drop(columns=table.filter(regex=_TEXT_COLUMNS).columns)
        kept[stored_name(name)] = table
    about = _about(study) | {"chains": chains}
    demonstrations = study.prompter.demonstrations
    if (
        chains != BUILT_IN
        and isinstance(demonstrations, Examples)
        and demonstrations.source == "rows"
    ):
        about["opening"] = "other rows of the chains"
    return Evidence(kept, about)


def stored_name(table: str) -> str:
    return _STORED_AS.get(table, table)


def _read(run: Evidence, table: str) -> pd.DataFrame:
    rows = run.tables[stored_name(table)]
    if table == "readings" and "position" not in rows:
        return rows.assign(position="description")
    if table != "errors":
        return rows
    # A record's own `error_type` may be the logit lens's, so the rules are applied afresh.
    return rows.assign(error_type=error_types(rows))


def _about(study: Study) -> dict[str, object]:
    return {
        "model": study.model.name,
        "revision": study.model.revision,
        "description": study.model.describe(),
        "seed": study.seed,
        "hardware": str(study.hardware),
        "settings": asdict(study.settings),
        "weights": study.model.network.num_parameters(),
        "style": study.prompter.style,
        "opening": study.prompter.opening,
        "scoring": matching.VERSION,
    }


def _repeats(study: Study, run: Evidence) -> bool:
    """Whether the study is that run again, on this machine."""
    about = _about(study)
    same = all(run.about.get(key) == about[key] for key in ("model", "seed", "opening"))
    return same and run.about["chains"] == BUILT_IN and set(study.chains) == set(built_in())
