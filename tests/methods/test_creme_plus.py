"""CREME+ against its formula, and its adapter against peft."""

import copy
import json
from dataclasses import replace

import pytest
import torch
from peft import PeftModel

from compositional.core.files import write_together
from compositional.experiments.twohop.editors import CREME_PLUS, held
from compositional.methods.common import whitening
from compositional.methods.common.layers import Layers
from compositional.methods.common.whitening import Weights, Whitening
from compositional.methods.creme_plus import Recipe, creme_plus
from compositional.models.pretrained.adapter import adapter_files
from compositional.models.pretrained.edit import UNEDITED, Edit, Term
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask

ONE_STEP = Recipe(positions=("description",), stream=False)
LAYERS = Layers((1, 2), (), (2, 3))


@pytest.fixture(autouse=True)
def short_prose(monkeypatch):
    monkeypatch.setitem(whitening.PROSE, "fit", ["The ferry left late.", "Most colds clear up."])


def seen(model, ids, module):
    """A module's input and output in a plain forward pass."""
    found = []
    with module.register_forward_hook(lambda _, x, y: found.extend([x[0][0], y[0]])):
        model.network(torch.tensor([ids]))
    return found


def fitted(model, chains, recipe, layers=LAYERS, spared=(), checkpoint=None):
    prompter = Prompter(model)
    others = Whitening([prompter.composed(c) for c in chains[100:110]], recipe.cells(layers))
    editor = CREME_PLUS
    if recipe != Recipe():
        editor = replace(CREME_PLUS, wordings=(0,), bare=False, anchor=0)
    failures = [editor.targets(prompter, chain) for chain in chains[:4]]
    return creme_plus(model, failures, layers, others, recipe, spared, checkpoint), others


def test_the_whitening_is_the_inverse_second_moment(tiny_model, chains):
    model, cell = tiny_model("llama"), ("mlp_out", "description", 1)
    prompt, projection = Prompter(model).composed(chains[0]), model.projection("mlp_out", 1)
    spared, weights = held(Prompter(model), chains[1]), Weights(focus=7, held=3, shrinkage=0.2)
    [moment] = whitening.moments(model, [prompt], [cell]).values()
    inverse = moment.inverse(weights, whitening.keys(model, spared, [cell])[cell])
    texts = [prompt.ids, *(model.tokenizer(text)["input_ids"] for text in whitening.PROSE["fit"])]
    keys = torch.cat([seen(model, ids, projection)[0] for ids in texts])
    focus = keys[prompt.description]
    kept = torch.stack([seen(model, each.ids, projection)[0][each.description] for each in spared])
    c = (keys.T @ keys + 7 * focus.outer(focus) + 3 * kept.T @ kept) / len(keys)
    c += 0.2 * c.diagonal().median() * torch.eye(48)
    torch.testing.assert_close(48 * inverse @ c, torch.eye(48), atol=2e-3, rtol=0)


def test_a_held_prompt_is_read_at_the_end_of_its_subject(tiny_model, chains):
    model = tiny_model("llama")
    for chain in chains[::100]:
        for prompt in held(Prompter(model), chain):
            assert model.tokenizer.decode(prompt.ids[: prompt.description + 1]).endswith(
                chain.subject
            )


def test_holding_a_subject_keeps_its_other_keys_still(tiny_model, chains):
    model = tiny_model("llama")
    spared, projection = held(Prompter(model), chains[0]), model.projection("mlp_out", 1)
    keys = torch.stack([seen(model, each.ids, projection)[0][each.description] for each in spared])
    recipe, moved = replace(ONE_STEP, weights=Weights(held=1e3)), []
    for some in ((), spared):
        [term] = fitted(model, chains, recipe, Layers((1,), (), ()), some)[0].terms
        moved.append((keys @ term.a.T @ term.b.T).norm())
    assert moved[1] < 0.05 * moved[0]


