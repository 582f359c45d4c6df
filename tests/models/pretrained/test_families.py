"""Every method, on a tiny model of every family, against plain forward passes with hooks."""

import random
from contextlib import ExitStack

import pytest
import torch

from compositional.methods import logit_lens, memory_injection, patching
from compositional.methods import steering as intervention
from compositional.methods.creme import Request, creme
from compositional.methods.patching import Failing
from compositional.models.pretrained import attention, batching
from compositional.models.pretrained.edit import Edit
from compositional.models.pretrained.model import SITES
from compositional.models.pretrained.prefix_tree import Change, PrefixTree
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask


@pytest.fixture
def model(model_of_each_family):
    return model_of_each_family


def close(ours, theirs):
    torch.testing.assert_close(torch.as_tensor(ours), torch.as_tensor(theirs), atol=1e-4, rtol=0)


def module(model, site, layer):
    return model.layers[layer] if site == "resid_post" else model.projection(site, layer)


def plain(model, ids, hooks=()):
    """The logits of one ordinary forward pass. `hooks` holds (site, layer, hook)."""
    with ExitStack() as stack:
        for site, layer, hook in hooks:
            stack.enter_context(module(model, site, layer).register_forward_hook(hook))
        return model.network(torch.tensor([list(ids)])).logits[0]


def state(model, ids, site, layer):
    """A site's input and output."""
    seen = []
    plain(model, ids, [(site, layer, lambda _, x, y: seen.extend([x[0][0], y[0]]))])
    return seen


def log_probability(model, prompt, answer, hooks=()):
    table = plain(model, [*prompt, *answer], hooks).log_softmax(-1)
    return float(sum(table[len(prompt) - 1 + at, token] for at, token in enumerate(answer)))


def test_the_lenss_last_row_is_the_models_logits(model, chains):
    prompts = [Prompter(model).composed(chain) for chain in chains[:300:100]]
    readings = logit_lens.read(model, [(prompt, 0) for prompt in prompts])
    for prompt, logits in zip(prompts, readings, strict=True):
        close(logits[-1], plain(model, prompt.ids))
    [raw] = logit_lens.read(model, [(prompts[0], 0)], norm=False)
    close(raw[1], state(model, prompts[0].ids, "resid_post", 1)[1] @ model.unembedding.T)


def test_a_sweep_equals_a_pass_a_cell(model, chains, monkeypatch):
    monkeypatch.setattr(batching, "MAX_NODES", 150)  # So that the sweep spans several passes,
    monkeypatch.setattr(attention, "BLOCK", 16)  # and each pass several blocks.
    prompter = Prompter(model)
    prompt, guide = prompter.composed(chains[0]), prompter.guide(chains[0])
    answer = prompter.answer(prompt, "Quixotic")
    assert len(answer) > 2
    other = Failing(prompter.composed(chains[9]), [prompter.guide(chains[9])], [5])
    _, (intact, [cells]) = patching.sweep(
        model, [other, Failing(prompt, [guide], answer)], range(4)
    )
    close(intact, log_probability(model, prompt.ids, answer))

    def copying(site, layer, position):
        source = state(model, guide.ids, site, layer)[1][getattr(guide, position)]

        def hook(_, __, output):
            output[0, getattr(prompt, position)] = source

        return site, layer, hook

    assert len(cells) == 3 * 2 * 4
    for (site, position, layer), score in cells.items():
        covered = [layer] if site == "resid_post" else range(max(layer - 3, 0), min(layer + 3, 4))
        hooks = [copying(site, each, position) for each in covered]
        close(score, log_probability(model, prompt.ids, answer, hooks))
    assert max(abs(score - intact) for score in cells.values()) > 0.01


def test_patching_a_run_with_itself_changes_nothing(model, chains):
    prompt = Prompter(model).composed(chains[0])
    [(intact, sweeps)] = patching.sweep(
        model, [Failing(prompt, [prompt, prompt], [5, 6])], range(4)
    )
    close([score for cells in sweeps for score in cells.values()], [intact] * 48)


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_sequences_and_changes_equals_a_pass_each(model, seed):
    rng, tree = random.Random(seed), PrefixTree(model)
    for _ in range(4):  # Each run builds on those before it.
        added = []
        for _ in range(rng.randint(1, 4)):
            ids = rng.choices([4, 5], k=rng.randint(1, 10))
            changes = tuple(
                Change(site, rng.randrange(4), lambda rows: rows.output.flip(-1), first, first + 2)
                for site in rng.sample(SITES, rng.randint(0, 2))
                for first in [rng.randrange(len(ids))]
            )
            added.append((ids, changes, tree.add(ids, changes)))
        tree.run()
        for ids, changes, nodes in added:

            def flipping(change):
                def hook(_, __, y):
                    span = slice(change.first, change.last + 1)
                    y[0, span] = y[0, span].flip(-1)

                return change.site, change.layer, hook

            close(tree.logits(nodes), plain(model, ids, map(flipping, changes)))


def test_greedy_answers_are_those_of_generate(model, chains):
    queries = [Query(Prompter(model).guide(chain).ids, generate=True) for chain in chains[:3]]
    ask(model, queries)
    for query in queries:
        ids = model.network.generate(
            torch.tensor([query.prompt]), max_new_tokens=10, do_sample=False
        )
        text = model.tokenizer.decode(ids[0, len(query.prompt) :], skip_special_tokens=True)
        assert query.output
        assert text.strip().startswith(query.output)


