"""Erase a concept from a pretrained model, and measure that and its controls on held-out texts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import t as student

from compositional.core.hardware import to_device
from compositional.core.intervals import Interval, proportion
from compositional.core.progress import progress
from compositional.data.labelled_texts import NO_CLASS
from compositional.errors import InputError
from compositional.experiments.pretrained.tokens import Text, joined
from compositional.methods.layer_scrubbing import (
    UNLABELLED,
    LabelledTokens,
    LayerErasers,
    fit_layer_erasers,
    random_subspaces,
)
from compositional.methods.leace import float64
from compositional.methods.probes import probe_accuracy
from compositional.models.pretrained.examples import Example, correct
from compositional.models.pretrained.layerwise import Layerwise, packed
from compositional.models.pretrained.model import Model

INTACT, ERASED, SHUFFLED, RANDOM = "intact", "erased", "shuffled labels", "random subspace"
FAILED, NOT_TESTED = "erasure failed", "not tested"  # With ERASED, the verdicts.
PROBE_MARGIN = 0.03  # A probe reads the concept if it beats the majority class by more.
TOKENS_PER_FEATURE = 2  # With fewer, the covariance is too rough for a new text.
MAX_HELD_OUT = 10_000  # Tokens. The probes hold one layer's states of them all.
PROBED_LAYERS = 6
FOLDS = 4  # Of a probe.
TOKENS_FOR_A_MEAN = 2_000  # A random subspace needs only its centre from the texts.


class Split(NamedTuple):
    fitted: list[Text]
    held_out: list[Text]
    groups: np.ndarray  # [held-out text]: numbered from 0. They are dealt into the probes' folds.


class Erasure(NamedTuple):
    erasers: dict[str, LayerErasers]  # By condition.
    table: pd.DataFrame
    probes: pd.DataFrame


def split(model: Model, texts: Sequence[Text], groups: list[list[int]], share: float) -> Split:
    """Hold out the first groups of each class. Refuse texts that could give no sound eraser."""
    classes = [_class_of([texts[index] for index in group]) for group in groups]
    # Where a group has one class, a probe's folds would lack a class unless they were balanced.
    if classes.count(NO_CLASS) > len(groups) / 2:
        classes = [NO_CLASS] * len(groups)
    order = _in_proportion(classes)
    sizes = np.cumsum([sum(len(texts[index].ids) for index in groups[at]) for at in order])
    for_every_fold = min(FOLDS * len(set(classes)), len(groups) // 2)
    count = max(round(share * len(groups)), for_every_fold)
    count = max(min(count, int(sizes.searchsorted(MAX_HELD_OUT))), FOLDS)
    held_out = [groups[at] for at in sorted(order[:count], key=classes.__getitem__)]
    found = Split(
        fitted=[texts[index] for at in order[count:] for index in groups[at]],
        held_out=[texts[index] for group in held_out for index in group],
        groups=np.array([number for number, group in enumerate(held_out) for _ in group]),
    )
    if not found.fitted:
        raise InputError(
            f"texts has only {len(groups)} different texts or groups: too few to hold out {count},"
            f" and fit a model of width {model.config.hidden_size:,} on the rest."
        )
    _check_fitted(model, joined(found.fitted))
    probed = _probed(found)
    folds = found.groups.repeat([len(ids) for ids in probed.ids]) % FOLDS
    in_each = [set(probed.classes[folds == fold]) - {UNLABELLED} for fold in range(FOLDS)]
    fitting_halves = [in_each[0] | in_each[2], in_each[1] | in_each[3]]
    if not all(in_each) or min(map(len, fitting_halves)) < 2:
        raise InputError(
            "Too few of the held-out texts have labels of different classes for a probe. Give more"
            " texts or groups of each class, or a larger held_out."
        )
    return found


def _class_of(group: Sequence[Text]) -> int:
    """The one class that a group's words have, or NO_CLASS."""
    classes = {int(own) for text in group for own in text.classes_by_word} - {NO_CLASS}
    return classes.pop() if len(classes) == 1 else NO_CLASS


def _in_proportion(classes: list[int]) -> list[int]:
    """Their indices, in an order of which every first part has its share of each class."""
    by_class = pd.Series(classes).groupby(classes)
    way_through = (by_class.cumcount() + 0.5) / by_class.transform("size")
    return np.argsort(way_through.to_numpy(), kind="stable").tolist()


