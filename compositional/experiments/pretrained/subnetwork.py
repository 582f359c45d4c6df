"""Find a subnetwork of a pretrained model, and score it and its control on held-out pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from compositional.core.intervals import proportion
from compositional.errors import InputError
from compositional.methods.masks import Mask, Probing
from compositional.methods.unit_masks import find_unit_mask, masked, random_like
from compositional.models.pretrained.examples import Example, correct
from compositional.models.pretrained.model import Model

WHOLE, SUBNETWORK, RANDOM = "whole model", "subnetwork", "random mask"
MIN_GROUPS = 5
MAX_VALIDATION = 200  # Pairs. Each check reads them all.
CHECKS = 12
BATCH_SIZE, RATE = 16, 0.3


class Split(NamedTuple):
    train: list[Example]
    validation: list[Example]  # These choose the step whose mask is taken.
    held_out: list[Example]


class Found(NamedTuple):
    masks: dict[str, Mask]  # By condition.
    table: pd.DataFrame


def split(
    argument: str, examples: Sequence[Example], groups: list[list[int]], share: float
) -> Split:
    """The first groups are held out, and as many after them validate."""
    count = max(round(share * len(groups)), 1)
    if len(groups) < max(MIN_GROUPS, 2 * count + 1):
        raise InputError(
            f"{argument} has {len(groups)} different prompts or groups, too few to train on some,"
            f" validate on {count} and hold out {count}. Give more, or a held_out under 0.5."
        )
    held_out, validation, train = (
        [examples[index] for group in part for index in group]
        for part in (groups[:count], groups[count : 2 * count], groups[2 * count :])
    )
    return Split(train, validation[:MAX_VALIDATION], held_out)


def subnetwork(
    model: Model, pairs: Split, keep: Split | None, *, steps: int, penalty: float, seed: int
) -> Found:
    """Part II's rule takes the mask that is best on `pairs`, among those that preserve `keep`."""
    settings = Probing(
        steps=steps,
        batch_size=BATCH_SIZE,
        rate=RATE,
        penalty=penalty,
        check_every=max(steps // CHECKS, 1),
        patience=steps,  # A longer run prunes more, so it never stops early.
        momentum=0.0,
    )
    validation = {"gen": pairs.validation, "dev": (keep or pairs).validation}
    train = pairs.train + (keep.train if keep else [])
    mask = find_unit_mask(model, train, validation, settings, seed)
    whole = Mask({kind: kept.new_ones(kept.shape) for kind, kept in mask.keep.items()})
    masks = {WHOLE: whole, SUBNETWORK: mask, RANDOM: random_like(mask, seed)}

    rows = []
    for condition, own in masks.items():
        row: dict[str, object] = {"condition": condition}
        with masked(model, own):
            row |= _accuracy(model, pairs.held_out, prefix="")
            if keep:
                row |= _accuracy(model, keep.held_out, prefix="keep_")
        rows.append(row | {kind: float(kept.double().mean()) for kind, kept in own.keep.items()})
    return Found(masks, pd.DataFrame(rows))


def _accuracy(model: Model, examples: Sequence[Example], *, prefix: str) -> dict[str, float]:
    names = [prefix + name for name in ("accuracy", "low", "high", "pairs")]
    return dict(zip(names, proportion(correct(model, examples)), strict=True))
