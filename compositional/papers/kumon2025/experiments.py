"""The paper's experiments. Each takes one trial, and gives its rows of a table."""

from dataclasses import replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.data.grammar import corpus
from compositional.data.grammar.attachment import attachment
from compositional.data.grammar.constructions import UNDIVIDED, construction
from compositional.data.grammar.folders import FOLDERS
from compositional.data.pairs import Pair
from compositional.data.pairs.concepts import Concept, concepts
from compositional.data.pairs.datasets import Dataset, language, pairs
from compositional.data.pairs.parsed import parsed
from compositional.experiments.seq2seq.generalization import score_model, score_models
from compositional.experiments.seq2seq.runs import MODELS, Run
from compositional.experiments.seq2seq.scrubbing import score_scrubbed
from compositional.experiments.seq2seq.tallies import (
    run_columns,
    tally,
    with_constructions,
)
from compositional.experiments.seq2seq.trials import Trial
from compositional.methods.masks import stopping_rule
from compositional.models.seq2seq.decoding import decode
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Transformer
from compositional.models.training import STAGES
from compositional.papers.kumon2025 import minimal_pairs

BEAM = 5


def tally_each(items: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """The tally of each split, as the `construction` "all", and then of each construction."""
    tables = [tally(items.assign(construction=UNDIVIDED))]
    if data.pattern in FOLDERS:
        tables.append(tally(with_constructions(items, data)))
    return pd.concat(tables, ignore_index=True)


def accuracy(trial: Trial) -> pd.DataFrame:
    """Table 2. For pp-subj it also has the `last_mask`, which the paper's rule would take."""
    items = [score_models(trial.with_settings(mask_controls=()), trial.train())]
    if trial.data.pattern == "pp-subj":
        last = score_model(trial, _by_the_papers_rule(trial).train(), "subnetwork")
        items.append(last.assign(model="last_mask"))
    return tally_each(pd.concat(items), trial.data)


def pruning(trial: Trial) -> pd.DataFrame:
    """Each check of a mask that trains to its last step, and which rule would take it."""
    history = _by_the_papers_rule(trial).train().mask.history
    within_tolerance = replace(trial.settings.probing, patience=len(history))
    rows = pd.DataFrame(history)
    rows["ours"] = rows["step"] == stopping_rule(history, within_tolerance)["step"]
    rows["last"] = rows["step"] == rows["step"].max()
    return rows.assign(task=trial.data.task, pattern=trial.data.pattern, seed=trial.seed)


def errors(trial: Trial) -> pd.DataFrame:
    """A count of each model's outputs, by construction and by what they do with the PP."""
    run = trial.train()
    held_out = list(islice(parsed(trial.data.gen), trial.settings.decoded))
    examples = [pair for _, pair in held_out]
    rows = []
    for model in MODELS:
        with run.acting_as(model):
            is_wrong = ~exact_match(run.model, examples)
            outputs = _decoded(run.model, list(compress(examples, is_wrong)), beam=1)
        for sentence, (source, _) in held_out:
            kind = "correct"
            if source in outputs:
                kind = attachment(sentence, run.task, outputs[source])
            rows.append((model, construction(source, run.pattern), kind))
    table = pd.DataFrame(rows, columns=["model", "construction", "attachment"])
    return table.value_counts(sort=False).reset_index().assign(**run_columns(run))


def protocol(trial: Trial) -> pd.DataFrame:
    """The part of Figure 4 that the central claim rests on."""
    erased = [None, *central_concepts(trial)]
    items = score_scrubbed(trial, trial.train(), erased, models=["subnetwork"])
    return tally_each(items, trial.data)


def scrubbing(trial: Trial, folder: Path | None = None) -> pd.DataFrame:
    """All of Figure 4. `folder` has concepts for data that is not ours."""
    erased = concepts(trial.data.pattern, folder, trial.settings)
    run = _with_something_to_lose(trial).train()
    items = [score_scrubbed(trial, run, [None])]
    for model, rows in items[0].query("split == 'gen'").groupby("model"):
        if rows["correct"].any():  # Otherwise no erasure could cost it anything.
            items.append(score_scrubbed(trial, run, erased, models=[model]))
    return tally_each(pd.concat(items), trial.data)


def stages(trial: Trial) -> pd.DataFrame:
    """Figures 5, 6, 8 and 9: a subnetwork is found, and scrubbed, at each stage of training."""
    trial = _with_something_to_lose(trial)
    central = central_concepts(trial)
    gen_only = trial.with_settings(scrubbed={"gen": trial.settings.scrubbed["gen"]})
    tables = []
    for stage in STAGES:
        run = trial.train(trial.model(stage))
        intact = score_scrubbed(trial, run, [None])
        erased = score_scrubbed(gen_only, run, central, models=["subnetwork"], controls=["none"])
        tables.append(pd.concat([intact, erased]).assign(stage=stage))
    return tally_each(pd.concat(tables), trial.data)


def stage_pairs(trial: Trial) -> pd.DataFrame:
    """The minimal pairs, on the subnetwork of each stage of training."""
    runs = {stage: trial.train(trial.model(stage)) for stage in STAGES}
    return _minimal_pairs(trial, runs, "subnetwork", column="stage")


def hints(trial: Trial) -> pd.DataFrame:
    """Figure 7: the base model, trained with and without relative clauses on indirect objects."""
    erased = [None, *central_concepts(trial)]
    tables = [
        score_scrubbed(trial, run, erased, models=["base"]).assign(hinted=hinted)
        for hinted, run in _with_and_without_hints(trial).items()
    ]
    return tally_each(pd.concat(tables), trial.data)


def hint_pairs(trial: Trial) -> pd.DataFrame:
    """The minimal pairs, on those two models."""
    return _minimal_pairs(trial, _with_and_without_hints(trial), "base", column="hinted")


def weights(trial: Trial) -> pd.DataFrame:
    """Tables 4 and 5: the weights that the subnetwork keeps, by layer and block."""
    run = trial.train()
    rows = []
    for name, keep in run.mask.keep.items():
        side, number, *_, matrix, _ = name.split(".")  # As in encoder.1.block.up.weight.
        row = {
            "side": side,
            # The encoder is a list of sublayers, with two to each layer.
            "layer": int(number) // 2 if side == "encoder" else int(number),
            "block": "MLP" if matrix in ("up", "down") else "attention",
            "kept": int(keep.sum()),
            "total": keep.numel(),
        }
        rows.append(row)
    table = pd.DataFrame(rows).groupby(["side", "layer", "block"], as_index=False).sum()
    return table.assign(**run_columns(run))


def decoding(trial: Trial) -> pd.DataFrame:
    """A row for each held-out sentence: whether greedy decoding and beam search get it right."""
    run = trial.train()
    held_out = trial.data.gen[: trial.settings.decoded]
    tables = []
    for model in MODELS:
        columns: dict[str, Any] = {"model": model, "item": range(len(held_out))}
        for name, beam in {"greedy": 1, "beam": BEAM}.items():
            with run.acting_as(model):
                outputs = _decoded(run.model, held_out, beam)
            columns[name] = [outputs[source] == target for source, target in held_out]
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).assign(**run_columns(run))


