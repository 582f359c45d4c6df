"""Fine-tuned copies of a model, through the cache.

A change to any module that this file imports trains them all again, so it imports little.
"""

import copy
from collections.abc import Sequence

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.core.hardware import Hardware
from compositional.data.pairs import Pair
from compositional.models.seq2seq.transformer import Transformer
from compositional.models.training import Training, train


def fine_tuned(
    model: Transformer,
    pairs: Sequence[Pair],
    settings: Training,
    seed: int,
    hardware: Hardware,
    *,
    label: str = "fine-tuning",
) -> Transformer:
    """A copy of the model that was trained further on the pairs. It comes frozen, in eval mode."""
    tuned = copy.deepcopy(model).requires_grad_(True)

    def compute(checkpoint: Checkpoint) -> Result:
        train(tuned, pairs, settings, seed, hardware, label=label, checkpoint=checkpoint)
        return tuned.state_dict(), {}

    inputs = [model.fingerprint(), list(pairs), settings, seed, hardware]
    weights, _ = cached("fine_tuned", inputs, compute)
    tuned.load_state_dict(weights)
    return tuned.requires_grad_(False)
