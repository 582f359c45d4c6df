"""A study's tables, computed now, beside the same tables from recorded runs."""

import functools
import math
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from compositional.api.compare import Comparison, compare
from compositional.api.diagnosis import Diagnosis
from compositional.core import arguments
from compositional.data.chains import matching
from compositional.data.chains.chain import built_in
from compositional.experiments.twohop.prompt_variants import share_right
from compositional.experiments.twohop.study import Study
from compositional.papers import recordings
from compositional.papers.recordings import Evidence

TABLES = (  # Of chapters 1 to 4, from the quickest to compute.
    *("errors", "lens", "askings", "readings"),
    *("pushes", "intervention_as_released", "back_patches", "patches"),
)
BUILT_IN = "the built-in chains"
_OTHERS = ("repairs", "editors")
# Recorded runs keep these two under other names than the methods of `Study` that compute them.
_METHODS = {"pushes": "intervention", "patches": "locating"}
_TEXT = r"^(subject|(second_|third_)?bridge|answer)$|prompt|output|aliases"


@dataclass(frozen=True, repr=False)
class Compared:
    """One table from several runs."""

    name: str
    runs: dict[str, Evidence]  # By source. The one that was computed here is first.

    @functools.cached_property
    def rows(self) -> pd.DataFrame:
        """Each has the `source` that it is from."""
        parts = [run.tables[self.name].assign(source=source) for source, run in self.runs.items()]
        # An empty table has no dtypes, and would spoil the others'.
        return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)

    def of(self, source: str) -> pd.DataFrame:
        return self.rows[self.rows["source"] == source]

    @property
    def live(self) -> pd.DataFrame:
        return self.of(next(iter(self.runs)))


def compute(study: Study, table: str) -> pd.DataFrame:
    """The readings gain the share of its askings in which each chain is `right`."""
    rows = getattr(study, _METHODS.get(table, table))()
    if table == "readings":
        return rows.assign(right=rows["chain"].map(share_right(study.askings())))
    return rows


def recorded() -> list[Evidence]:
    """The book's runs: on the built-in chains and then on MQuAKE, each from the smallest model."""
    runs = recordings.recorded_in(recordings.FOLDER)
    return sorted(runs, key=lambda run: (not _on_ours(run), run.about.get("weights", math.inf)))


def by_size() -> Comparison:
    """`compare`, on the models that are recorded on the built-in chains, from the smallest."""
    diagnoses = {}
    for run in filter(_on_ours, recorded()):
        items, none = run.tables["errors"], pd.DataFrame()
        items = items.fillna(dict.fromkeys(items.filter(regex=_TEXT), ""))
        diagnoses[Path(run.about["model"]).name] = Diagnosis(items, none, none, run.about)
    return compare(diagnoses)


def gather(study: Study, table: str, folder: str | Path | None = None) -> Compared:
    """The study's table, and the same from the book's recorded runs, or from those in `folder`."""
    table = arguments.choice("table", table, TABLES + _OTHERS)
    if folder is not None:
        others = recordings.recorded_in(folder)
    elif table == "editors":
        others = recordings.recorded_in(recordings.FOLDER / "editors")
    else:
        others = recorded()
    live = Evidence({table: compute(study, table)}, _about(study))
    runs = {f"{Path(study.model.name).name}, {live.how}": live}
    for run in (run for run in others if table in run.tables):
        if folder is None and _is_of(run, study):
            continue  # It would count one result twice.
        source = f"{_name(run)}, {run.how}"
        runs[f"{source} ({len(runs)})" if source in runs else source] = run
    return Compared(table, runs)


def to_record(study: Study, tables: dict[str, pd.DataFrame], chains: str) -> Evidence:
    """The tables with ids and scores alone, since the chains' text may be another's."""
    with_text = ["askings", "repairs", "editors"] + ["errors"] * (chains != BUILT_IN)
    kept = {
        name: table.drop(columns=table.filter(regex=_TEXT).columns) if name in with_text else table
        for name, table in tables.items()
    }
    return Evidence(kept, _about(study) | {"chains": chains})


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


def _name(run: Evidence) -> str:
    return f"{Path(run.about['model']).name} on {run.about['chains']}"


def _on_ours(run: Evidence) -> bool:
    return run.about["chains"] == BUILT_IN


def _is_of(run: Evidence, study: Study) -> bool:
    """Whether the study repeats that run, on this machine."""
    same = all(run.about.get(key) == _about(study)[key] for key in ("model", "seed", "opening"))
    return same and _on_ours(run) and set(study.chains) == set(built_in())
