"""The table of each of Part II's experiments: recorded, or computed now.

There are two kinds of record. recorded/seq2seq has one for each experiment, over its tasks and
seeds. recorded/cases has the runs behind the book's answer, on further seeds and on the authors'
data: one for each data set, task, seed and `Part`. `gather` pools those.
"""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from compositional.core import arguments
from compositional.core.hardware import choose
from compositional.data.grammar.folders import TARGETS
from compositional.errors import InputError
from compositional.experiments.seq2seq.settings import Settings, settings_for
from compositional.experiments.seq2seq.trials import Trial, make_trials, run_trials
from compositional.papers import recordings
from compositional.papers.kumon2025 import authors, controls, experiments
from compositional.papers.kumon2025.ablations import ablations
from compositional.papers.kumon2025.erasure_controls import erasure_controls
from compositional.papers.kumon2025.transfer import transfer
from compositional.papers.recordings import Evidence

FOLDER = recordings.FOLDER / "seq2seq"
CASES_FOLDER = recordings.FOLDER / "cases"
OURS, THEIRS = "our language", "the authors' data"


class Experiment(NamedTuple):
    """How a table is made. In each field, None stands for all."""

    rows: Callable[..., pd.DataFrame]  # Of one trial.
    task: str | None = None
    pattern: str | None = None
    repeated: bool = False  # Over the scale's seeds. Otherwise it has seed 0.
    read_at: tuple[str, ...] | None = ("standard",)  # The scales at which its records serve.


_NOT_AT_PAPER = ("standard", "quick")  # A quick model gets too little right to lose any of it.
EXPERIMENTS = {
    "accuracy": Experiment(experiments.accuracy, repeated=True),
    "scrubbing": Experiment(experiments.scrubbing, repeated=True),
    "weights": Experiment(experiments.weights, repeated=True),
    "words": Experiment(experiments.word_probe, task="mt", repeated=True),
    "stages": Experiment(experiments.stages),
    "decoding": Experiment(experiments.decoding),
    "hints": Experiment(experiments.hints, pattern="pp-iobj"),
    "masks": Experiment(controls.masks, pattern="pp-iobj"),
    "erasers": Experiment(controls.erasers, task="mt", pattern="pp-iobj"),
    "widths": Experiment(controls.widths, task="mt", pattern="pp-iobj"),
    "depth": Experiment(controls.depth, task="mt", pattern="pp-iobj"),
    "calibration": Experiment(erasure_controls, repeated=True, read_at=_NOT_AT_PAPER),
    "transfer": Experiment(transfer, pattern="pp-iobj", repeated=True, read_at=_NOT_AT_PAPER),
    "cuts": Experiment(ablations, pattern="pp-iobj", read_at=None),
}
AUTHORS = ("authors_accuracy", "authors_scrubbing")  # Those two experiments, on their data.
POOLED = ("accuracy", "calibration", "transfer", "cuts")  # The tables that some part has.


class Part(NamedTuple):
    """The tables that are recorded together, for one data set, task and seed."""

    pattern: str
    tables: tuple[str, ...]
    trained_on_structure: bool = False  # Whether its model is the baseline that was.


PARTS = {
    "pp-iobj": Part("pp-iobj", ("accuracy", "calibration", "transfer")),
    "pp-subj": Part("pp-subj", ("accuracy", "calibration")),
    "cuts": Part("pp-iobj", ("cuts",)),
    "taught": Part("pp-iobj", ("calibration",), trained_on_structure=True),
    "taught-cuts": Part("pp-iobj", ("cuts",), trained_on_structure=True),
}


def gather(name: str, scale: str | Settings | None = None) -> Evidence:
    """An experiment's table. At the standard scale it is recorded, and at others computed now.

    Rows on the authors' data are always recorded ones. A table that is `POOLED` has the rows of
    every run, with the column `data`, and lists those runs in `about["runs"]`.
    """
    name = arguments.choice("table", name, [*EXPERIMENTS, *AUTHORS])
    settings = settings_for(scale)
    if name in AUTHORS:
        return recorded(name)
    read_at = EXPERIMENTS[name].read_at
    from_records = read_at is None or any(settings == settings_for(each) for each in read_at)
    if name not in POOLED:
        return recorded(name) if from_records else compute(name, settings)

    cases = [run for run in reversed(recordings.recorded_in(CASES_FOLDER)) if name in run.tables]
    if not from_records:
        cases = [run for run in cases if run.about["data"] == THEIRS]
    if name == "accuracy":
        ours = recorded(name) if from_records else compute(name, settings)
        return _pool(name, [ours, recorded("authors_accuracy"), *cases])
    return _pool(name, cases if from_records else [*cases, compute(name, settings)])


