"""The paper's Figure 4: accuracy with each concept scrubbed, beside a shuffled control."""

import functools
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from compositional.api.results import Results
from compositional.core import arguments
from compositional.core.hardware import Device, Dtype, choose
from compositional.core.workers import run_all
from compositional.data.pairs.concepts import Concept
from compositional.data.pairs.concepts import concepts as concepts_for
from compositional.data.pairs.datasets import datasets
from compositional.data.pairs.labels import ERASURES
from compositional.errors import InputError
from compositional.experiments.seq2seq.forecast import announce
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.scrubbing import run_and_scrub
from compositional.experiments.seq2seq.settings import Settings, settings_for
from compositional.experiments.seq2seq.trials import Trial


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
    runs: dict[tuple[str, str], Run]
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
    settings = settings_for(scale).resized(width, depth, heads, steps)
    hardware = choose(device, dtype)
    seed = arguments.whole_number("seed", seed, 0, 2**64 - 1)
    erasure = arguments.choice("erasure", erasure, ERASURES)
    sets = datasets(task, data, settings)
    if not all(each.gen for each in sets):
        raise InputError(f"{data} has no generalization set, so there is no subnetwork to scrub.")
    patterns = dict.fromkeys(each.pattern for each in sets)
    labelled = {p: concepts_for(p, concepts, settings, erasure, sets) for p in patterns}
    trials = [Trial(each, settings, seed, hardware) for each in sets]
    announce(trials)
    jobs = [functools.partial(run_and_scrub, t, labelled[t.data.pattern]) for t in trials]
    workers = len({each.task for each in sets})
    runs, items, checks = zip(*run_all(jobs, workers, hardware), strict=True)
    given = {"data": data and str(data), "concepts": concepts and str(concepts)}
    return Scrubbing(
        pd.concat(items, ignore_index=True).assign(erasure=erasure),
        settings,
        hardware,
        {"seed": seed, **given, "erasure": erasure},
        checks=pd.concat(checks, ignore_index=True).assign(erasure=erasure),
        runs={(run.task, run.pattern): run for run in runs},
        concepts={(p, each.name): each for p, some in labelled.items() for each in some},
    )
