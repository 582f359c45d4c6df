"""Cutting a PP off in the encoder, against plain forward passes."""

import pytest
import torch

from compositional import parse
from compositional.models.seq2seq.batches import pack
from compositional.models.seq2seq.decoding import decode
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Architecture
from compositional.models.training import untrained
from compositional.papers.kumon2025 import ablations

PARTS = [  # The words before the PP, its own, and those after it.
    ("Emma saw a cat", "on a bed", "."),
    ("The girl gave a hat", "in a room beside a house", "to Liam ."),
    ("Liam said that a cat saw the girl", "beside a bed", "."),
]
SENTENCES = [parse(" ".join(parts)) for parts in PARTS]


@pytest.fixture(scope="module")
def model():
    pairs = [(s.english, s.logical_form) for s in SENTENCES]
    return untrained(pairs, Architecture(16, 16, layers=2), seed=0).eval().requires_grad_(False)


def seeing(model, text, seen):
    """The last states of the tokens `seen`, in their places, with no other token there."""
    x = model.source_embedding(pack([model.source.encode(text)], model.device))[seen]
    for sublayer in model.encoder:
        if hasattr(block := sublayer.block, "query"):
            q, k, v = (
                each(x).unflatten(1, (model.size.heads, -1)).transpose(0, 1)
                for each in (block.query, block.key, block.value)
            )
            mixed = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
            x = sublayer.norm(x + block.out(mixed.transpose(0, 1).flatten(1)))
        else:
            x = sublayer(x)
    return x


def test_each_part_of_a_sentence_has_the_states_of_its_own_pass(model):
    unmodified, cut = [], []
    for before, inside, after in PARTS:
        text = f"{before} {inside} {after}"
        places = torch.arange(len(text.split()) + 2)
        start = len(before.split()) + 1
        end = start + len(inside.split())
        before_pp = seeing(model, f"{before} {after}", slice(None))[:start]
        rest = seeing(model, text, (places < start) | (places >= end))[start:]
        unmodified += [before_pp, seeing(model, text, places)[start:]]
        cut += [before_pp, seeing(model, text, slice(start, end)), rest]
    expected = {"unmodified": torch.cat(unmodified), "cut off": torch.cat(cut)}
    torch.testing.assert_close(ablations.ablated_states(model, SENTENCES), expected)


def test_the_encoders_own_states_score_as_the_model_does():
    pairs = [(s.english, "yes") for s in SENTENCES] + [("Emma ran .", "")]
    model = untrained(pairs, Architecture(16, 16, layers=1), seed=0).eval().requires_grad_(False)
    model.head.bias[model.target.encode("")[-1]] = 100  # It ends at once.
    assert decode(model, ["Emma ran ."], 1, 3) == [""]
    states = model.encode(pack([model.source.encode(text) for text, _ in pairs], model.device))
    found = ablations.exact_match_from(model, states, pairs).tolist()
    assert found == exact_match(model, pairs).tolist() == [False, False, False, True]
