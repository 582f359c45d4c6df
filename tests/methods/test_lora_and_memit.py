"""The pass with gradients against plain ones, and MEMIT and LoRA against their aims."""

import copy

import pytest
import torch

from compositional.methods import lora, memit
from compositional.methods.common.layers import Cell
from compositional.methods.common.losses import Example
from compositional.methods.common.whitening import Whitening
from compositional.models.pretrained.gradients import Pass, Text
from compositional.models.pretrained.prompts import Prompter

pytestmark = pytest.mark.usefixtures("short_prose")


def three_examples(model, chains):
    prompter = Prompter(model, demonstrations=())
    return [Example(prompter.composed(chain), (7 + n,)) for n, chain in enumerate(chains[::300])]


def log_probabilities(model, prompt):
    return model.network(torch.tensor([prompt.ids])).logits[0, -1].log_softmax(0)


def test_a_pass_has_the_logits_and_gradients_of_plain_ones(model):
    texts = [
        Text([5, 6, 7, 8, 9, 3, 4, 5, 6], read=7, first=2, owner=0),
        Text([5, 6, 7, 4], read=2, first=2, owner=1),
        Text([5, 9], read=1),
    ]
    forward, shifts = Pass(model, texts), torch.randn(3, 32, requires_grad=True)

    def shifted(rows, owners):
        def add(_, __, output):
            return output.index_add(1, torch.as_tensor(rows), shifts[None, owners])

        return model.layers[1].register_forward_hook(add)

    plain = []
    for number, text in enumerate(texts):
        with shifted([text.first], [number]):
            plain.append(model.network(torch.tensor([text.ids])).logits[0, text.read :])
    theirs = torch.cat(plain)
    for _ in range(2):  # The second pass reads what the first left.
        with shifted(forward.firsts, [0, 1, 2]):
            ours = forward.logits()
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    [our_gradient] = torch.autograd.grad(ours[:, 11].sum(), shifts)
    [their_gradient] = torch.autograd.grad(theirs[:, 11].sum(), shifts)
    torch.testing.assert_close(our_gradient, their_gradient, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "granite"])
def test_memit_writes_the_state_that_it_found(tiny_model, chains, family):
    model, recipe = tiny_model(family), memit.Recipe(ridge=1e-7, clamp=0.5, learning_rate=0.05)
    examples = three_examples(model, chains)
    facts = [memit.Fact([example], essence=None) for example in examples]
    cells = [Cell("mlp_out", "description", layer) for layer in (0, 1)]
    edit = memit.memit(model, facts, cells=cells, whitening=Whitening(), recipe=recipe)
    targets = memit.target_states(model, facts, cells[-1], recipe)

    def state(prompt):
        output = model.network(torch.tensor([prompt.ids]), output_hidden_states=True)
        return output.hidden_states[2][0, prompt.description]

    for (prompt, [answer]), z in zip(examples, targets, strict=True):
        h, before = state(prompt), log_probabilities(model, prompt)[answer]
        assert 0 < (z - h).norm() < 0.5001 * h.norm()
        with edit.applied(model):
            assert (state(prompt) - z).norm() < 0.01 * (h - z).norm()
        # The edit moves this prompt's other tokens too, so z is judged by putting it in alone.
        at = torch.tensor([prompt.description])
        with model.layers[1].register_forward_hook(
            lambda _, __, output, at=at, z=z: output.index_copy(1, at, z[None, None])
        ):
            assert log_probabilities(model, prompt)[answer] > before


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_lora_learns_its_examples_and_leaves_the_model_as_it_was(tiny_model, chains, family):
    model = tiny_model(family)
    model.network.requires_grad_(True)
    before, seed = copy.deepcopy(model.network.state_dict()), torch.get_rng_state()
    examples = three_examples(model, chains)
    recipe = lora.Recipe(learning_rate=0.03, fewest_steps=25, kl_weight=0)
    failures = [[example] for example in examples]
    edit = lora.lora(model, failures, preserved=[], layers=[1, 2, 3], recipe=recipe)
    torch.testing.assert_close(model.network.state_dict(), before, atol=0, rtol=0)
    for weight in model.network.parameters():
        assert weight.requires_grad
        assert weight.grad is None
    assert torch.get_rng_state().equal(seed)
    assert not hasattr(model.network, "peft_config")  # Or it would be saved as an adapter.
    with edit.applied(model):
        assert [log_probabilities(model, each.prompt).argmax() for each in examples] == [7, 8, 9]


def test_loras_kl_term_preserves_other_outputs(model, chains):
    first, *others = three_examples(model, chains)
    preserved = [example.prompt for example in others]
    before = log_probabilities(model, preserved[0])

    def divergence(kl_weight):
        recipe = lora.Recipe(learning_rate=0.03, kl_weight=kl_weight)
        edit = lora.lora(model, [[first]], preserved=preserved, layers=[2], recipe=recipe)
        with edit.applied(model):
            return before.exp() @ (before - log_probabilities(model, preserved[0]))

    assert divergence(10) < 0.25 * divergence(0)
