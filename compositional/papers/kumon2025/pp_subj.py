"""Why does a mask gain on the authors' pp-subj, and not on ours? One difference at a time."""

import random
from dataclasses import replace
from itertools import islice

import pandas as pd

from compositional.data.pairs.datasets import Dataset
from compositional.data.pairs.pair import Pair
from compositional.experiments.seq2seq.trials import Trial
from compositional.methods.masks import Probing, best
from compositional.papers.kumon2025.authors import parsed

CHECK_EVERY = 40
TOLERANCES = (Probing.tolerance, 0.1)  # Our stopping rule's, and a looser one.
SAMPLED = 2_000  # Of their sentences, to find the share with several PPs.


def differences(ours: Trial, theirs: Trial) -> pd.DataFrame:
    """A row for each check along each mask's training, which no rule stops.

    `dev` and `gen_dev` are what a stopping rule would read, and `test` and `gen` what it would then
    report. So any rule can be tried on these rows.
    """
    several = _share_with_several(theirs.data.gen_train[:SAMPLED])
    arms = {
        "our language": ours,
        "their share of several PPs": replace(ours, data=_thinned(ours.data, several)),
        "their passes over the data": ours.with_data(
            train=ours.data.train[: len(theirs.data.train)]
        ),
        "the authors' data": theirs,
        # A few of their sentences start with the object and a comma, which ours never do.
        "theirs, less fronted objects": theirs.with_data(
            train=[pair for pair in theirs.data.train if "," not in pair[0].split()]
        ),
    }
    return pd.concat(_trade(trial).assign(arm=name) for name, trial in arms.items())


def stopping(path: pd.DataFrame, tolerance: float) -> pd.Series:
    """The row of one arm at which the stopping rule ends, if it allows that loss on `dev`."""
    read = path[["step", "dev", "gen_dev"]].rename(columns={"gen_dev": "gen"})
    return path.set_index("step").loc[best(read.to_dict("records"), tolerance)["step"]]


def at_once(table: pd.DataFrame) -> pd.Series:
    """By arm, the lesser of `test` and `gen`, at the step where validation has that highest."""
    rows = table.reset_index(drop=True)
    chosen = rows[["dev", "gen_dev"]].min(axis=1).groupby(rows["arm"], sort=False).idxmax()
    return rows.loc[chosen].set_index("arm")[["test", "gen"]].min(axis=1)


def _trade(trial: Trial) -> pd.DataFrame:
    data, count = trial.data, trial.settings.scrubbed["gen"]
    sets = {"dev": data.dev, "gen_dev": data.gen_dev, "test": data.test, "gen": data.gen}
    sets = {name: pairs[:count] for name, pairs in sets.items()}
    budget = replace(trial.settings.probing, patience=None, check_every=CHECK_EVERY)
    mask = trial.mask("the trade", trial.model(), data.gen_train, sets, budget)
    return pd.DataFrame(mask.history).assign(
        task=data.task,
        seed=trial.seed,
        total=min(len(sets["test"]), len(sets["gen"])),
        several_pps=_share_with_several(data.gen_train[:SAMPLED]),
        training_pairs=len(data.train),
    )


def _has_several(pairs: list[Pair]) -> list[bool]:
    return [sum(p.label == "PP" for p in s.phrases()) > 1 for s, _ in parsed(pairs)]


def _share_with_several(pairs: list[Pair]) -> float:
    return sum(marks := _has_several(pairs)) / len(marks)


def _thinned(data: Dataset, share: float) -> Dataset:
    """With only so many of the generalization sentences that have several PPs."""

    def thin(pairs: list[Pair]) -> list[Pair]:
        marked = list(zip(pairs, _has_several(pairs), strict=True))
        kept = [pair for pair, several in marked if not several]
        allowed = round(len(kept) * share / (1 - share))
        kept += islice((pair for pair, several in marked if several), allowed)
        return random.Random(0).sample(kept, len(kept))

    return replace(
        data, gen_train=thin(data.gen_train), gen_dev=thin(data.gen_dev), gen=thin(data.gen)
    )
