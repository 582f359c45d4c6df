"""Score a base model, its subnetwork, and the subnetwork's controls."""

from dataclasses import replace

import pandas as pd

from compositional.core.cache import cached
from compositional.data.pairs.pair import Pair
from compositional.experiments.seq2seq.runs import MODELS, Run
from compositional.experiments.seq2seq.tallies import item_rows
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Transformer
from compositional.models.training import untrained


def scores(trial: Trial, run: Run) -> pd.DataFrame:
    """A row for each sentence, for the base model, the subnetwork and the controls."""
    data = trial.data

    def control(name: str, model: Transformer, pairs: list[Pair]) -> pd.DataFrame:
        # A control gets as many steps as the subnetwork took, and no choice among them.
        budget = replace(trial.settings.probing, steps=run.mask.step, patience=None)
        mask = trial.mask(name, model, pairs, {}, budget)
        return score(trial, replace(run, model=model, mask=mask), name)

    items = [score(trial, run, name) for name in (MODELS if data.gen else MODELS[:1])]
    if data.gen and data.task in trial.settings.mask_controls:
        words = (" ".join(run.model.source.words), " ".join(run.model.target.words))
        blank = untrained([words], run.model.size, trial.seed).to(trial.hardware.device)
        items += [
            control("in_distribution_mask", run.model, data.train[: len(data.gen_train)]),
            control("untrained_weights", blank.requires_grad_(False), data.gen_train),
        ]
    return pd.concat(items)


def score(trial: Trial, run: Run, name: str) -> pd.DataFrame:
    """Under any name but "base", the run's mask is applied."""
    data = trial.data
    splits = {split: pairs for split in ("test", "gen") if (pairs := getattr(data, split))}
    with run.acting_as(name if name == "base" else "subnetwork"):
        correct, _ = cached(
            "scores",
            [run.model.fingerprint(), splits, trial.hardware],
            lambda _: ({split: exact_match(run.model, some) for split, some in splits.items()}, {}),
        )
    rows = item_rows(run, correct, model=name)
    if data.cases:
        rows["case"] = [data.cases[splits[r.split][r.item][0]] for r in rows.itertuples()]
        rows = rows.sort_values(["split", "case"], ascending=[False, True], kind="stable")
    return rows.assign(weights_kept=1.0 if name == "base" else run.mask.kept)


def run_and_score(trial: Trial) -> tuple[Run, pd.DataFrame]:
    return (run := trial.run()), scores(trial, run)
