import random

import pytest
import torch

from compositional import InputError
from compositional.models.pretrained.model import SITES
from compositional.models.pretrained.prefix_tree import Change, PrefixTree
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask
from tests.fixtures.hooks import assert_close, flip_rows, flipping_hook, plain_logits


def random_changes(rng, length):
    changes = []
    for site in rng.sample(SITES, rng.randint(0, 2)):
        first = rng.randrange(length)
        changes.append(Change(site, rng.randrange(4), flip_rows, first=first, last=first + 2))
    return tuple(changes)


# GPT-2 learns its positions, and Gemma 2 has a sliding window and a cap on its scores.
@pytest.mark.parametrize(
    ("family", "seed"), [("llama", 0), ("llama", 1), ("gpt2", 2), ("gemma2", 3)]
)
def test_any_mix_of_sequences_and_changes_equals_a_pass_each(tiny_model, family, seed):
    model = tiny_model(family)
    rng = random.Random(seed)
    tree = PrefixTree(model)
    for _ in range(4):  # Each run builds on those before it.
        added = []
        for _ in range(rng.randint(2, 4)):
            ids = rng.choices([4, 5], k=rng.randint(1, 10))
            changes = random_changes(rng, len(ids))
            added.append((ids, changes, tree.add(ids, changes)))
        tree.run()
        for ids, changes, nodes in added:
            hooks = [flipping_hook(change) for change in changes]
            assert_close(tree.logits(nodes), plain_logits(model, ids, hooks))


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")]
)
def test_running_out_of_memory_shrinks_the_batch(model, chains, monkeypatch, capsys, error):
    prompter = Prompter(model, demonstrations=())
    prompts = [prompter.composed(chain).ids for chain in chains[:12]]
    queries = [Query(ids, answers=[[5, 6]], generate=True) for ids in prompts]
    expected = ask(model, queries)
    usual_run = PrefixTree.run

    def run_if_small(tree):
        if len(tree) > 120:
            raise error
        usual_run(tree)

    monkeypatch.setattr(PrefixTree, "run", run_if_small)
    found = ask(model, queries)
    assert "Out of memory" in capsys.readouterr().err
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours.log_probability, theirs.log_probability)
        assert ours.output == theirs.output


def test_an_index_past_an_embedding_gets_one_message(tiny_model):
    model = tiny_model("gpt2", n_positions=16)

    def run(tokens):
        tree = PrefixTree(model)
        tree.add(tokens)
        tree.run()

    with pytest.raises(InputError, match="has only 600"):
        run([600])
    with pytest.raises(InputError, match="context of 16 tokens"):
        run(range(17))
    run([599] * 16)
