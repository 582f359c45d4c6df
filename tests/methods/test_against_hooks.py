"""Part I's methods, against their formulas written as hooks on plain forward passes."""

import pytest
import torch

from compositional.methods import logit_lens, memory_injection, patching, steering
from compositional.methods.creme import Request, creme
from compositional.methods.patching import Failing
from compositional.models.pretrained import attention, batching
from compositional.models.pretrained.edit import Edit
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask
from tests.fixtures.hooks import assert_close, plain_log_probability, plain_logits, plain_output

ANSWER = (5, 6)


@pytest.fixture
def prompter(model):
    return Prompter(model, demonstrations=("The author of Emma is Austen.",))


def assert_same_effect(model, prompt, changes, hook):
    [response] = ask(model, [Query(prompt.ids, [ANSWER], changes)])
    expected = plain_log_probability(model, prompt.ids, ANSWER, [hook])
    assert_close(response.log_probability, expected)
    assert abs(expected - plain_log_probability(model, prompt.ids, ANSWER)) > 0.001


def test_the_lens_ends_at_the_logits_and_the_raw_one_skips_the_norm(model, prompter, chains):
    prompts = [prompter.composed(chain) for chain in chains[:300:100]]
    readings = logit_lens.read(model, [(prompt, 0) for prompt in prompts])
    for prompt, logits in zip(prompts, readings, strict=True):
        assert_close(logits[-1], plain_logits(model, prompt.ids))
    [raw] = logit_lens.read(model, [(prompts[0], 0)], norm=False)
    assert_close(raw[1], plain_output(model, prompts[0].ids, "resid_post", 1) @ model.unembedding.T)


def test_a_sweep_equals_a_pass_for_each_patch(model, prompter, chains, monkeypatch):
    monkeypatch.setattr(batching, "MAX_NODES", 100)  # So that the sweep spans several passes,
    monkeypatch.setattr(attention, "BLOCK", 16)  # and each pass several blocks.
    prompt, guide = prompter.composed(chains[0]), prompter.guide(chains[0])
    answer = prompter.answer(prompt, "Quixotic")
    assert len(answer) > 2
    other = Failing(prompter.composed(chains[9]), [prompter.guide(chains[9])], [5])
    _, swept = patching.sweep(model, [other, Failing(prompt, [guide], answer)], layers=range(4))
    assert_close(swept.intact, plain_log_probability(model, prompt.ids, answer))

    def copying(site, layer, position):
        source = plain_output(model, guide.ids, site, layer)[getattr(guide, position)]

        def hook(_, __, output):
            output[0, getattr(prompt, position)] = source

        return site, layer, hook

    [scores] = swept.patched
    assert len(scores) == 3 * 2 * 4
    for (site, position, layer), score in scores.items():
        covered = [layer] if site == "resid_post" else range(max(layer - 3, 0), min(layer + 3, 4))
        hooks = [copying(site, each, position) for each in covered]
        assert_close(score, plain_log_probability(model, prompt.ids, answer, hooks))
    assert max(abs(score - swept.intact) for score in scores.values()) > 0.01


def test_patching_a_run_with_itself_changes_nothing(model, prompter, chains):
    prompt = prompter.composed(chains[0])
    [swept] = patching.sweep(model, [Failing(prompt, [prompt, prompt], ANSWER)], layers=range(4))
    scores = [score for by_patch in swept.patched for score in by_patch.values()]
    assert_close(scores, [swept.intact] * 48)


def test_steering_follows_its_formula(model, prompter, chains):
    prompt = prompter.composed(chains[0])
    w = model.unembedding
    direction = (w[[7, 9]].mean(0) - w.mean(0)) * model.gain
    direction /= direction.norm()
    assert_close(steering.directions(model, [[7, 9]])[0], direction)

    def hook(_, __, h):
        span = slice(prompt.subject, prompt.last + 1)
        h[0, span] += 0.4 * h[0, span].norm(dim=-1, keepdim=True) * direction

    change = steering.steer(prompt, layer=1, strength=0.4, direction=direction)
    assert_same_effect(model, prompt, (change,), ("resid_post", 1, hook))


def test_the_releases_intervention_follows_its_formula(model, prompter, chains):
    prompt = prompter.composed(chains[0])
    w = model.unembedding
    tokens = [7, 9]

    def hook(_, __, h):
        v = w @ h[0, prompt.last]
        shift = torch.zeros_like(v)
        shift[tokens] = v.min() - v[tokens]
        h[0, prompt.last] += torch.linalg.pinv(w) @ shift

    inverse = steering.inverse_gram(model)
    change = steering.lower_logits(model, prompt, layer=1, tokens=tokens, inverse=inverse)
    assert_same_effect(model, prompt, (change,), ("resid_post", 1, hook))


def test_memory_injection_follows_its_formula(model, prompter, chains):
    prompt = prompter.composed(chains[0])

    def hook(_, __, a):
        a[0, prompt.subject : prompt.last + 1] += 3 * (model.unembedding[7] + model.unembedding[9])

    injection = memory_injection.inject(model, [7, 9], layer=1, scale=3.0)
    assert_same_effect(model, prompt, injection.changes_for(prompt), ("attn_out", 1, hook))


# GPT-2's attention output is a square Conv1D, whose weight is stored transposed.
@pytest.mark.parametrize(("family", "site"), [("llama", "mlp_out"), ("gpt2", "attn_out")])
def test_creme_maps_its_key_to_its_value(tiny_model, chains, family, site):
    model = tiny_model(family)
    prompter = Prompter(model, demonstrations=())
    composed = [prompter.composed(chains[0], prefix=prefix) for prefix in ("", "Also:")]
    guides = [prompter.guide(chains[0], prefix=prefix) for prefix in ("", "Also:")]
    [edit] = creme(model, [Request(composed, guides, layers=[1, 2], site=site)])

    def mean_output(prompts, layer):
        return sum(plain_output(model, prompt.ids, site, layer)[-1] for prompt in prompts) / 2

    first_value = mean_output(guides, 1)
    with Edit(edit.terms[:1]).applied(model):
        second_value = mean_output(guides, 2)  # From the partly edited model.
    with edit.applied(model):
        assert_close(mean_output(composed, 1), first_value)
        assert_close(mean_output(composed, 2), second_value)


def test_a_zero_key_raises_and_leaves_the_model_as_it_was(model, prompter, chains):
    model.layers[1].self_attn.v_proj.weight.zero_()
    users_hook = model.layers[0].register_forward_hook(lambda *_: None)
    prompts = [prompter.composed(chains[0])]
    with pytest.raises(ArithmeticError, match="layer 1"):
        creme(model, [Request(prompts, prompts, layers=[1])])
    hooks = [key for part in model.network.modules() for key in part._forward_hooks]
    assert hooks == [users_hook.id]
    assert model.network.config._attn_implementation == "eager"