@pytest.mark.parametrize("site", ["attn_out", "mlp_out"])
def test_an_edit_maps_its_key_to_its_value(model, chains, site):
    prompter, layers = Prompter(model), [1, 2]
    composed = [prompter.composed(chains[0], prefix=prefix) for prefix in ("", "Also:")]
    guides = [prompter.guide(chains[0], prefix=prefix) for prefix in ("", "Also:")]
    [edit] = creme(model, [Request(composed, guides, layers, site)])

    def mean_output(prompts, layer):
        return sum(state(model, prompt.ids, site, layer)[1][-1] for prompt in prompts) / 2

    query = Query(composed[0].ids, [[5, 6]], edit.changes)
    ask(model, [query])
    value = mean_output(guides, 1)
    with Edit(edit.terms[:1]).applied(model):
        second_value = mean_output(guides, 2)  # From the partly edited model.
    with edit.applied(model):
        close(mean_output(composed, 1), value)
        close(mean_output(composed, 2), second_value)
        close(query.log_probabilities[0], log_probability(model, query.prompt, [5, 6]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_edit_is_there_inside_its_context_and_gone_after_an_error(model, chains, dtype):
    model.network.to(dtype)
    prompter = Prompter(model)
    [edit] = creme(
        model, [Request([prompter.composed(chains[0])], [prompter.guide(chains[0])], [2])]
    )
    weight = model.projection("attn_out", 2).weight
    before = weight.clone()

    def fail_inside():
        with edit.applied(model):
            assert weight.dtype == dtype
            assert not weight.equal(before)
            raise KeyError

    with pytest.raises(KeyError):
        fail_inside()
    assert weight.equal(before)


def test_a_zero_key_raises_and_leaves_the_model_as_it_was(tiny_model, chains):
    model = tiny_model("llama")
    model.layers[1].self_attn.v_proj.weight.zero_()
    theirs = model.layers[0].register_forward_hook(lambda *_: None)
    prompts = [Prompter(model).composed(chains[0])]
    with pytest.raises(ArithmeticError, match="layer 1"):
        creme(model, [Request(prompts, prompts, [1])])
    hooks = [key for part in model.network.modules() for key in part._forward_hooks]
    assert hooks == [theirs.id]
    assert model.network.config._attn_implementation == "eager"


def test_the_interventions_follow_their_formulas(model, chains):
    prompt, tokens, w = Prompter(model).composed(chains[0]), [7, 9], model.unembedding
    norm = model.decoder.get_submodule(model.family.norm)
    # A norm turns this input into ±1, so its output shows the gain, however that is stored.
    signs = torch.tensor([1.0, -1.0] * 16)
    gain = (norm(signs) - norm(-signs)) / 2 * signs
    along = (w[tokens].mean(0) - w.mean(0)) * gain
    along /= along.norm()
    close(intervention.directions(model, [tokens])[0], along)

    def push(_, __, h):
        span = slice(prompt.subject, prompt.last + 1)
        h[0, span] += 0.4 * h[0, span].norm(dim=-1, keepdim=True) * along

    def lower(_, __, h):
        v = w @ h[0, prompt.last]
        shift = torch.zeros_like(v)
        shift[tokens] = v.min() - v[tokens]
        h[0, prompt.last] += torch.linalg.pinv(w) @ shift

    changes = {
        push: intervention.push(prompt, 1, 0.4, along),
        lower: intervention.lower(model, prompt, 1, tokens, intervention.inverse_gram(model)),
    }
    for hook, change in changes.items():
        query = Query(prompt.ids, [[5, 6]], (change,))
        ask(model, [query])
        expected = log_probability(model, prompt.ids, [5, 6], [("resid_post", 1, hook)])
        close(query.log_probabilities[0], expected)


def test_memory_injection_follows_its_formula(model, chains):
    prompt = Prompter(model).composed(chains[0])

    def add(_, __, a):
        a[0, prompt.subject : prompt.last + 1] += 3 * (model.unembedding[7] + model.unembedding[9])

    changes = memory_injection.inject(model, [7, 9], 1, 3.0).changes_for(prompt)
    ask(model, [query := Query(prompt.ids, [[5, 6]], changes)])
    expected = log_probability(model, prompt.ids, [5, 6], [("attn_out", 1, add)])
    close(query.log_probabilities[0], expected)
    assert abs(expected - log_probability(model, prompt.ids, [5, 6])) > 0.01


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")]
)
def test_running_out_of_memory_shrinks_the_batch(tiny_model, chains, monkeypatch, capsys, error):
    def scores():
        queries = [Query(Prompter(model).composed(c).ids, [[5, 6]], (), True) for c in chains[:40]]
        ask(model, queries)
        return [query.log_probabilities[0] for query in queries], [q.output for q in queries]

    def run(self):
        if len(self) > 400:
            raise error
        usual(self)

    model, usual = tiny_model("llama"), PrefixTree.run
    expected = scores()
    monkeypatch.setattr(PrefixTree, "run", run)
    found = scores()
    assert "Out of memory" in capsys.readouterr().err
    close(found[0], expected[0])
    assert found[1] == expected[1]