def central_concepts(trial: Trial) -> list[Concept]:
    """The four that the central claim compares: each kind, whole and for the held-out PP."""
    every = concepts(trial.data.pattern, None, trial.settings)
    return [each for each in every if not each.name.endswith(("_dobjmod", "_mod"))]


def _by_the_papers_rule(trial: Trial) -> Trial:
    """Its subnetwork is the last mask, whatever that has lost of the test set.

    A search that our rule would stop gets twice the steps, so that it goes well past that point.
    """
    usual = trial.settings.probing
    if usual.patience is None:
        return trial
    steps, check_every = 2 * usual.steps, 2 * usual.check_every
    to_the_end = replace(usual, steps=steps, check_every=check_every, patience=None)
    return trial.with_settings(probing=to_the_end)


def _with_something_to_lose(trial: Trial) -> Trial:
    """On pp-subj, our rule seldom takes a mask that gets any held-out sentence right."""
    return _by_the_papers_rule(trial) if trial.data.pattern == "pp-subj" else trial


def _with_and_without_hints(trial: Trial) -> dict[Any, Run]:
    added = pairs(corpus.hints(language(trial.settings.sizes)), trial.data.task)
    with_hints = trial.with_data(train=trial.data.train + added)
    return {False: trial.unmasked(trial.model()), True: trial.unmasked(with_hints.model())}


def _minimal_pairs(trial: Trial, runs: dict[Any, Run], model: str, *, column: str) -> pd.DataFrame:
    """`runs` has a run for each value of the column."""
    scored = minimal_pairs.Writer(trial.data).items(trial.data.gen, minimal_pairs.SCORED)
    rows = []
    for value, run in runs.items():
        with run.acting_as(model):
            for name, items in scored.items():
                about = run_columns(run) | {"model": model, column: value, "construction": name}
                rows += [about | row for row in minimal_pairs.score(run.model, items)]
    return pd.DataFrame(rows)


def _decoded(model: Transformer, examples: list[Pair], beam: int) -> dict[str, str]:
    """By source, its output."""
    sources = [source for source, _ in examples]
    max_tokens = max((len(target.split()) for _, target in examples), default=0) + 5
    return dict(zip(sources, decode(model, sources, beam, max_tokens), strict=True))
