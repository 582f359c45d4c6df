"""Does a mask find a solution, or learn one? The mask, beside other ways to learn.

Each method gets the same sentences, in the same batches, for the same steps. None is stopped by a
validation set, since that would show it further labelled sentences.
"""

from dataclasses import replace

import pandas as pd

from compositional.core.progress import progress
from compositional.data.grammar.constructions import OF_PP_IOBJ, UNDIVIDED, construction
from compositional.data.pairs import Pair
from compositional.experiments.seq2seq.fine_tuning import fine_tuned
from compositional.experiments.seq2seq.generalization import score_model
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.seq2seq.transformer import Transformer
from compositional.models.training import Training
from compositional.papers.kumon2025.experiments import tally_each

METHODS = ["mask", "fine-tuning", "mask on an untrained model"]
SIZES = (10, 50, 250, 2_500)  # Labelled sentences.
OF_ONE_CONSTRUCTION = 250
FINE_TUNING_RATE = 1e-4  # Chosen among three, on the validation sentences of seed 0.
SCORED = {"test": 300, "gen": 600}


def learning(trial: Trial) -> pd.DataFrame:
    """Exact match for each `method`, by the number of `sentences` and what it was `trained_on`."""
    data = trial.data
    conditions = [(UNDIVIDED, data.gen_train[:size], METHODS) for size in SIZES]
    for name in OF_PP_IOBJ:
        own = [pair for pair in data.gen_train if construction(pair[0], data.pattern) == name]
        conditions.append((name, own[:OF_ONE_CONSTRUCTION], METHODS[:2]))

    base = trial.model()
    scored = trial.with_data(test=data.test[: SCORED["test"]], gen=data.gen[: SCORED["gen"]])
    untouched = score_model(scored, trial.unmasked(base), "base")
    tables = [untouched.assign(method="none", trained_on=UNDIVIDED, sentences=0)]
    for trained_on, pairs, methods in progress(conditions, f"{trial}: learning curves"):
        for method in methods:
            rows = _train_and_score(scored, base, method, pairs)
            tables.append(rows.assign(method=method, trained_on=trained_on, sentences=len(pairs)))
    return tally_each(pd.concat(tables), data)


def _train_and_score(
    trial: Trial, base: Transformer, method: str, pairs: list[Pair]
) -> pd.DataFrame:
    probing = replace(trial.settings.probing, patience=None)
    if method == "fine-tuning":
        schedule = Training(
            probing.steps,
            probing.batch_size,
            FINE_TUNING_RATE,
            warm_up=0,
            cool_down=0,
            weight_decay=0,
        )
        tuned = fine_tuned(base, pairs, schedule, trial.seed, trial.hardware)
        return score_model(trial, trial.unmasked(tuned), "base")
    model = base if method == "mask" else trial.untrained(like=base)
    run = replace(trial.unmasked(model), mask=trial.mask(method, model, pairs, {}, probing))
    return score_model(trial, run, "subnetwork")
