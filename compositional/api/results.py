"""What the results of `generalize` and `scrub` share."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from compositional.core.files import Record, csv_bytes, json_bytes, write_together
from compositional.core.hardware import Hardware
from compositional.core.versions import RELEASE, VERSIONS
from compositional.experiments.seq2seq.settings import Settings
from compositional.experiments.seq2seq.tallies import tally


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    items: pd.DataFrame  # `item` is the sentence's index in its split.
    settings: Settings
    hardware: Hardware
    arguments: Record

    @property
    def table(self) -> pd.DataFrame:
        """The items, tallied, with the [columns of the CSV file](formats.md#results)."""
        return tally(self.items)

    @property
    def models(self) -> dict[str, str]:
        """For each task, the model's size, training and seed."""
        seed = self.arguments["seed"]
        return {t: f"{self.settings.describe(t)}, seed {seed}" for t in self.items["task"].unique()}

    def _save(self, folder: Path, command: str, tables: dict[str, pd.DataFrame]) -> None:
        files = {name: csv_bytes(table) for name, table in tables.items()}
        record = {
            "format_version": VERSIONS["tables"],
            "command": command,
            **self.arguments,
            "compositional": RELEASE,
            "hardware": str(self.hardware),
            "settings": asdict(self.settings),
        }
        write_together(folder, files | {f"{command}.json": json_bytes(record)})
