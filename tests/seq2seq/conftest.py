import random

import pytest
import torch

from compositional.seq2seq.methods.training import Training, train, untrained
from compositional.seq2seq.model.transformer import Architecture


@pytest.fixture(scope="session")
def reversals():
    """A task that a tiny model can learn: reverse a few letters."""
    rng = random.Random(0)
    lines = [rng.choices("abcdef", k=rng.randint(1, 4)) for _ in range(600)]
    return [(" ".join(line), " ".join(reversed(line))) for line in lines]


@pytest.fixture(scope="session")
def trained(reversals, cpu, tmp_path_factory):
    """A model that gets most reversals right, but not all."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOSITIONAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        size = Architecture(width=32, feed_forward=64, layers=1, dropout=0.0)
        return train(reversals, size, Training(220, 32, 5e-3, 20, 100), 0, cpu)


@pytest.fixture
def model(corpus):
    """Random weights, with random gains and biases: a misplaced norm hides behind the defaults."""
    pairs = [(s.english, s.japanese) for s in corpus.train]
    model = untrained(pairs, Architecture(width=48, feed_forward=64), 0).requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.dim() == 1:
            weight += 0.3 * torch.randn(weight.shape, generator=generator)
    return model


@pytest.fixture
def interrupt(monkeypatch):
    """Call it to make the next run stop, as if by Ctrl-C, after its nth checkpoint."""
    from compositional.core import cache

    def arm(nth):
        save, saves = cache.Checkpoint.save, []

        def save_and_stop(self, *state):
            save(self, *state)
            saves.append(state[1])
            if len(saves) == nth:
                raise KeyboardInterrupt

        monkeypatch.setattr(cache, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        monkeypatch.setattr(cache.Checkpoint, "save", save_and_stop)
        return saves

    return arm
