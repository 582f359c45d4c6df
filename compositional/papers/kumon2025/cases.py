"""The runs behind Part II's answer: one for each data set, task and seed, recorded on its own."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from compositional.core import arguments
from compositional.core.hardware import choose
from compositional.data.grammar.folders import FOLDERS, TARGETS
from compositional.data.pairs.datasets import datasets
from compositional.experiments.seq2seq.settings import Settings, settings_for
from compositional.experiments.seq2seq.trials import Trial
from compositional.papers import recordings
from compositional.papers.kumon2025 import authors, calibration, evidence, experiments, pp_subj
from compositional.papers.kumon2025.cuts import cuts
from compositional.papers.kumon2025.transfer import transfer
from compositional.papers.recordings import Evidence

FOLDER = recordings.FOLDER / "cases"
OURS, THEIRS = "our language", "the authors' data"
PARTS = {  # What is recorded together, and its tables.
    "pp-iobj": ("accuracy", "calibration", "transfer"),
    "pp-subj": ("accuracy", "calibration"),
    "taught": ("calibration",),
    "differences": ("differences",),
    "cuts": ("cuts",),
    "taught-cuts": ("cuts",),
}
TABLES = ("accuracy", "calibration", "transfer", "differences", "cuts")


def compute(
    part: str,
    task: str,
    seed: int,
    data: Path | None = None,
    scale: str | Settings | None = None,
    device: str = "auto",
    only: str | None = None,
) -> Evidence:
    """One part's tables, or `only` one of them. `data` is the folder of the authors' files."""
    part, task = arguments.choice("part", part, PARTS), arguments.choice("task", task, TARGETS)
    pattern = "pp-subj" if part in ("pp-subj", "differences") else "pp-iobj"
    settings, hardware = evidence.wide(settings_for(scale)), choose(device)

    def trial_on(folder: Path | None) -> Trial:
        if folder is None:
            [found] = [each for each in datasets(task, None, settings) if each.pattern == pattern]
        elif (task, pattern) == ("sp", "pp-iobj"):
            found = authors.with_logical_forms(folder, settings)
        else:
            [found] = datasets(task, folder / FOLDERS[pattern], settings)
        return Trial(found, settings, seed, hardware)

    trial = trial_on(data)
    makers = {
        "accuracy": lambda: experiments.accuracy(trial),
        "calibration": lambda: (
            calibration.taught(trial) if part == "taught" else calibration.calibrated(trial, data)
        ),
        "transfer": lambda: transfer(trial),
        "differences": lambda: pp_subj.differences(trial_on(None), trial),
        "cuts": lambda: cuts(trial, taught=part == "taught-cuts"),
    }
    about = {
        "data": THEIRS if data else OURS,
        "models": {task: settings.describe(task)},
        "seeds": [seed],
        "hardware": str(hardware),
        "settings": asdict(settings),
    }
    return Evidence({name: makers[name]() for name in PARTS[part] if only in (None, name)}, about)


def gather(name: str, scale: str | Settings | None = None) -> Evidence:
    """A table of every run that has it, with the column `data`.

    At the standard scale they are the recorded runs. At any other, those of the two patterns on our
    language are computed now, but `quick` models have too little to lose for that. The accuracies
    of the paper's own tables are pooled with these.
    """
    name, settings = arguments.choice("table", name, TABLES), settings_for(scale)
    runs = [run for run in recordings.recorded_in(FOLDER) if name in run.tables][::-1]
    from_records = ["standard"] + ["quick"] * (name != "accuracy")
    if settings not in map(settings_for, from_records) and name not in ("differences", "cuts"):
        parts = [part for part in FOLDERS if name in PARTS[part] and name != "accuracy"]
        runs = [run for run in runs if run.about["data"] == THEIRS] + [
            compute(part, task, seed, scale=settings, only=name)
            for part in parts
            for task in TARGETS
            for seed in range(settings.seeds)
        ]
    tables = [run.tables[name] for run in runs]
    if name == "accuracy":
        earlier = [evidence.gather(each, settings) for each in (name, "authors_accuracy")]
        runs, tables = earlier + runs, [run.table for run in earlier] + tables
    rows = [table.assign(data=run.about["data"]) for run, table in zip(runs, tables, strict=True)]
    return Evidence({name: pd.concat(rows, ignore_index=True)}, {"runs": [r.about for r in runs]})
