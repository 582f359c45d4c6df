"""The table of each of Part II's experiments.

A table of chapters 6 and 7 is computed for the translator, on our language and with seed 0.
Recorded runs of the parser, of other seeds and of the authors' data stand beside it. A table of the
appendix is only recorded. The `paper` scale computes every table, for the parser too. Each record
in recorded/seq2seq is of one table, data set, task and seed.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from compositional.core import arguments
from compositional.core.hardware import choose
from compositional.data.grammar.folders import FOLDERS, TARGETS
from compositional.errors import InputError
from compositional.experiments.seq2seq.settings import Settings, settings_for
from compositional.experiments.seq2seq.trials import Trial, make_trials, run_trials
from compositional.models.training import Training
from compositional.papers import recordings
from compositional.papers.kumon2025 import authors, controls, experiments
from compositional.papers.kumon2025.learning import learning
from compositional.papers.kumon2025.mechanism import mechanism
from compositional.papers.kumon2025.origins import OURS, THEIRS, pooled
from compositional.papers.kumon2025.word_probe import word_probe
from compositional.papers.recordings import Evidence

FOLDER = recordings.FOLDER / "seq2seq"
LONGER = 4  # A long run sees this many times the sentences of the usual one.


class Experiment(NamedTuple):
    """How a table is made."""

    rows: Callable[..., pd.DataFrame]  # Of one trial.
    patterns: tuple[str, ...] = tuple(FOLDERS)
    tasks: tuple[str, ...] = tuple(TARGETS)  # Those that it has.
    live_at: tuple[str, ...] = ("paper",)  # The scales at which a build computes it.
    long: bool = False  # Whether its model trains for `LONGER`.


_ALWAYS = ("quick", "standard", "paper")
_NOT_AT_QUICK = ("standard", "paper")  # A quick model gets too little right to ask how it does.
_IOBJ, _SUBJ = ("pp-iobj",), ("pp-subj",)
EXPERIMENTS = {
    "accuracy": Experiment(experiments.accuracy, live_at=_ALWAYS),
    "pruning": Experiment(experiments.pruning, _SUBJ, live_at=_ALWAYS),
    "learning": Experiment(learning, _IOBJ, tasks=("mt",), live_at=_NOT_AT_QUICK),
    "mechanism": Experiment(mechanism, _IOBJ, live_at=_NOT_AT_QUICK),
    "protocol": Experiment(experiments.protocol, _IOBJ, live_at=_ALWAYS),
    # The appendix's.
    "errors": Experiment(experiments.errors, _IOBJ),
    "weights": Experiment(experiments.weights),
    "scrubbing": Experiment(experiments.scrubbing),
    "stages": Experiment(experiments.stages, long=True),
    "stage_pairs": Experiment(experiments.stage_pairs, _IOBJ, long=True),
    "words": Experiment(word_probe, _IOBJ, tasks=("mt",)),
    "hints": Experiment(experiments.hints, _IOBJ),
    "hint_pairs": Experiment(experiments.hint_pairs, _IOBJ),
    "decoding": Experiment(experiments.decoding),
    "erasers": Experiment(controls.erasers, _IOBJ, tasks=("mt",)),
    "depth": Experiment(controls.depth, _IOBJ, tasks=("mt",)),
}


def gather(name: str, scale: str | Settings | None = None) -> Evidence:
    """An experiment's table: the rows that this build computes, if any, and then the recorded ones.

    Its columns `data`, `origin` and `scale` tell them apart, and `about["runs"]` lists the runs.
    """
    name = arguments.choice("table", name, EXPERIMENTS)
    settings = settings_for(scale)
    runs = recorded(name)
    if settings.name in EXPERIMENTS[name].live_at:
        live = compute(name, settings, task=None if settings.name == "paper" else "mt")
        runs = [live, *(run for run in runs if not _repeats(live, run))]
    if not runs:
        raise InputError(f"There is no recorded run of the table {name}.")
    return pooled(runs)


def _repeats(live: Evidence, record: Evidence) -> bool:
    """Whether this build has computed the record's own data set, seed and tasks."""
    is_same = all(live.about[key] == record.about[key] for key in ("data", "seeds"))
    return is_same and set(record.about["models"]) <= set(live.about["models"])


def recorded(name: str, folder: str | Path = FOLDER) -> list[Evidence]:
    """Each recorded run of one table, with those on our language first."""
    root = arguments.path("folder", folder) / name
    paths = [*sorted(root.glob("ours-*.json")), *sorted(root.glob("authors-*.json"))]
    return [recordings.open_recorded(path) for path in paths]


def record_name(name: str, *, task: str, seed: int, on_authors_data: bool) -> Path:
    """Where a run's JSON file belongs, inside a folder of records."""
    return Path(name, f"{'authors' if on_authors_data else 'ours'}-{task}-{seed}.json")


def compute(
    name: str,
    scale: str | Settings | None = None,
    *,
    task: str | None = None,
    seed: int = 0,
    data: Path | None = None,
    device: str = "auto",
) -> Evidence:
    """Run an experiment on our language. `data` is instead the folder of all the authors' files."""
    experiment = EXPERIMENTS[arguments.choice("table", name, EXPERIMENTS)]
    settings = settings_for(scale)
    if experiment.long:
        longer = {own: _long(schedule) for own, schedule in settings.training.items()}
        settings = replace(settings, training=longer)
    hardware = choose(device)
    tasks = experiment.tasks if task is None else [arguments.choice("task", task, TARGETS)]
    rows, patterns = experiment.rows, experiment.patterns
    if data and name == "scrubbing":  # With their own labels, which need not cover both patterns.
        rows = functools.partial(rows, folder=data)
        patterns = tuple(each for each in patterns if (data / "scrub" / FOLDERS[each]).is_dir())

    trials: list[Trial] = []
    for pattern in patterns:
        for own in tasks:
            with ExitStack() as stack:
                folder = None
                if data:
                    folder = stack.enter_context(authors.data_folder(data, own, pattern, settings))
                trials += make_trials(
                    settings, hardware, data=folder, task=own, pattern=pattern, seeds=[seed]
                )
    if not trials:
        raise InputError(f"The data lacks what the table {name} needs.")
    about = {
        "data": THEIRS if data else OURS,
        "models": {own: settings.describe(own) for own in tasks},
        "seeds": [seed],
        "hardware": str(hardware),
        "settings": asdict(settings),
    }
    return Evidence({name: pd.concat(run_trials(rows, trials), ignore_index=True)}, about)


def _long(usual: Training) -> Training:
    """A longer schedule with a level rate, as the paper's has. That one is left as it is."""
    if not usual.cool_down:
        return usual
    # Rate times decay, summed over the steps, stays near what it was.
    return replace(
        usual,
        steps=usual.steps * LONGER // 2,
        batch_size=usual.batch_size * 2,
        rate=usual.rate / 3,
        cool_down=0,
    )


def leading(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that a chapter leads with: this build's, or with none, the first recorded seed's."""
    ours = table[table["data"] == OURS]
    return ours[ours["seed"] == ours["seed"].min()]