def _probed(texts: Split) -> LabelledTokens:
    """The held-out tokens, with no label where the given class decides it.

    Those would be right for any probe, and so would hide what it reads of the others.
    """
    fitted, held_out = joined(texts.fitted), joined(texts.held_out)
    labelled = fitted.classes != UNLABELLED
    class_counts = pd.Series(fitted.classes[labelled]).groupby(fitted.given[labelled]).nunique()
    is_decided = np.isin(held_out.given, class_counts.index[class_counts == 1])
    return held_out._replace(classes=np.where(is_decided, UNLABELLED, held_out.classes))


def erase(
    model: Model,
    texts: Split,
    layers: Sequence[int],
    *,
    for_each_text: bool,
    test: Sequence[Example],
    seed: int,
) -> Erasure:
    """`for_each_text` says whether the control shuffles the texts' labels, or the words'."""
    true = fit_layer_erasers(model, joined(texts.fitted), layers)
    shuffled = joined(_shuffled(texts.fitted, for_each_text, seed))
    labelled = np.cumsum([(text.classes != UNLABELLED).sum() for text in texts.fitted])
    few = joined(texts.fitted[: labelled.searchsorted(TOKENS_FOR_A_MEAN) + 1])
    by_chance = random_subspaces([eraser.rank for eraser in true.by_layer.values()], seed)
    erasers = {
        INTACT: LayerErasers({}),
        ERASED: true,
        SHUFFLED: fit_layer_erasers(model, shuffled, layers, label=SHUFFLED),
        RANDOM: fit_layer_erasers(model, few, layers, fit=by_chance, label=RANDOM),
    }
    return Erasure(erasers, *_measured(model, texts, erasers, _evenly(layers), test))


