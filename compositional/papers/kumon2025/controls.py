"""Controls and patterns that the paper lacks. Each takes one trial, and gives its rows."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import product

import pandas as pd
import torch

from compositional.core.progress import progress
from compositional.data.grammar.attachment import misattached
from compositional.data.grammar.sampling import MAX_PPS
from compositional.data.pairs.datasets import datasets, language, pairs
from compositional.experiments.seq2seq.generalization import score, scores
from compositional.experiments.seq2seq.scrubbing import scrubbed
from compositional.experiments.seq2seq.tallies import item_rows, tally
from compositional.experiments.seq2seq.trials import Trial
from compositional.methods.probes import probe
from compositional.methods.scrubbing import Encoded, fit_erasers
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Architecture, Transformer
from compositional.papers.kumon2025.experiments import central_concepts


def masks(trial: Trial) -> pd.DataFrame:
    """Can a mask teach anything? Seek a subnetwork, by the same rule, for wrong targets."""
    data = trial.data
    sentences = language(trial.settings.sizes).gen[data.pattern]
    wrong = dict(pairs([misattached(sentence) for sentence in sentences], data.task))
    parts = {name: getattr(data, name) for name in ("gen_train", "gen_dev", "gen")}
    misled = trial.with_data(**{k: [(s, wrong[s]) for s, _ in some] for k, some in parts.items()})
    run = trial.run()
    tables = [
        scores(trial.with_settings(mask_controls=(data.task,)), run).assign(targets="right"),
        score(misled, run, "base").assign(targets="wrong"),
        score(misled, misled.run(run.model), "subnetwork").assign(targets="wrong"),
    ]
    return tally(pd.concat(tables))


def position(trial: Trial) -> pd.DataFrame:
    """Is it syntax that was erased, or position?"""
    return tally(
        scrubbed(
            trial,
            trial.run(),
            [None, *central_concepts(trial.data.pattern, trial.settings)],
            ("none", "shuffled", "position"),
        )
    )


def erasers(trial: Trial) -> pd.DataFrame:
    """Was it erased at all? Both erasers, with dropout on and off, on a model trained with it.

    `linear` and `mlp` are probes' R² for the true concept, at the site that the decoder reads.
    """
    task, size = trial.data.task, trial.settings.architecture[trial.data.task]
    trial = trial.with_settings(architecture={task: replace(size, dropout=Architecture.dropout)})
    run, tables = trial.run(), []
    splits = {name: getattr(trial.data, name)[:n] for name, n in trial.settings.scrubbed.items()}
    arms = [("none", "none"), *product(("default", "exact"), ("none", "shuffled"))]
    conditions = list(
        product((False, True), central_concepts(trial.data.pattern, trial.settings), arms)
    )
    for dropout, concept, (eraser, control) in progress(conditions, f"{trial}: erasers"):
        model, labels = run.model, concept.fitted.under(control, trial.seed)
        with run.acting_as("subnetwork"), _dropout(model, dropout, trial.seed):
            found = (
                None if eraser == "none" else fit_erasers(model, labels, None, eraser == "exact")
            )
            with found.applied(model) if found else nullcontext():
                correct = {name: exact_match(model, some) for name, some in splits.items()}
            *_, x = Encoded(model, concept.held_out.sentences).states(found)
        condition = {"concept": concept.name, "control": control, "eraser": eraser}
        tables.append(
            tally(item_rows(run, correct, model="subnetwork", dropout=dropout, **condition)).assign(
                weights_kept=run.mask.kept,
                residual=max(found.residuals) if found else 1.0,
                linear=probe(x, concept.held_out.labels),
                mlp=probe(x, concept.held_out.labels, linear=False),
            )
        )
    return pd.concat(tables)


def widths(trial: Trial) -> pd.DataFrame:
    """How much is the model's size?"""
    tables = []
    for width in trial.settings.widths:
        each = replace(trial, settings=trial.settings.resized(width=width))
        rows = scrubbed(
            each, each.run(), [None, *central_concepts(each.data.pattern, each.settings)]
        )
        tables.append(rows.assign(width=width))
    return tally(pd.concat(tables))


def depth(trial: Trial) -> pd.DataFrame:
    """A third pattern: PPs nested more deeply than any in training."""
    corpus = language(trial.settings.sizes).hold_out("pp-depth", lambda s: s.pp_depth == MAX_PPS)
    [data] = datasets(trial.data.task, corpus, trial.settings)
    trial = replace(trial, data=data)
    return tally(scores(trial, trial.run()))


@contextmanager
def _dropout(model: Transformer, on: bool, seed: int) -> Iterator[None]:
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        try:
            model.train(on)
            yield
        finally:
            model.eval()
