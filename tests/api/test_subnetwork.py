"""`model.subnetwork`, as a user calls it, against models whose weights are zeroed."""

import copy
import itertools

import pandas as pd
import pytest
import torch
from transformers.pytorch_utils import Conv1D

from compositional import InputError, Study, load
from compositional.data.labelled_texts import shuffled_groups
from compositional.experiments.pretrained import subnetwork, tokens
from compositional.methods.masks import Mask
from compositional.methods.unit_masks import Gated, masked
from compositional.models.pretrained.encoding import Encoder
from compositional.models.pretrained.examples import Example, correct
from compositional.models.pretrained.prefix_tree import PrefixTree
from tests.fixtures.hooks import assert_close, plain_log_probability, plain_logits
from tests.fixtures.labelled import WORDS, labelled_texts, legible

PROMPTS = [f"{a} of {b}" for a, b in itertools.product(WORDS["noun"], WORDS["name"])]
PAIRS = [(f"{prompt} is", "of", "the") for prompt in PROMPTS]
KEEP = [(f"{prompt} the", "of", "the") for prompt in PROMPTS]
IDS = list(range(20, 32))


@pytest.fixture
def model(model):
    return legible(model)


@pytest.fixture(scope="module")
def found(tiny_model):
    return legible(tiny_model("llama")).subnetwork(PAIRS, keep=KEEP, steps=60)


