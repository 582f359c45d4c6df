"""The paper's Figure 4: accuracy with each concept scrubbed, beside a shuffled control."""

import functools
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from compositional.api.results import MAX_SEED, Results, path_or_none
from compositional.core import arguments
from compositional.core.hardware import Device, Dtype, choose
from compositional.data.pairs.concepts import Concept
from compositional.data.pairs.concepts import concepts as concepts_for
from compositional.data.pairs.labels import ERASURES
from compositional.errors import InputError
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.scrubbing import check_erasure, score_scrubbed
from compositional.experiments.seq2seq.settings import Settings, settings_for
from compositional.experiments.seq2seq.trials import Trial, make_trials, run_trials


@dataclass(frozen=True, eq=False, repr=False)
class Scrubbing(Results):
    """What `scrub` found.

    - `items`: a DataFrame with a row for each sentence and condition, and whether it was `correct`.
    - `runs`: a `Run` for each `(task, pattern)`.
    - `settings`: the scale's, as a frozen dataclass. Change a copy with `dataclasses.replace`, and
      pass it as `scale`.
    - `checks`: the rows of [`erasure_checks.csv`](formats.md#results).
    - `concepts`: for each `(pattern, concept)`, the `sentences` and `labels` on which the erasers
      were `fitted`, and those that were `held_out`.
    """

    checks: pd.DataFrame
    concepts: dict[tuple[str, str], Concept]

    def save(self, folder: str | Path) -> None:
        """Write scrubbing.csv, erasure_checks.csv and scrub.json."""
        tables = {"scrubbing.csv": self.table, "erasure_checks.csv": self.checks}
        self._save(arguments.folder("folder", folder), "scrub", tables)


def scrub(
    task: str | None = None,
    *,
    data: str | Path | None = None,
    concepts: str | Path | None = None,
    scale: str | Settings | None = None,
    seed: int = 0,
    device: Device = "auto",
    dtype: Dtype = "auto",
    width: int | None = None,
    depth: int | None = None,
    heads: int | None = None,
    steps: int | None = None,
    erasure: str = "plain",
) -> Scrubbing:
    """Erase each concept from the base model and the subnetwork, and score what is left.

    The models are those of `generalize` with the same arguments. `data` and `concepts` are
    folders in the authors' layout; without them, our language is used. `erasure` is "plain" or
    ["conditional"](seq2seq.md#conditional-erasure). The rest is as for
    [the command](commands.md#scrub).
    """
    if data is not None and concepts is None:
        raise InputError("Scrubbing your own data needs labels too: give a concepts folder.")
    settings = settings_for(scale).resized(width=width, depth=depth, heads=heads, steps=steps)
    hardware = choose(device, dtype)
    seed = arguments.whole_number("seed", seed, 0, MAX_SEED)
    erasure = arguments.choice("erasure", erasure, ERASURES)
    trials = make_trials(settings, hardware, data=data, task=task, seeds=[seed])
    sets = [trial.data for trial in trials]
    if not all(dataset.gen for dataset in sets):
        raise InputError(f"{data} has no generalization set, so there is no subnetwork to scrub.")
    by_pattern = {
        pattern: concepts_for(pattern, concepts, settings, erasure, sets)
        for pattern in dict.fromkeys(dataset.pattern for dataset in sets)
    }
    experiment = functools.partial(_train_and_scrub, concepts=by_pattern)
    runs, items, checks = zip(*run_trials(experiment, trials), strict=True)
    return Scrubbing(
        items=pd.concat(items, ignore_index=True).assign(erasure=erasure),
        settings=settings,
        hardware=hardware,
        arguments={
            "seed": seed,
            "data": path_or_none(data),
            "concepts": path_or_none(concepts),
            "erasure": erasure,
        },
        runs={(run.task, run.pattern): run for run in runs},
        checks=pd.concat(checks, ignore_index=True).assign(erasure=erasure),
        concepts={
            (pattern, concept.name): concept
            for pattern, own in by_pattern.items()
            for concept in own
        },
    )


def _train_and_scrub(
    trial: Trial, concepts: dict[str, list[Concept]]
) -> tuple[Run, pd.DataFrame, pd.DataFrame]:
    """The run, its items and its checks. `concepts` has those of each pattern."""
    run = trial.train()
    erased = concepts[trial.data.pattern]
    checks = check_erasure(trial, run, erased)
    return run, score_scrubbed(trial, run, [None, *erased]), checks
