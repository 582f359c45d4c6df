"""Train a model from scratch, and find its subnetworks: Kumon and Yanaka's Table 2."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from compositional.api.results import MAX_SEED, Results, path_or_none
from compositional.core import arguments
from compositional.core.hardware import Device, Dtype, choose
from compositional.core.modes import usual_modes
from compositional.data.grammar.corpus import Corpus
from compositional.data.pairs.datasets import Dataset
from compositional.experiments.seq2seq.generalization import score_models, skipped_controls
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.settings import Settings, settings_for
from compositional.experiments.seq2seq.summaries import accuracy_summary
from compositional.experiments.seq2seq.tallies import tally, with_constructions
from compositional.experiments.seq2seq.trials import Trial, make_trials, run_trials


@dataclass(frozen=True, eq=False, repr=False)
class Generalization(Results):
    """What `generalize` found.

    - `items`: a DataFrame with a row for each sentence and condition, and whether it was `correct`.
    - `constructions`: the rows of `table`, for each construction of the generalization set.
    - `runs`: a `Run` for each `(task, pattern)`.
    - `settings`: the scale's, as a frozen dataclass. Change a copy with `dataclasses.replace`, and
      pass it as `scale`.
    - `datasets`: for each of those, the (source, target) pairs in `train`, `test` and `gen`.
    - `skipped`: a sentence for each control that was not run, with the reason.
    """

    datasets: dict[tuple[str, str], Dataset]
    skipped: list[str]

    def summary(self) -> str:
        """The text that the command prints."""
        where = f"at scale {self.settings.name}, on {self.hardware}"
        return accuracy_summary(self.table, where, self.skipped, self.constructions)

    def save(self, folder: str | Path) -> None:
        """Write accuracy.csv, constructions.csv, a file for each run, and generalize.json."""
        self._save(folder, "generalize", {"accuracy.csv": self.table}, with_runs=True)


@usual_modes()
def generalize(
    task: str | None = None,
    *,
    data: str | Path | Corpus | None = None,
    scale: str | Settings | None = None,
    seed: int = 0,
    device: Device = "auto",
    dtype: Dtype = "auto",
    width: int | None = None,
    depth: int | None = None,
    heads: int | None = None,
    steps: int | None = None,
) -> Generalization:
    """Train a model, find a subnetwork for each pattern, and score them by exact match.

    `task` is "mt", "sp", or None for both. `data` is a corpus, or a folder in the authors' layout
    or that of COGS; without it, our language is used. `width`, `depth`, `heads` and `steps` replace
    the scale's. They and the rest are as for [the command](commands.md#generalize-and-scrub).

    Below the `paper` scale a mask [stops early](methods.md#departures-from-the-paper). Where no
    pruning helps on the validation sentences, the subnetwork can be the whole model.

    >>> from compositional import parse
    >>> run = generalize("mt", scale="quick").runs["mt", "pp-iobj"]
    >>> sentence = parse("Emma found a hat.")
    >>> run.output(sentence.english, "subnetwork") == sentence.japanese
    True
    """
    settings = settings_for(scale).resized(width=width, depth=depth, heads=heads, steps=steps)
    settings = settings.for_data(data)
    hardware = choose(device, dtype)
    seed = arguments.whole_number("seed", seed, 0, MAX_SEED)
    trials = make_trials(settings, hardware, data=data, task=task, seeds=[seed])
    runs, items = zip(*run_trials(_train_and_score, trials), strict=True)
    data_name = "a corpus" if isinstance(data, Corpus) else path_or_none(data)
    skipped = skipped_controls([trial.data for trial in trials], settings)
    of_gen = [with_constructions(own, trial.data) for own, trial in zip(items, trials, strict=True)]
    return Generalization(
        constructions=tally(pd.concat(of_gen)),
        items=pd.concat(items, ignore_index=True),
        settings=settings,
        hardware=hardware,
        arguments={"seed": seed, "data": data_name, "skipped": skipped},
        runs={(run.task, run.pattern): run for run in runs},
        datasets={(trial.data.task, trial.data.pattern): trial.data for trial in trials},
        skipped=skipped,
    )


def _train_and_score(trial: Trial) -> tuple[Run, pd.DataFrame]:
    run = trial.train()
    return run, score_models(trial, run)