def pruned(model, heads, neurons):
    """A copy in which no weight reads a head or a neuron that is dropped."""
    model = copy.deepcopy(model)
    for site, keep in (("attn_out", heads), ("mlp_out", neurons)):
        for layer, own in enumerate(keep):
            module = model.projection(site, layer)
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            weight[:, ~own.repeat_interleave(weight.shape[1] // len(own))] = 0
    return model


def test_a_mask_is_a_pruned_model_in_each_family_and_every_kind_of_pass(model_of_each_family):
    model = model_of_each_family
    keep = {kind: torch.rand_like(ones) < 0.6 for kind, ones in Gated(model).matrices().items()}
    naive, intact = pruned(model, **keep), plain_logits(model, IDS)
    expected = plain_logits(naive, IDS)
    assert (expected - intact).abs().max() > 0.05
    greedy = {"max_new_tokens": 4, "do_sample": False}
    with masked(model, Mask(keep)):
        assert_close(plain_logits(model, IDS), expected)
        tree = PrefixTree(model)
        nodes = tree.add(IDS)
        tree.run()
        assert_close(tree.logits(nodes), expected)
        ours, theirs = (m.network.generate(torch.tensor([IDS]), **greedy) for m in (model, naive))
        assert ours.equal(theirs)
    assert plain_logits(model, IDS).equal(intact)


def test_each_family_trains_every_layers_gates_and_no_weight(model_of_each_family):
    model = load(model_of_each_family)
    model.network.requires_grad_(True)
    before = copy.deepcopy(model.network.state_dict())
    gated, batch = (
        Gated(model).requires_grad_(True),
        [Example((5, 6, 7), (8, 9)), Example((5,), (9,))],
    )
    with gated.hooked():
        loss = gated.loss(batch, batch, forward=gated, hardware=model.hardware)
    assert all(g.any(1).all() for g in torch.autograd.grad(loss, [gated.heads, gated.neurons]))
    with torch.no_grad():
        assert_close(loss, -sum(plain_log_probability(model, *each[:2]) for each in batch) / 3)
    assert len(model.subnetwork(PAIRS[:5], steps=1).table) == 3
    for name, weight in model.network.named_parameters():
        assert (weight.requires_grad, weight.grad, weight.equal(before[name])) == (True, None, True)


def test_it_raises_the_pairs_and_keeps_the_others_as_no_random_mask_does(model, found):
    rows = found.table.set_index("condition")
    both = rows[["accuracy", "keep_accuracy"]].min(axis=1)
    assert both["subnetwork"] >= 0.85 > 0.65 > both[["whole model", "random mask"]].max()
    sizes = rows[["heads", "neurons"]]
    assert sizes.loc["subnetwork"].tolist() == sizes.loc["random mask"].tolist() < [1, 1]
    assert found.kept["neurons"].tolist() == pytest.approx(found.neurons.float().mean(1).tolist())
    assert "The subnetwork keeps" in repr(found)
    assert found._repr_mimebundle_()["image/png"]
    expected = plain_logits(pruned(model, found.heads, found.neurons), IDS)
    with found.applied(model.network):
        assert_close(plain_logits(model, IDS), expected)


def test_the_table_is_of_pairs_that_were_neither_trained_nor_validated_on(model, found):
    examples = tokens.examples(Encoder(model), "pairs", PAIRS)
    split = subnetwork.split("pairs", examples, shuffled_groups(None, examples, 0), 0.2)
    assert sorted(split.train + split.validation + split.held_out) == sorted(examples)
    for row in found.table.itertuples():
        with found.applied(model, row.condition):
            right = [
                plain_log_probability(model, prompt, answer)
                > plain_log_probability(model, prompt, versus)
                for prompt, answer, versus in split.held_out
            ]
        assert (row.accuracy, row.pairs) == (pytest.approx(sum(right) / 8), 8)


def test_a_pair_is_right_only_if_greedy_decoding_gives_all_of_its_answer(model):
    *_, a, b = model.network.generate(torch.tensor([IDS]), max_new_tokens=2)[0].tolist()
    answers = [(a,), (a, b), (a, b + 1), (a + 1, b)]
    found = correct(model, [Example(tuple(IDS), answer) for answer in answers])
    assert found.tolist() == [True, True, False, False]


def test_a_heavier_penalty_prunes_more_and_a_seed_repeats(model):
    light, heavy, again = (model.subnetwork(PAIRS, steps=24, penalty=p) for p in (0, 20, 20))
    assert heavy.neurons.sum() < light.neurons.sum()
    assert heavy.neurons.equal(again.neurons)
    assert "keep_accuracy" not in heavy.table


def test_it_says_when_nothing_was_pruned(model, capsys):
    assert model.subnetwork(PAIRS, steps=1).heads.all()
    assert "is the whole model" in capsys.readouterr().err


def test_the_cache_keeps_the_subnetwork_and_the_whole_model_apart(model, found, chains):
    with found.applied(model):
        inside = Study(model, chains[:2]).hops()
        heads = model.activations("the author", site="head_out")[0].unflatten(-1, (4, -1))
    assert not inside.equals(Study(model, chains[:2]).hops())
    assert heads.any(-1).all(1).equal(found.heads)
    assert not any(module._forward_pre_hooks for module in model.network.modules())


def test_a_mask_and_an_eraser_nest_in_either_order(model, found):
    texts, labels = labelled_texts(30)
    naive = pruned(model, found.heads, found.neurons)
    with naive.erase(texts, labels).applied(naive):
        expected = plain_logits(naive, IDS)
    with found.applied(model):
        eraser = model.erase(texts, labels)
        with eraser.applied(model):
            assert_close(plain_logits(model, IDS), expected)
    with eraser.applied(model), found.applied(model):
        assert_close(plain_logits(model, IDS), expected)
        assert len(model.subnetwork(PAIRS, steps=2).table) == 3


def test_it_is_saved_and_loaded_for_its_own_model_alone(model, found, tiny_model, tmp_path):
    found.save(tmp_path / "out")
    loaded = model.load_subnetwork(tmp_path / "out")
    pd.testing.assert_frame_equal(loaded.table, found.table)
    assert loaded.heads.equal(found.heads)
    assert loaded.neurons.equal(found.neurons)
    with pytest.raises(InputError, match="fitted on llama"):
        load(tiny_model("qwen3")).load_subnetwork(tmp_path / "out")
    with pytest.raises(InputError, match="holds no eraser"):
        model.load_eraser(tmp_path / "out")


WRONG = [
    ("pairs is empty", {"pairs": []}),
    ("pairs must be a list", {"pairs": ("a", "b")}),
    ("Each of pairs", {"pairs": [("a",)]}),
    ("An answer in pairs", {"pairs": [("a", "")]}),
    ("A prompt in keep", {"keep": [(None, "b")]}),
    ("pairs has 4 different prompts", {"pairs": PAIRS[:4] * 3}),
    ("keep has 1 different", {"keep": KEEP[:1]}),
    ("held_out under 0.5", {"held_out": 0.5}),
    ("groups has 1 names", {"groups": ["a"]}),
    ("steps", {"steps": 0}),
    ("penalty", {"penalty": -1}),
]


@pytest.mark.parametrize(("message", "changes"), WRONG, ids=[message for message, _ in WRONG])
def test_bad_input_gets_a_clear_error(model, message, changes):
    with pytest.raises(InputError, match=message):
        model.subnetwork(**{"pairs": PAIRS} | changes)


def test_it_says_when_a_random_mask_does_as_well(model, capsys):
    never_right = [(prompt, "Oslo King Oslo") for prompt, *_ in PAIRS]
    assert not model.subnetwork(never_right, steps=24, penalty=20).neurons.all()
    assert "no better than a random mask" in capsys.readouterr().err
