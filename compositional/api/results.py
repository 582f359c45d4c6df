"""What the results of `generalize` and `scrub` share."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from compositional.core.files import Record, csv_bytes, json_bytes
from compositional.core.hardware import Hardware
from compositional.core.outputs import SHARED_FILE, Output, shared_name
from compositional.core.versions import RELEASE, VERSIONS
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.settings import Settings
from compositional.experiments.seq2seq.tallies import tally

MAX_SEED = 2**64 - 1


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    items: pd.DataFrame  # `item` is the sentence's index in its split.
    settings: Settings
    hardware: Hardware
    arguments: Record
    runs: dict[tuple[str, str], Run]  # By task and pattern.
    constructions: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """The items, tallied, with the [columns of the CSV file](formats.md#results)."""
        return tally(self.items)

    def _save(
        self,
        folder: str | Path,
        command: str,
        tables: dict[str, pd.DataFrame],
        *,
        with_runs: bool = False,
    ) -> None:
        covers = {
            "task": [task for task, _ in self.runs],
            "seed": [self.arguments["seed"]],
            "data": [self.arguments["data"] or "built-in"],
            "pattern": [pattern for _, pattern in self.runs],
        }
        record = {
            "format_version": VERSIONS["tables"],
            "command": command,
            **self.arguments,
            "compositional": RELEASE,
            "hardware": str(self.hardware),
            "settings": asdict(self.settings),
        }
        output = Output(folder, command, covers=covers)
        with output.staged() as stage:
            constructions = self.constructions.assign(command=command)
            if output.has(SHARED_FILE):
                constructions = _with_other_commands_rows(constructions, output)
            for name, table in (tables | {SHARED_FILE: constructions}).items():
                (stage / name).write_bytes(csv_bytes(table))
            if with_runs:
                for (task, pattern), run in self.runs.items():
                    run.save(stage / f"{task}_{pattern}.safetensors")
            (stage / f"{command}.json").write_bytes(json_bytes(record))


def _with_other_commands_rows(own: pd.DataFrame, output: Output) -> pd.DataFrame:
    """In a folder that `generalize` and `scrub` share, neither takes the other's rows away."""
    names = dict.fromkeys(["pattern", "seed", "case", "construction", "concept"], str)
    rows = pd.read_csv(
        output.folder / SHARED_FILE,
        dtype=names,
        keep_default_na=False,
        na_values=[""],
    )
    others = rows[rows["command"] != output.command]
    if others.empty:
        return own
    # Whichever ran last, the rows of generalize come first, and the columns are in scrub's order.
    if output.command == "generalize":
        return pd.concat([own, others])[others.columns.union(own.columns, sort=False)]
    others = others.dropna(axis="columns", how="all")
    return pd.concat([others, own])[own.columns.union(others.columns, sort=False)]


def path_or_none(path: str | Path | None) -> str | None:
    """As a JSON record holds it: without the folders above it."""
    return None if path is None else shared_name(path)
