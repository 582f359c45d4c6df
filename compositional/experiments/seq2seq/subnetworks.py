"""Masks, through the cache.

A change to any module that this file imports trains them all again, so it imports little.
"""

from collections.abc import Sequence

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.core.hardware import Hardware
from compositional.data.pairs import Pair
from compositional.methods.masks import Mask, Probing, find_mask
from compositional.models.seq2seq.transformer import Transformer


def subnetwork(
    model: Transformer,
    pairs: Sequence[Pair],
    validation: dict[str, list[Pair]],
    settings: Probing,
    seed: int,
    hardware: Hardware,
    *,
    label: str = "mask",
) -> Mask:
    """What `find_mask` gives."""

    def compute(checkpoint: Checkpoint) -> Result:
        mask = find_mask(
            model, pairs, validation, settings, seed, hardware, label=label, checkpoint=checkpoint
        )
        return mask.keep, {"step": mask.step, "history": mask.history}

    inputs = [model.fingerprint(), list(pairs), validation, settings, seed, hardware]
    keep, record = cached("mask", inputs, compute)
    return Mask(keep, record["step"], record["history"])
