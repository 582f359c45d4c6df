"""The pass with gradients, LoRA and distillation, each against a plain version."""

import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model

from compositional.methods import distillation, lora
from compositional.methods.distillation import Target
from compositional.models.pretrained.gradients import Pass, Text
from compositional.models.pretrained.prompts import Prompter

PROSE = ["The ferry left late."]


def three_targets(model, chains):
    prompter = Prompter(model, demonstrations=())
    numbered = enumerate(chains[::300])
    return [Target(prompter.composed(c), prompter.guide(c), (7 + n,)) for n, c in numbered]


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


def test_the_preconditioned_gradient_is_the_gradient_times_an_inverse_moment():
    generator = torch.Generator().manual_seed(0)
    keys, gradients = torch.randn(5, 9, generator=generator), torch.randn(5, 3, generator=generator)
    expected = gradients.T @ keys @ torch.linalg.inv(keys.T @ keys + 0.5 * torch.eye(9))
    found = lora.preconditioned_gradient(keys=keys, gradients=gradients, ridge=0.5)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_plain_lora_takes_the_steps_that_peft_does(model):
    ids, recipe = torch.tensor([[5, 6, 7, 8]]), lora.Recipe(rank=2, preconditioned=False)

    def loss(network):
        return network(ids, labels=ids).loss

    start = lora.train(model, loss, steps=0, recipe=recipe)
    ours = lora.train(model, lambda _: loss(model.network), steps=2, recipe=recipe)

    layers = list(lora.layers_between(model, recipe.depths))
    targets = {"target_modules": ["o_proj", "down_proj"], "layers_to_transform": layers}
    theirs = get_peft_model(copy.deepcopy(model.network), LoraConfig(r=2, lora_alpha=2, **targets))
    factors = [weight for weight in theirs.parameters() if weight.requires_grad]
    for weight, term in zip(factors[::2], start.terms, strict=True):
        weight.data.copy_(term.a)
    adam = torch.optim.Adam(factors, lr=recipe.learning_rate, betas=(0.8, 0.98))
    for _ in range(2):
        adam.zero_grad()
        loss(theirs).backward()
        adam.step()
    found = [factor for term in ours.terms for factor in (term.a, term.b)]
    torch.testing.assert_close(found, [weight.data for weight in factors], atol=2e-4, rtol=0)


def test_the_loss_is_its_formula(model, chains):
    prompter, recipe = Prompter(model), distillation.Recipe()
    taught = Target(prompter.composed(chains[0]), prompter.guide(chains[0]), (7, 8))
    guided = Target(prompter.composed(chains[1]), prompter.guide(chains[1]))
    layers = recipe.matched_layers(model)
    teacher = distillation.teacher_on(model, [taught.guide, guided.guide], PROSE, layers)

    def distance(target):
        def states(prompt):
            output = model.network(torch.tensor([prompt.ids]), output_hidden_states=True)
            return torch.stack([output.hidden_states[n + 1][0, prompt.description] for n in layers])

        own, guide = states(target.prompt), states(target.guide)
        return (((own - guide).norm(dim=1) / guide.norm(dim=1)) ** 2).mean()

    logits = model.network(torch.tensor([(*taught.prompt.ids, 7)])).logits[0, -2:]
    answer = -logits.log_softmax(-1)[[0, 1], [7, 8]].sum()
    log_p, log_q = (log_probabilities(model, each) for each in (guided.guide, guided.prompt))
    kl = log_p.exp() @ (log_p - log_q)
    expected = answer + kl + recipe.state_weight * (distance(taught) + distance(guided)) / 2
    found = distillation.loss(model, [taught, guided], teacher, step=0, recipe=recipe)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_fit_learns_its_answers_and_leaves_the_model_as_it_was(tiny_model, chains, family):
    model = tiny_model(family)
    model.network.requires_grad_(True)
    before, seed = copy.deepcopy(model.network.state_dict()), torch.get_rng_state()
    targets = three_targets(model, chains)
    recipe = distillation.Recipe(adapter=lora.Recipe(step_size=0.2), state_weight=0, prose_weight=0)
    edit = distillation.distill(model, [targets] * 25, prose=PROSE, recipe=recipe)
    torch.testing.assert_close(model.network.state_dict(), before, atol=0, rtol=0)
    for weight in model.network.parameters():
        assert weight.requires_grad
        assert weight.grad is None
    assert torch.get_rng_state().equal(seed)
    with edit.applied(model):
        assert [log_probabilities(model, each.prompt).argmax() for each in targets] == [7, 8, 9]


def test_a_prompt_that_is_its_own_guide_is_preserved(model, chains):
    first, second, _ = three_targets(model, chains)
    before = log_probabilities(model, second.prompt)

    def divergence(batch):
        recipe = distillation.Recipe(adapter=lora.Recipe(step_size=0.05))
        edit = distillation.distill(model, [batch] * 20, prose=PROSE, recipe=recipe)
        with edit.applied(model):
            return before.exp() @ (before - log_probabilities(model, second.prompt))

    assert divergence([first, Target(second.prompt, second.prompt)]) < 0.25 * divergence([first])
