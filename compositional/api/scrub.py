"""The paper's Figure 4: accuracy with each concept scrubbed, with a check of each eraser."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from compositional.api.results import MAX_SEED, Results, path_or_none
from compositional.core import arguments
from compositional.core.hardware import Device, Dtype, choose
from compositional.core.modes import usual_modes
from compositional.data.pairs.concepts import Concept
from compositional.data.pairs.concepts import concepts as concepts_for
from compositional.data.pairs.labels import ERASURES
from compositional.errors import InputError
from compositional.experiments.seq2seq.eraser_checks import (
    check_erasers,
    lacking_pairs,
    on_whole_splits,
    unchecked,
    with_verdicts,
)
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.scrubbing import check_erasure, score_scrubbed
from compositional.experiments.seq2seq.settings import Settings, settings_for
from compositional.experiments.seq2seq.summaries import scrubbing_summary
from compositional.experiments.seq2seq.tallies import tally, with_constructions
from compositional.experiments.seq2seq.trials import Trial, make_trials, run_trials


@dataclass(frozen=True, eq=False, repr=False)
class Scrubbing(Results):
    """What `scrub` found.

    - `items`: a DataFrame with a row for each sentence and condition, and whether it was `correct`.
    - `constructions`: the rows of `table`, for each construction of the generalization set.
    - `runs`: a `Run` for each `(task, pattern)`.
    - `settings`: the scale's, as a frozen dataclass. Change a copy with `dataclasses.replace`, and
      pass it as `scale`.
    - `checks`: the rows of [`erasure_checks.csv`](formats.md#results).
    - `controls`: those of `erasure_controls.csv`, which has each draw of the matched control, and
      the sentences that lack the concept.
    - `verdicts`: the verdict on each erasure, with its effect. `table` has these columns too.
    - `concepts`: for each `(pattern, concept)`, the `sentences` and `labels` on which the erasers
      were `fitted`, and those that were `held_out`.
    """

    checks: pd.DataFrame
    controls: pd.DataFrame
    verdicts: pd.DataFrame
    concepts: dict[tuple[str, str], Concept]

    @property
    def table(self) -> pd.DataFrame:
        """The items, tallied, with the [columns of the CSV file](formats.md#results)."""
        return with_verdicts(tally(self.items), self.verdicts.assign(construction=None))

    def summary(self) -> str:
        """The text that the command prints."""
        erasure = self.arguments["erasure"]
        where = f"with {erasure} erasers, at scale {self.settings.name}, on {self.hardware}"
        return scrubbing_summary(self.table, where)

    def save(self, folder: str | Path) -> None:
        """Write scrubbing.csv, constructions.csv, two tables of checks, and scrub.json."""
        tables = {"scrubbing.csv": self.table, "erasure_checks.csv": self.checks}
        if self.arguments["check"]:
            tables["erasure_controls.csv"] = self.controls
        self._save(folder, "scrub", tables)


@usual_modes()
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
    erasure: str = "conditional",
    check: bool = True,
) -> Scrubbing:
    """Erase each concept from the base model and the subnetwork, and score what is left.

    The models are those of `generalize` with the same arguments. `data` and `concepts` are
    folders in the authors' layout; without them, our language is used. `erasure` is
    ["conditional"](methods.md#conditional-erasure), or "plain" for the paper's LEACE. The rest is
    as for [the command](commands.md#generalize-and-scrub).

    Each eraser is [checked](methods.md#the-check-of-an-eraser), and one that fails is "not tested".
    With `check=False`, as in the paper, every one is.
    """
    if data is not None and concepts is None:
        raise InputError("Scrubbing your own data needs labels too: give a concepts folder.")
    settings = settings_for(scale).resized(width=width, depth=depth, heads=heads, steps=steps)
    hardware = choose(device, dtype)
    seed = arguments.whole_number("seed", seed, 0, MAX_SEED)
    erasure = arguments.choice("erasure", erasure, ERASURES)
    check = arguments.flag("check", check)
    trials = make_trials(settings, hardware, data=data, task=task, seeds=[seed])
    sets = [trial.data for trial in trials]
    if not all(dataset.gen for dataset in sets):
        raise InputError(f"{data} has no generalization set, so there is no subnetwork to scrub.")
    by_pattern = {
        pattern: concepts_for(pattern, concepts, settings, erasure, sets)
        for pattern in dict.fromkeys(dataset.pattern for dataset in sets)
    }
    experiment = functools.partial(_train_and_scrub, concepts=by_pattern, check=check)
    runs, items, checks, verdicts, controls = zip(*run_trials(experiment, trials), strict=True)
    of_gen = [with_constructions(own, data) for own, data in zip(items, sets, strict=True)]
    by_construction = tally(pd.concat(of_gen).assign(erasure=erasure))
    every_verdict = pd.concat(verdicts)
    return Scrubbing(
        constructions=with_verdicts(by_construction, every_verdict),
        items=pd.concat(items, ignore_index=True).assign(erasure=erasure),
        settings=settings,
        hardware=hardware,
        arguments={
            "seed": seed,
            "data": path_or_none(data),
            "concepts": path_or_none(concepts),
            "erasure": erasure,
            "check": check,
        },
        runs={(run.task, run.pattern): run for run in runs},
        checks=pd.concat(checks, ignore_index=True).assign(erasure=erasure),
        controls=pd.concat(controls, ignore_index=True).assign(erasure=erasure),
        verdicts=on_whole_splits(every_verdict),
        concepts={
            (pattern, concept.name): concept
            for pattern, own in by_pattern.items()
            for concept in own
        },
    )


class _Scrubbed(NamedTuple):
    """One trial's part of each field of `Scrubbing`."""

    run: Run
    items: pd.DataFrame
    checks: pd.DataFrame
    verdicts: pd.DataFrame
    controls: pd.DataFrame


def _train_and_scrub(trial: Trial, concepts: dict[str, list[Concept]], check: bool) -> _Scrubbed:
    """`concepts` has those of each pattern."""
    run = trial.train()
    erased = concepts[trial.data.pattern]
    checks = check_erasure(trial, run, erased)
    items = score_scrubbed(trial, run, [None, *erased])
    if not check:
        return _Scrubbed(run, items, checks, unchecked(items, trial.data), controls=pd.DataFrame())
    lacking = [lacking_pairs(concept, trial.data, trial.settings) for concept in erased]
    verdicts, controls = check_erasers(trial, run, erased, lacking)
    return _Scrubbed(run, items, checks, verdicts, controls)
