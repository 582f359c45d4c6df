"""Each further experiment's table: recorded, or computed now."""

import functools
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from compositional.core import arguments
from compositional.core.hardware import Hardware, choose
from compositional.core.workers import run_all
from compositional.data.pairs.datasets import datasets, language
from compositional.errors import InputError
from compositional.experiments.seq2seq.forecast import Work, announce
from compositional.experiments.seq2seq.settings import Settings, settings_for
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.seq2seq.transformer import Architecture
from compositional.models.training import STAGES
from compositional.papers import recordings
from compositional.papers.kumon2025 import controls, experiments
from compositional.papers.recordings import Evidence

FOLDER = recordings.FOLDER / "seq2seq"
AUTHORS = ("authors_accuracy", "authors_scrubbing")


class Experiment(NamedTuple):
    rows: Callable[..., pd.DataFrame]
    task: str | None = None  # None is for both, here and below.
    pattern: str | None = None
    repeated: bool = False  # Over the scale's seeds. Otherwise it has seed 0.


EXPERIMENTS = {
    "accuracy": Experiment(experiments.accuracy, repeated=True),
    "scrubbing": Experiment(experiments.scrubbing, repeated=True),
    "weights": Experiment(experiments.weights, repeated=True),
    "words": Experiment(experiments.words, "mt", repeated=True),
    "stages": Experiment(experiments.stages),
    "decoding": Experiment(experiments.decoding),
    "hints": Experiment(experiments.hints, pattern="pp-iobj"),
    "masks": Experiment(controls.masks, pattern="pp-iobj"),
    "position": Experiment(controls.position, pattern="pp-iobj", repeated=True),
    "erasers": Experiment(controls.erasers, "mt", "pp-iobj"),
    "widths": Experiment(controls.widths, "mt", "pp-iobj"),
    "depth": Experiment(controls.depth, "mt", "pp-iobj"),
}


def gather(name: str, scale: str | Settings | None = None) -> Evidence:
    """At the standard scale, the recorded table. At any other, it is computed now.

    The tables on the authors' data are always the recorded ones.
    """
    name, settings = arguments.choice("table", name, [*EXPERIMENTS, *AUTHORS]), settings_for(scale)
    if name in AUTHORS or settings == settings_for("standard"):
        return recorded(name)
    return compute(name, settings)


def recorded(name: str, folder: str | Path = FOLDER) -> Evidence:
    return recordings.open_recorded(arguments.path("folder", folder) / f"{name}.json")


def compute(
    name: str,
    scale: str | Settings | None = None,
    device: str = "auto",
    data: Path | None = None,
    concepts: Path | None = None,
    task: str | None = None,
) -> Evidence:
    """With `data` in the authors' layout, "accuracy" and "scrubbing" run on that, for one seed."""
    experiment = EXPERIMENTS[arguments.choice("table", name, EXPERIMENTS)]
    if concepts and name != "scrubbing":
        raise InputError(f"concepts is for the table scrubbing, and not for {name}.")
    settings, hardware = wide(settings_for(scale)), choose(device)
    seeds = list(range(settings.seeds if experiment.repeated and not data else 1))
    sets = datasets(task or experiment.task, data, settings)
    trials = [
        Trial(each, settings, seed, hardware)
        for each in sets
        for seed in seeds
        if experiment.pattern in (None, each.pattern)
    ]
    jobs = [functools.partial(experiment.rows, each, *filter(None, [concepts])) for each in trials]
    announce(trials)
    rows = run_all(jobs, len(jobs), hardware)
    about = {
        "data": "the authors' data" if data else "our language",
        "models": {each.data.task: settings.describe(each.data.task) for each in trials},
        "seeds": seeds,
        "hardware": str(hardware),
        "settings": asdict(settings),
    }
    return Evidence({name: pd.concat(rows, ignore_index=True)}, about)


def workload(settings: Settings, hardware: Hardware) -> list[Work]:
    """All that `generalize` and these experiments train, where none of them is recorded."""
    sets = {each.task: each for each in datasets(None, None, settings)}
    patterns, work = len(language(settings.sizes).gen), []
    for task, data in sets.items():
        size = settings.architecture[task]
        models = settings.seeds + 1  # And one with hints.
        masks = patterns * (settings.seeds + len(STAGES) - 1) + 1  # And one for wrong targets.
        masks += 2 * (patterns if task in settings.mask_controls else 1)
        if task == "mt":  # Other widths, a third pattern, and dropout.
            others = len(set(settings.widths) - {size.width}) + 1
            others += size.dropout != Architecture.dropout
            models, masks = models + others, masks + others + 2 * (task in settings.mask_controls)
        work.append(Work(Trial(data, settings, 0, hardware), models, masks))
    return work


def wide(settings: Settings) -> Settings:
    """Parsing gets translation's model and schedule, for which a build of the book lacks time."""
    size, schedule = settings.architecture["mt"], settings.training["mt"]
    return replace(
        settings,
        architecture=dict.fromkeys(settings.architecture, size),
        training=dict.fromkeys(settings.training, schedule),
    )