def _measured(
    model: Model,
    texts: Split,
    erasers: dict[str, LayerErasers],
    probed: Sequence[int],
    test: Sequence[Example],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each condition, and one for each condition and probed layer."""
    held_out = _probed(texts)
    predicted = np.bincount(texts.groups, [len(text.ids) - 1 for text in texts.held_out])
    majority = _majority(held_out)
    rows, probes, losses = [], [], {}
    for condition in progress(list(erasers), "testing on held-out texts"):
        sites = erasers[condition].by_layer.values()
        with erasers[condition].applied(model):
            by_text, by_layer = _losses_and_probes(model, held_out, texts.groups, probed)
            right = correct(model, test)
        losses[condition] = np.bincount(texts.groups, by_text)
        loss = _per_token(losses[condition], predicted)
        increase = _per_token(losses[condition] - losses[INTACT], predicted)
        row = {
            "condition": condition,
            **_columns("loss", loss, ends=""),
            **_columns("increase", increase, ends="increase_"),
            "probe": by_layer[probed[-1]],
            "highest_probe": max(by_layer.values()),
            "majority": majority,
            "rank": max((site.rank for site in sites), default=0),
            "variance_removed": np.mean([site.variance_removed for site in sites] or [0.0]),
            "tokens": int(predicted.sum()),
        }
        if test:
            row |= _columns("accuracy", proportion(right), ends="accuracy_") | {"pairs": len(test)}
        rows.append(row)
        probes += [(condition, layer, accuracy) for layer, accuracy in by_layer.items()]
    table = pd.DataFrame(rows)
    table["verdict"] = np.where(table["condition"] == ERASED, _verdict(table), "")
    return table, pd.DataFrame(probes, columns=["condition", "layer", "probe"])


def _losses_and_probes(
    model: Model, texts: LabelledTokens, groups: np.ndarray, probed: Sequence[int]
) -> tuple[np.ndarray, dict[int, float]]:
    """Each text's summed loss, and by layer a fresh probe's accuracy, from one pass."""
    packs = packed(model, texts.ids)
    labelled = np.flatnonzero(texts.classes != UNLABELLED)
    all_folds = np.concatenate([groups[pack.texts] for pack in packs]) % FOLDS
    columns = (texts.classes[labelled], texts.given[labelled], all_folds[labelled], labelled)
    classes, given, folds, rows = (to_device(each, float64(model.gain).device) for each in columns)
    losses, accuracies = np.zeros(len(texts.ids)), {}
    with Layerwise(model, packs) as layerwise:
        for layer in probed:
            x = float64(torch.cat(list(layerwise.advance(layer))))[rows]
            accuracies[layer] = probe_accuracy(x, classes, given=given, folds=folds)
        for pack, x in zip(packs, layerwise.advance(len(model.layers) - 1), strict=True):
            later = np.flatnonzero(pack.positions)
            log_p = model.log_probabilities(
                x,
                rows=to_device(later - 1, x.device),
                tokens=to_device(pack.tokens[later], x.device),
            )
            np.subtract.at(losses, pack.texts[later], log_p.cpu().numpy())
    return losses, accuracies


def _verdict(table: pd.DataFrame) -> str:
    by_condition = table.set_index("condition")
    reads = by_condition["probe"] > by_condition["majority"] + PROBE_MARGIN
    if reads[ERASED]:
        return FAILED
    return ERASED if reads[INTACT] else NOT_TESTED


def _majority(texts: LabelledTokens) -> float:
    """The accuracy of naming the commonest class, among the tokens with the same given class."""
    labelled = texts.classes != UNLABELLED
    counts = pd.crosstab(texts.given[labelled], texts.classes[labelled])
    return float(counts.max(axis=1).sum() / labelled.sum())


def _per_token(sums: np.ndarray, tokens: np.ndarray) -> Interval:
    """A mean over tokens. Its interval takes the groups, each with a sum, as the units."""
    mean = sums.sum() / tokens.sum()
    error = np.std(sums - mean * tokens, ddof=1) * math.sqrt(len(sums)) / tokens.sum()
    margin = student.ppf(0.975, len(sums) - 1) * error
    return Interval(mean, mean - margin, mean + margin, len(sums))


def _columns(name: str, interval: Interval, *, ends: str) -> dict[str, float]:
    return {name: interval.estimate, f"{ends}low": interval.low, f"{ends}high": interval.high}


def _shuffled(texts: Sequence[Text], for_each_text: bool, seed: int) -> list[Text]:
    """The same labels, exchanged among the texts or words that have one and share a given class."""
    units = slice(1 if for_each_text else None)
    by_text = [text.classes_by_word[units] for text in texts]
    classes = np.concatenate(by_text)
    given = np.concatenate([text.given_by_word[units] for text in texts])
    rng = np.random.default_rng(seed)
    for fixed in np.unique(given):
        alike = (given == fixed) & (classes != NO_CLASS)
        classes[alike] = rng.permutation(classes[alike])
    parts = np.split(classes, np.cumsum([len(own) for own in by_text])[:-1])
    return [
        text._replace(classes_by_word=np.resize(part, len(text.classes_by_word)))
        for text, part in zip(texts, parts, strict=True)
    ]


def _evenly(layers: Sequence[int]) -> list[int]:
    """Those that are probed. The first and the last are among them."""
    places = np.linspace(0, len(layers) - 1, min(PROBED_LAYERS, len(layers))).round()
    return [layers[int(place)] for place in places]


def _check_fitted(model: Model, texts: LabelledTokens) -> None:
    labelled = texts.classes != UNLABELLED
    classes, given = texts.classes[labelled], texts.given[labelled]
    width = model.config.hidden_size
    if len(classes) < TOKENS_PER_FEATURE * width:
        raise InputError(
            f"texts leaves {len(classes):,} labelled tokens to fit on, and a model of width"
            f" {width:,} needs at least {TOKENS_PER_FEATURE * width:,}. Give more texts. Those that"
            " are held out do not count, nor does a text's first token."
        )
    class_count, given_count = len(set(classes)), len(set(given))
    if class_count < 2:
        raise InputError(
            "labels has only one class among the tokens to fit on, so nothing can be erased. A"
            " text's first token does not count."
        )
    if len(set(zip(given, classes, strict=True))) == given_count:
        raise InputError("given decides the labels, so nothing is left to erase.")
    if class_count + given_count > width:
        others = f", and given has {given_count:,}" if given_count > 1 else ""
        raise InputError(
            f"labels has {class_count:,} classes{others}. Each takes a direction, and the model has"
            f" only {width:,}."
        )
