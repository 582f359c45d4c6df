"""A control and a pattern that the paper lacks. Each takes one trial, and gives its rows."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import product

import pandas as pd
import torch

from compositional.core.progress import progress
from compositional.data.grammar.sampling import MAX_PPS
from compositional.data.pairs.datasets import datasets, language
from compositional.experiments.seq2seq.generalization import score_models
from compositional.experiments.seq2seq.scrubbing import scrubbed_splits
from compositional.experiments.seq2seq.tallies import item_rows, tally
from compositional.experiments.seq2seq.trials import Trial
from compositional.methods.probes import probe
from compositional.methods.scrubbing import Encoded, fit_erasers
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Architecture, Transformer
from compositional.papers.kumon2025.experiments import central_concepts


def erasers(trial: Trial) -> pd.DataFrame:
    """Was it erased at all? Both erasers, with dropout on and off, on a model trained with it.

    `linear` and `mlp` are probes' R² for the true concept, at the site that the decoder reads.
    """
    task = trial.data.task
    with_dropout = replace(trial.settings.architecture[task], dropout=Architecture.dropout)
    trial = trial.with_settings(architecture={task: with_dropout})
    run = trial.train()
    model = run.model
    splits = scrubbed_splits(trial.data, trial.settings)
    erased = central_concepts(trial)
    arms = [("none", "none"), *product(("default", "exact"), ("none", "shuffled"))]
    conditions = list(product((False, True), erased, arms))

    tables = []
    for dropout, concept, (eraser, control) in progress(conditions, f"{trial}: erasers"):
        labels = concept.fitted.for_control(control, trial.seed)
        with run.acting_as("subnetwork"), _dropout(model, on=dropout, seed=trial.seed):
            fitted = None
            if eraser != "none":
                fitted = fit_erasers(model, labels, exact=eraser == "exact")
            with fitted.applied(model) if fitted else nullcontext():
                correct = {name: exact_match(model, examples) for name, examples in splits.items()}
            states = Encoded(model, concept.held_out.sentences).last_states(fitted)
        items = item_rows(
            run,
            correct,
            model="subnetwork",
            dropout=dropout,
            concept=concept.name,
            control=control,
            eraser=eraser,
        )
        rows = tally(items).assign(
            weights_kept=run.mask.kept,
            residual=max(fitted.residuals) if fitted else 1.0,
            linear=probe(states, concept.held_out.labels),
            mlp=probe(states, concept.held_out.labels, linear=False),
        )
        tables.append(rows)
    return pd.concat(tables)


def depth(trial: Trial) -> pd.DataFrame:
    """A third pattern: PPs nested more deeply than any in training."""
    corpus = language(trial.settings.sizes).hold_out("pp-depth", lambda s: s.pp_depth == MAX_PPS)
    [data] = datasets(trial.data.task, corpus, trial.settings)
    trial = replace(trial, data=data)
    return tally(score_models(trial, trial.train()))


@contextmanager
def _dropout(model: Transformer, *, on: bool, seed: int) -> Iterator[None]:
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        try:
            model.train(on)
            yield
        finally:
            model.eval()
