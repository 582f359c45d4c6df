"""Belrose et al.'s experiment: erase the parts of speech from every layer, and see the loss."""

from pathlib import Path

import pandas as pd

from compositional.api.load import LanguageModel
from compositional.core.sheets import read_text
from compositional.errors import InputError
from compositional.papers import recordings
from compositional.papers.recordings import Evidence

FOLDER = recordings.FOLDER / "parts-of-speech"
MAX_MEGABYTES = 100


def read_tagged(path: Path) -> tuple[list[str], list[list[str]]]:
    """A line has a sentence's words, a tab, and their tags. Spaces separate both."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    texts, tags = [], []
    for number, line in enumerate(read_text(path, MAX_MEGABYTES).splitlines(), start=1):
        if line.strip():
            words, tab, own = line.partition("\t")
            if not tab:
                raise InputError(f"Line {number} of {path} has no tab between its words and tags.")
            texts.append(words)
            tags.append(own.split())
    return texts, tags


def compute(model: LanguageModel, path: Path, seed: int) -> Evidence:
    texts, tags = read_tagged(path)
    eraser = model.erase(texts, tags, seed=seed)
    about = {
        "model": model.name,
        "revision": model.revision,
        "data": path.name,
        "sentences": len(texts),
        "seed": seed,
        "hardware": str(model.hardware),
    }
    return Evidence({"erasure": eraser.table, "probes": eraser.probes}, about)


def recorded() -> list[Evidence]:
    return recordings.recorded_in(FOLDER)


def pooled(runs: list[Evidence], name: str = "erasure") -> pd.DataFrame:
    """The runs' tables of that name, with the column `model`."""
    tables = [run.tables[name].assign(model=run.about["model"].split("/")[-1]) for run in runs]
    return pd.concat(tables, ignore_index=True)