def recorded(name: str, folder: str | Path = FOLDER) -> Evidence:
    """The one record of this name, pooled with no other."""
    return recordings.open_recorded(arguments.path("folder", folder) / f"{name}.json")


def compute(
    name: str,
    scale: str | Settings | None = None,
    *,
    device: str = "auto",
    task: str | None = None,
    data: Path | None = None,
    concepts: Path | None = None,
) -> Evidence:
    """Run an experiment. With `data` in the authors' layout it runs on that, for one seed."""
    name = arguments.choice("table", name, EXPERIMENTS)
    experiment = EXPERIMENTS[name]
    if concepts and name != "scrubbing":
        raise InputError(f"concepts is for the table scrubbing, and not for {name}.")
    settings = _with_one_size(settings_for(scale))
    trials = make_trials(
        settings,
        choose(device),
        data=data,
        task=task or experiment.task,
        pattern=experiment.pattern,
        seeds=range(settings.seeds if experiment.repeated and not data else 1),
    )
    rows = functools.partial(experiment.rows, folder=concepts) if concepts else experiment.rows
    return _run({name: rows}, trials, THEIRS if data else OURS)


def compute_part(
    name: str,
    *,
    task: str,
    seed: int,
    data: Path | None = None,
    scale: str | Settings | None = None,
    device: str = "auto",
) -> Evidence:
    """Run one of the `PARTS`. `data` is the folder of all the authors' files."""
    part = PARTS[arguments.choice("part", name, PARTS)]
    task = arguments.choice("task", task, TARGETS)
    settings = _with_one_size(settings_for(scale))
    hardware = choose(device)
    source = authors.data_folder(data, task, part.pattern, settings) if data else nullcontext()
    with source as folder:
        trials = make_trials(
            settings, hardware, data=folder, task=task, pattern=part.pattern, seeds=[seed]
        )
    rows = {table: EXPERIMENTS[table].rows for table in part.tables}
    if part.trained_on_structure:
        rows = {t: functools.partial(own, trained_on_structure=True) for t, own in rows.items()}
    elif "calibration" in rows:
        rows["calibration"] = functools.partial(erasure_controls, authors_folder=data)
    return _run(rows, trials, THEIRS if data else OURS)


def _run(
    experiments: dict[str, Callable[[Trial], pd.DataFrame]], trials: list[Trial], data: str
) -> Evidence:
    if not trials:
        raise InputError(f"The data lacks the pattern for {', '.join(experiments)}.")
    tables = {}
    for name, experiment in experiments.items():
        # Much of the work comes after training, so it pays to give each trial a process.
        rows = run_trials(experiment, trials, workers=len(trials))
        tables[name] = pd.concat(rows, ignore_index=True)
    settings = trials[0].settings
    about = {
        "data": data,
        "models": {trial.data.task: settings.describe(trial.data.task) for trial in trials},
        "seeds": sorted({trial.seed for trial in trials}),
        "hardware": str(trials[0].hardware),
        "settings": asdict(settings),
    }
    return Evidence(tables, about)


def _pool(name: str, runs: list[Evidence]) -> Evidence:
    tables = []
    for run in runs:
        table = run.tables[name] if name in run.tables else run.tables[f"authors_{name}"]
        tables.append(table.assign(data=run.about["data"]))
    about = {"runs": [run.about for run in runs]}
    return Evidence({name: pd.concat(tables, ignore_index=True)}, about)


def _with_one_size(settings: Settings) -> Settings:
    """Parsing gets translation's model and schedule, for which a build of the book lacks time."""
    return replace(
        settings,
        architecture=dict.fromkeys(settings.architecture, settings.architecture["mt"]),
        training=dict.fromkeys(settings.training, settings.training["mt"]),
    )
