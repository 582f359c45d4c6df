"""Base models, through the cache. This file imports little, so that little retrains them."""

from collections.abc import Sequence
from pathlib import Path

from compositional.core.cache import Result, cached, entry
from compositional.core.checkpoints import Checkpoint
from compositional.core.digests import digest
from compositional.core.hardware import Hardware
from compositional.data.pairs.pair import Pair
from compositional.models.seq2seq.transformer import Architecture, Transformer
from compositional.models.training import Training, train, untrained


def base_model(
    pairs: Sequence[Pair],
    size: Architecture,
    settings: Training,
    seed: int,
    hardware: Hardware,
    label: str = "training",
    stage: float = 1.0,
) -> Transformer:
    """A model that was trained on the pairs. It comes frozen, in eval mode.

    An earlier `stage` gives the same run's weights, that far through its steps.
    """
    model = untrained(pairs, size, seed).to(hardware.device)

    def compute(checkpoint: Checkpoint) -> Result:
        return train(model, pairs, settings, seed, hardware, label, checkpoint), {}

    weights, _ = cached("model", _inputs(pairs, size, settings, seed, hardware), compute)
    model.load_state_dict({name: weights[f"{stage}/{name}"] for name in model.state_dict()})
    return model.requires_grad_(False)


def cache_file(
    pairs: Sequence[Pair], size: Architecture, settings: Training, seed: int, hardware: Hardware
) -> Path:
    """Where that model is, once it has been trained."""
    return entry("model", digest(_inputs(pairs, size, settings, seed, hardware)), __name__)


def _inputs(pairs: Sequence[Pair], *rest: object) -> list[object]:
    return [list(pairs), *rest]
