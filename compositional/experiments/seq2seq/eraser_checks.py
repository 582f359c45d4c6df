"""What an erasure shows: its negative control, and its effect beyond erasers of nothing.

Any eraser damages the states, so a fall in accuracy is evidence only if two things hold.

1. The eraser preserves the right answers on sentences that lack the concept.
2. The fall is larger than under the matched control, which is drawn several times.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student
from torch import Tensor

from compositional.core.intervals import Interval, of_count, paired_difference
from compositional.core.progress import progress
from compositional.data.pairs import Pair
from compositional.data.pairs.concepts import Concept
from compositional.data.pairs.datasets import Dataset
from compositional.experiments.seq2seq.runs import MODELS, Run
from compositional.experiments.seq2seq.scrubbing import Scrubber, scrubbed_splits
from compositional.experiments.seq2seq.settings import Settings
from compositional.experiments.seq2seq.tallies import (
    constructions_of,
    item_rows,
    run_columns,
    tally,
    with_constructions,
)
from compositional.experiments.seq2seq.thresholds import TO_LOSE, must_preserve
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.training import step_seed

FEWEST_RIGHT = 20  # With fewer right answers to preserve, the check says nothing.
DRAWS = 5  # Of the matched control.
NOT_TESTED = "not tested"

Lacking = dict[str, list[Pair]]  # By split: pairs that lack a concept.
_CONDITION = ["task", "pattern", "seed", "model", "concept", "control", "split"]
_MEASURES = [
    *("control_accuracy", "effect", "effect_low", "effect_high"),
    *("preserved", "preserved_low", "preserved_high", "preserved_of"),
]


def lacking_pairs(concept: Concept, data: Dataset, settings: Settings) -> Lacking:
    """The negative control's pairs. Training's come last, since the model has seen them."""
    absent = set(concept.absent_from)
    candidates = {"test": data.test + data.dev + data.train, "gen": data.gen}
    found = {}
    for split, pairs in candidates.items():
        lacking = {source: target for source, target in pairs if source in absent}
        count = settings.scrubbed.get(split, max(settings.scrubbed.values()))
        found[split] = list(lacking.items())[:count]
    return {split: pairs for split, pairs in found.items() if pairs}


def check_erasers(
    trial: Trial, run: Run, concepts: Sequence[Concept], lacking: Sequence[Lacking]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The verdicts, with a row for each model, concept and split, and the scores behind them.

    `lacking` has the pairs of each concept. Further rows of verdicts are each for one
    `construction` of the generalization set. In the others, that column is empty.
    """
    splits = scrubbed_splits(trial.data, trial.settings)
    parts = _parts(splits, trial.data)
    verdicts, items = [], []
    for model in MODELS:
        with run.acting_as(model):
            scrubber = Scrubber(run.model, trial.hardware)
            intact = scrubber.score(None, splits)
            checked = list(zip(concepts, lacking, strict=True))
            for concept, pairs in progress(checked, f"{trial}: checking erasers on the {model}"):
                rows = functools.partial(item_rows, run, model=model, concept=concept.name)
                erased = scrubber.score(concept.erased("none", trial.seed), splits)
                draws = [
                    scrubber.score(concept.erased("matched", step_seed(trial.seed, draw)), splits)
                    for draw in range(DRAWS)
                ]
                for draw, correct in enumerate(draws):
                    items.append(rows(correct, sentences="all", erased="matched", draw=draw))

                preserved = {}
                if pairs:
                    before = scrubber.score(None, pairs)
                    after = scrubber.score(concept.erased("none", trial.seed), pairs)
                    preserved = {name: _share_kept(before[name], after[name]) for name in pairs}
                    items.append(rows(before, sentences="lacking", erased="nothing", draw=0))
                    items.append(rows(after, sentences="lacking", erased="concept", draw=0))

                for (split, construction), own in parts.items():
                    # Answers on the held-out structure break more easily, so they count too there.
                    shares = [preserved[name] for name in ("test", split) if name in preserved]
                    row = _judge(
                        concept,
                        intact=intact[split][own],
                        erased=erased[split][own],
                        draws=[correct[split][own] for correct in draws],
                        preserved=shares,
                    )
                    erasure = {"model": model, "concept": concept.name, "control": "none"}
                    sentences = {"split": split, "construction": construction}
                    verdicts.append({**run_columns(run), **erasure, **sentences, **row})
    columns = [*_CONDITION, "construction", *_MEASURES, "verdict", "reason"]
    return pd.DataFrame(verdicts, columns=columns), tally(pd.concat(items))