@pytest.mark.parametrize("together", [50, 1])
def test_one_layer_is_the_ridge_solution_however_it_is_split(model, chains, together):
    edit, others = fitted(model, chains, replace(ONE_STEP, together=together), Layers((1,), (), ()))
    prompter, projection = Prompter(model), model.projection("mlp_out", 1)
    keys, needed = [], []
    for chain in chains[:4]:
        prompt, guide = prompter.composed(chain), prompter.guide(chain)
        key, value = (part[prompt.description] for part in seen(model, prompt.ids, projection))
        keys.append(key)
        needed.append(seen(model, guide.ids, projection)[1][guide.description] - value)
    k, d = torch.stack(keys).double(), torch.stack(needed).double()
    [moment] = others.moments(model, others.cells).values()
    c = moment.inverse(ONE_STEP.weights).double().inverse()
    # The minimum of |ΔW Kᵀ − Dᵀ|² + λ tr(ΔW C ΔWᵀ), in its other form.
    expected = d.T @ k @ (k.T @ k + ONE_STEP.ridge * c).inverse()
    [term] = edit.terms
    torch.testing.assert_close(term.b @ term.a, expected.float(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
def test_with_no_ridge_the_stream_becomes_the_guides(tiny_model, chains, family):
    model = tiny_model(family)
    edit, _ = fitted(model, chains, replace(ONE_STEP, stream=True, ridge=1e-7))
    for chain in chains[:4]:
        prompt, guide = Prompter(model).composed(chain), Prompter(model).guide(chain)
        wanted = seen(model, guide.ids, model.layers[2])[1][guide.description]
        before = seen(model, prompt.ids, model.layers[2])[1][prompt.description]
        with edit.applied(model):
            after = seen(model, prompt.ids, model.layers[2])[1][prompt.description]
        assert (after - wanted).norm() < 0.01 * (before - wanted).norm()


def test_a_layer_at_a_time_gives_the_same_edit(tiny_model, chains, monkeypatch):
    model, recipe = tiny_model("llama"), replace(ONE_STEP, stream=True)
    at_once, others = fitted(model, chains, recipe)
    assert len(others.seconds) == 1
    monkeypatch.setattr(whitening, "BUDGET", 4 * 48**2)
    in_turn, others = fitted(model, chains, recipe)
    assert (len(others.seconds), len(others._kept)) == (2, 1)
    for first, second in zip(at_once.terms, in_turn.terms, strict=True):
        torch.testing.assert_close(first.b @ first.a, second.b @ second.a, atol=1e-4, rtol=1e-3)


def test_peft_alone_gives_the_edited_logits(model, chains, tmp_path):
    edit, _ = fitted(model, chains, Recipe())
    assert len({len(term.a) for term in edit.terms}) > 1  # So some are filled with zeros.
    write_together(tmp_path, adapter_files(replace(model, name="a/b", revision="abc"), edit))
    config = json.loads((tmp_path / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("a/b", "abc")
    prompt = Prompter(model).composed(chains[0]).ids
    ids = torch.tensor([prompt])
    theirs = PeftModel.from_pretrained(copy.deepcopy(model.network), tmp_path)(ids).logits
    assert (theirs - model.network(ids).logits).abs().max() > 0.05
    with edit.applied(model):
        torch.testing.assert_close(model.network(ids).logits, theirs, atol=1e-4, rtol=1e-4)
    ask(model, [query := Query(prompt, [[7]], edit.changes)])
    assert query.log_probabilities[0] == pytest.approx(
        float(theirs[0, -1].log_softmax(0)[7]), abs=1e-4
    )


def test_an_empty_edit_is_an_adapter_that_changes_nothing(model, tmp_path):
    write_together(tmp_path, adapter_files(model, UNEDITED))
    ids = torch.tensor([[5, 6, 7]])
    theirs = PeftModel.from_pretrained(copy.deepcopy(model.network), tmp_path)(ids).logits
    assert theirs.equal(model.network(ids).logits)


def test_edits_add_up_and_their_rank_stays_within_the_width():
    terms = [Term("mlp_out", 0, torch.randn(3, 9), torch.randn(4, 3)) for _ in range(3)]
    [total] = sum((Edit((term,)) for term in terms), UNEDITED).terms
    assert len(total.a) == 4
    torch.testing.assert_close(total.b @ total.a, sum(term.b @ term.a for term in terms))


def test_in_bf16_the_edit_is_nearly_that_in_fp32(tiny_model, chains):
    model = tiny_model("llama")
    exact, _ = fitted(model, chains, ONE_STEP)
    model.network.to(torch.bfloat16)
    rough, _ = fitted(model, chains, ONE_STEP)
    for first, second in zip(exact.terms, rough.terms, strict=True):
        assert (first.b @ first.a - second.b @ second.a).norm() < 0.2 * (first.b @ first.a).norm()
