"""Exact match of a base model, of its subnetwork, and of the subnetwork's two controls."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.data.pairs import Pair
from compositional.data.pairs.datasets import Dataset
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.settings import Settings
from compositional.experiments.seq2seq.tallies import item_rows, weights_kept
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Transformer


def score_models(trial: Trial, run: Run) -> pd.DataFrame:
    """A row for each sentence and model: the base model, the subnetwork and the controls."""
    tables = [score_model(trial, run, "base")]
    if trial.data.gen:
        tables.append(score_model(trial, run, "subnetwork"))
        if trial.data.task in trial.settings.mask_controls:
            for name, control in mask_controls(trial, run).items():
                tables.append(score_model(trial, control, "subnetwork").assign(model=name))
    return pd.concat(tables)


def skipped_controls(sets: Sequence[Dataset], settings: Settings) -> list[str]:
    """A sentence for each data set on which `score_models` runs no control, with the reason."""
    controls = "in_distribution_mask and untrained_weights"
    sentences = []
    for data in sets:
        if not data.gen:
            sentences.append(
                f"The subnetwork and its controls, {controls}, were skipped for {data.task} on"
                f" {data.pattern}: it has no generalization set to train a mask on."
            )
        elif data.task not in settings.mask_controls:
            sentences.append(
                f"The controls {controls} were skipped for {data.task}: to save time, the scale's"
                " mask_controls leaves that task out."
            )
    return list(dict.fromkeys(sentences))


def mask_controls(trial: Trial, run: Run) -> dict[str, Run]:
    """By name: a mask that is trained on in-distribution sentences, and one on random weights."""
    # A control gets as many steps as the subnetwork took, and no choice among them.
    probing = replace(trial.settings.probing, steps=run.mask.step, patience=None)

    def control(name: str, model: Transformer, pairs: list[Pair]) -> Run:
        return replace(run, model=model, mask=trial.mask(name, model, pairs, {}, probing))

    random_model = trial.untrained(like=run.model)
    held_out = trial.data.gen_train
    in_distribution = trial.data.train[: len(held_out)]
    return {
        "in_distribution_mask": control("in_distribution_mask", run.model, in_distribution),
        "untrained_weights": control("untrained_weights", random_model, held_out),
    }


def score_model(trial: Trial, run: Run, model: str) -> pd.DataFrame:
    """A row for each sentence, for the run's "base" model or its "subnetwork"."""
    data = trial.data
    splits = {name: pairs for name, pairs in [("test", data.test), ("gen", data.gen)] if pairs}

    def compute(_: Checkpoint) -> Result:
        return {name: exact_match(run.model, pairs) for name, pairs in splits.items()}, {}

    with run.acting_as(model):
        correct, _ = cached("scores", [run.model.fingerprint(), splits, trial.hardware], compute)
    rows = item_rows(run, correct, model=model)
    if data.cases:
        rows["case"] = [data.cases[source] for pairs in splits.values() for source, _ in pairs]
        rows = rows.sort_values(["split", "case"], ascending=[False, True], kind="stable")
    return rows.assign(weights_kept=weights_kept(run, model))