def _parts(splits: dict[str, list[Pair]], data: Dataset) -> dict[tuple[str, str | None], list[int]]:
    """The items of each split as a whole, and of each construction of the generalization set."""
    parts: dict[tuple[str, str | None], list[int]] = {
        (split, None): list(range(len(pairs))) for split, pairs in splits.items()
    }
    for item, name in enumerate(constructions_of(data)[: len(splits.get("gen", []))]):
        parts.setdefault(("gen", name), []).append(item)
    return parts


def with_verdicts(table: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """A tally of scrubbing, whole or by construction, with the verdicts beside the true labels."""
    if "construction" in table:
        return table.merge(verdicts, on=[*_CONDITION, "construction"], how="left")
    return table.merge(on_whole_splits(verdicts), on=_CONDITION, how="left")


def on_whole_splits(verdicts: pd.DataFrame) -> pd.DataFrame:
    whole = verdicts[verdicts["construction"].isna()]
    return whole.drop(columns="construction").reset_index(drop=True)


def unchecked(items: pd.DataFrame, data: Dataset) -> pd.DataFrame:
    """The verdicts, whole and by construction, on erasers that were not checked."""
    table = pd.concat([tally(items), tally(with_constructions(items, data))])
    erased = table[(table["concept"] != "none") & (table["control"] == "none")]
    columns = [*_CONDITION, "construction"]
    verdicts = erased[columns].reindex(columns=[*columns, *_MEASURES])
    return verdicts.assign(verdict=NOT_TESTED, reason="The check was turned off.")


def effect(erased: Tensor, draws: Sequence[Tensor]) -> Interval:
    """The accuracy under the eraser less the mean of the draws'. Each tensor is [sentence].

    Its 95% interval joins two errors. One comes from the sentences. The other is how far one more
    draw could fall from that mean, since an eraser of nothing would be one more draw.
    """
    count = len(draws)
    controls = np.stack([correct.numpy() for correct in draws])  # [draw, sentence]
    sentences = np.tile(np.arange(len(erased)), count)
    paired = paired_difference(np.tile(erased.numpy(), count), controls.ravel(), sentences)
    spread = controls.mean(axis=1).std(ddof=1)
    margin = student.ppf(0.975, count - 1) * spread * math.sqrt(1 + 1 / count)
    low = paired.estimate - math.hypot(paired.estimate - paired.low, margin)
    high = paired.estimate + math.hypot(paired.high - paired.estimate, margin)
    low, high = np.clip([low, high], -1, 1).tolist()
    return Interval(paired.estimate, low, high, len(erased))


def _share_kept(before: Tensor, after: Tensor) -> Interval:
    return of_count(int((before & after).sum()), int(before.sum()))


def _judge(
    concept: Concept,
    *,
    intact: Tensor,
    erased: Tensor,
    draws: list[Tensor],
    preserved: list[Interval],
) -> dict[str, Any]:
    """One split's measures and verdict. `preserved` has a share for each set that lacks it."""
    change = effect(erased, draws)
    row: dict[str, Any] = {
        "control_accuracy": float(np.mean([correct.double().mean() for correct in draws])),
        "effect": change.estimate,
        "effect_low": change.low,
        "effect_high": change.high,
    }
    enough = [share for share in preserved if share.n >= FEWEST_RIGHT]
    worst = min(enough, key=lambda share: share.estimate, default=None)
    if shown := worst or max(preserved, key=lambda share: share.n, default=None):
        row["preserved"] = shown.estimate
        row["preserved_low"] = shown.low
        row["preserved_high"] = shown.high
        row["preserved_of"] = shown.n

    threshold = must_preserve(concept.name)
    if not concept.erasable:
        reason = "Position and word class decide its labels, so nothing was erased."
    elif not preserved:
        reason = "No sentence of the data is known to lack the concept, but for those fitted on."
    elif worst is None:
        reason = f"The model gets under {FEWEST_RIGHT} sentences right that lack the concept."
    elif worst.estimate < threshold:
        reason = f"It preserves under {threshold:.0%} of the right answers that lack the concept."
    elif intact.double().mean() < TO_LOSE:
        reason = f"With nothing erased, the model is under {TO_LOSE:.0%}."
    else:
        # The negative control lets this much harm pass, so no less is put down to the concept.
        tolerated = 1 - threshold
        verdict = "inconclusive"
        if change.high < -tolerated:
            verdict = "harms"
        elif change.low > tolerated:
            verdict = "helps"
        return row | {"verdict": verdict}
    return row | {"verdict": NOT_TESTED, "reason": reason}
