"""A study's tables, computed now, beside the same tables from recorded runs."""

import functools
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from compositional.core import arguments
from compositional.papers import recordings
from compositional.papers.recordings import Evidence
from compositional.twohop.experiments.study import Study

TABLES = ("errors", "lens", "intervention", "intervention_as_released", "locating", "repairs")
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

    def recorded_on(self, chains: str) -> pd.DataFrame:
        """The rows of the one run that was recorded on those chains."""
        [source] = (name for name, run in self.runs.items() if run.about.get("chains") == chains)
        return self.of(source)

    @property
    def live(self) -> pd.DataFrame:
        return self.of(next(iter(self.runs)))


def gather(study: Study, table: str, folder: str | Path | None = None) -> Compared:
    """The study's table, and the same from the book's recorded runs, or from those in `folder`."""
    table = arguments.choice("table", table, (*TABLES, "editors"))
    ours = recordings.FOLDER / "editors" if table == "editors" else recordings.FOLDER
    recorded = recordings.recorded_in(ours if folder is None else folder)
    live = Evidence({table: getattr(study, table)()}, _about(study))
    runs = {f"{Path(study.model.name).name}, {live.how}": live}
    for run in (run for run in recorded if table in run.tables):
        source = f"{Path(run.about['model']).name} on {run.about['chains']}, {run.how}"
        runs[f"{source} ({len(runs)})" if source in runs else source] = run
    return Compared(table, runs)


def to_record(study: Study, tables: dict[str, pd.DataFrame], chains: str) -> Evidence:
    """The tables with ids and scores alone, since the chains' text may be another's."""
    with_text = ("errors", "repairs", "editors")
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
    }
