import random
from dataclasses import replace

import pytest
import torch

from compositional import Run
from compositional.core import checkpoints
from compositional.seq2seq.methods.masks import Mask, Probing
from compositional.seq2seq.methods.training import Training, train, untrained
from compositional.seq2seq.model.batches import pack
from compositional.seq2seq.model.transformer import Architecture


@pytest.fixture(scope="session")
def reversals():
    """A task that a tiny model can learn: reverse a few letters."""
    rng = random.Random(0)
    lines = [rng.choices("abcdef", k=rng.randint(1, 4)) for _ in range(600)]
    return [(" ".join(line), " ".join(reversed(line))) for line in lines]


@pytest.fixture(scope="session")
def trained(reversals, cpu):
    """A model that gets most reversals right, but not all."""
    model = untrained(reversals, Architecture(width=32, feed_forward=64, layers=1, dropout=0.0), 0)
    train(model, reversals, Training(220, 32, 5e-3, 20, 100), 0, cpu)
    return model.requires_grad_(False)


@pytest.fixture
def run(trained):
    """Its mask prunes everything."""
    keep = {name: torch.zeros_like(w).bool() for name, w in trained.matrices().items()}
    return Run("mt", "letters", 0, trained, Mask(keep))


@pytest.fixture
def letters(reversals, tmp_path):
    """A data folder with two patterns. Task mt is to reverse letters, and sp is to copy them."""
    pairs = sorted(set(reversals))
    random.Random(0).shuffle(pairs)
    for pattern, gen in {"first": pairs[40:100], "second": pairs[100:160]}.items():
        (folder := tmp_path / "letters" / pattern).mkdir(parents=True)
        for split, part in {"train": pairs[160:], "test": pairs[:40], "gen": gen}.items():
            sources, targets = zip(*part, strict=True)
            for end, lines in {"en": sources, "ja": targets, "lf": sources}.items():
                (folder / f"{split}_{end}.txt").write_text("\n".join(lines))
    return tmp_path / "letters"


@pytest.fixture
def letter_concepts(reversals, tmp_path):
    """A concepts folder for `letters`: which letter a token is, or which of only some letters."""
    sources = list(dict(reversals))
    for name, marked in {"letter": "abcdef", "vowel": "ae", "b": "b", "c": "c"}.items():
        (folder := tmp_path / "concepts" / f"leace_{name}").mkdir(parents=True)
        rows = [
            "\t".join(str([int(word == c) for c in marked]) for word in ["", *source.split(), ""])
            for source in sources
        ]
        (folder / "all_en.txt").write_text("\n".join(sources))
        (folder / "all_label.txt").write_text("\n".join(rows))
    return tmp_path / "concepts"


@pytest.fixture(scope="session")
def learning(tiny):
    """Settings under which a model learns much of `letters`. Under `tiny`, every score is zero."""
    return replace(
        tiny,
        training=dict.fromkeys(tiny.training, Training(130, 32, 1e-2, 10, 60)),
        probing=Probing(12, 8, rate=0.25, penalty=10, patience=None),
        evaluated=40,
        fitted=100,
        scrubbed={"test": 40, "gen": 40},
    )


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


@pytest.fixture(scope="session")
def hooked():
    """Call it for each site's states from the model's own forward pass, with nothing packed."""

    @torch.no_grad()
    def states(model, sentences):
        seen = [[] for _ in model.encoder]
        handles = [
            sublayer.register_forward_hook(lambda _, __, x, rows=rows: rows.append(x))
            for sublayer, rows in zip(model.encoder, seen, strict=True)
        ]
        for sentence in sentences:
            model.encode(pack([model.source.encode(sentence)], model.device))
        for handle in handles:
            handle.remove()
        return [torch.cat(rows).double() for rows in seen]

    return states


@pytest.fixture
def interrupt(monkeypatch):
    """Call it to make the next run stop, as if by Ctrl-C, after its nth checkpoint."""

    def arm(nth):
        save, saves = checkpoints.Checkpoint.save, []

        def save_and_stop(self, *state):
            save(self, *state)
            saves.append(state[1])
            if len(saves) == nth:
                raise KeyboardInterrupt

        monkeypatch.setattr(checkpoints, "seconds_between", lambda _: 0)
        monkeypatch.setattr(checkpoints.Checkpoint, "save", save_and_stop)
        return saves

    return arm
