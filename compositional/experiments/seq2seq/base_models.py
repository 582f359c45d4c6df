"""Base models, through the cache.

A change to any module that this file imports trains them all again, so it imports little.
"""

from collections.abc import Sequence

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.core.hardware import Hardware
from compositional.data.pairs import Pair
from compositional.models.seq2seq.transformer import Architecture, Transformer
from compositional.models.training import Training, train, untrained


def base_model(
    pairs: Sequence[Pair],
    size: Architecture,
    settings: Training,
    seed: int,
    hardware: Hardware,
    *,
    label: str = "training",
    stage: float = 1.0,
) -> Transformer:
    """A model that was trained on the pairs. It comes frozen, in eval mode.

    An earlier `stage` gives the same run's weights, that far through its steps.
    """
    model = untrained(pairs, size, seed).to(hardware.device)

    def compute(checkpoint: Checkpoint) -> Result:
        stages = train(model, pairs, settings, seed, hardware, label=label, checkpoint=checkpoint)
        return stages, {}

    weights, _ = cached("model", [list(pairs), size, settings, seed, hardware], compute)
    model.load_state_dict({name: weights[f"{stage}/{name}"] for name in model.state_dict()})
    return model.requires_grad_(False)
