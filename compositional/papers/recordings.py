"""Recorded runs, for both parts: tables, with a JSON file that says what made them.

One experiment is NAME.json with NAME.csv beside it. Several are a folder, with run.json and a
gzipped table for each. The book's own are in `recorded/`, and ship with the package.
"""

import gzip
import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from compositional.core import arguments
from compositional.core.files import Record, csv_bytes, json_bytes, write_together
from compositional.core.versions import VERSIONS, check_version
from compositional.errors import InputError

FOLDER = Path(__file__).with_name("recorded")
RUN_FILE = "run.json"  # Of a folder that holds several tables.


@dataclass(frozen=True, repr=False)
class Evidence:
    """The tables of one run, which was recorded, or computed in this build."""

    tables: dict[str, pd.DataFrame]
    about: Record  # Its models, data, seeds and hardware; if recorded, its command and commit too.

    @property
    def table(self) -> pd.DataFrame:
        """The only one."""
        [table] = self.tables.values()
        return table

    @property
    def how(self) -> str:
        return "recorded" if "commit" in self.about else "computed here"

    def record(self, path: Path, command: str, commit: str) -> None:
        """`path` is that of the JSON file."""
        origin = {"format_version": VERSIONS["recorded run"], "command": command, "commit": commit}
        files = {path.name: json_bytes(origin | self.about)}
        if path.name == RUN_FILE:
            for name, table in self.tables.items():
                files[f"{name}.csv.gz"] = gzip.compress(_csv(table), mtime=0)
        else:
            files[f"{path.stem}.csv"] = _csv(self.table)
        write_together(path.parent, files)


def open_recorded(path: Path) -> Evidence:
    """`path` is that of the JSON file."""
    if not path.is_file():
        raise InputError(f"There is no recorded run at {path.absolute()}.")
    about = json.loads(path.read_bytes())
    check_version("recorded run", about, path)
    if path.name == RUN_FILE:
        gzipped = sorted(path.parent.glob("*.csv.gz"))
        files = {file.name.removesuffix(".csv.gz"): file for file in gzipped}
    else:
        files = {path.stem: path.with_suffix(".csv")}
    return Evidence({name: pd.read_csv(file) for name, file in files.items()}, about)


def recorded_in(folder: str | Path) -> list[Evidence]:
    """The run in this folder, or else that in each folder directly inside it."""
    root = arguments.path("folder", folder)
    paths = list(root.glob(RUN_FILE)) or sorted(root.glob(f"*/{RUN_FILE}"), reverse=True)
    if not paths:
        raise InputError(
            f"folder has no recorded run: there is no {RUN_FILE} in {root.absolute()}."
        )
    return [open_recorded(path) for path in paths]


def _csv(table: pd.DataFrame) -> bytes:
    """Six figures are enough, and keep the file small."""
    floats = table.select_dtypes("float").map(lambda value: float(f"{value:.6g}"))
    return csv_bytes(table.assign(**{name: floats[name].to_numpy() for name in floats}))
