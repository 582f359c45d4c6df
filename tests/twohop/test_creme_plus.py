"""CREME+ against its formula, and its adapter against peft."""

import copy
import json
from dataclasses import replace

import pytest
import torch
from peft import PeftModel

from compositional.core.files import write_together
from compositional.twohop.editing import creme_plus as module
from compositional.twohop.editing import whitening
from compositional.twohop.editing.creme_plus import Recipe, creme_plus
from compositional.twohop.editing.layers import Layers
from compositional.twohop.experiments.editors import CREME_PLUS
from compositional.twohop.model.adapter import adapter_files
from compositional.twohop.model.edit import UNEDITED, Edit, Term
from compositional.twohop.model.prompts import Prompter
from compositional.twohop.model.scoring import Query, ask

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


def fitted(model, chains, recipe, layers=LAYERS):
    prompter = Prompter(model)
    spared = [prompter.composed(chain) for chain in chains[100:110]]
    inverses = whitening.inverse_moments(model, spared, recipe.cells(layers))
    editor = CREME_PLUS if recipe == Recipe() else replace(CREME_PLUS, wordings=(0,), anchor=0)
    failures = [editor.targets(prompter, chain) for chain in chains[:4]]
    return creme_plus(model, failures, layers, inverses, recipe), inverses


def test_the_whitening_is_the_inverse_second_moment(tiny_model, chains):
    model = tiny_model("llama")
    prompt, projection = Prompter(model).composed(chains[0]), model.projection("mlp_out", 1)
    [inverse] = whitening.inverse_moments(model, [prompt], [("mlp_out", "description", 1)]).values()
    texts = [prompt.ids, *(model.tokenizer(text)["input_ids"] for text in whitening.PROSE["fit"])]
    keys = torch.cat([seen(model, ids, projection)[0] for ids in texts])
    focus = keys[prompt.description]
    moment = (keys.T @ keys + whitening.FOCUS * focus.outer(focus)) / len(keys)
    moment += whitening.SHRINKAGE * moment.diagonal().median() * torch.eye(48)
    torch.testing.assert_close(48 * inverse @ moment, torch.eye(48), atol=2e-3, rtol=0)


@pytest.mark.parametrize("together", [50, 1])
def test_one_layer_is_the_ridge_solution_however_it_is_split(model, chains, together, monkeypatch):
    monkeypatch.setattr(module, "TOGETHER", together)
    edit, inverses = fitted(model, chains, ONE_STEP, Layers((1,), (), ()))
    prompter, projection = Prompter(model), model.projection("mlp_out", 1)
    keys, needed = [], []
    for chain in chains[:4]:
        prompt, guide = prompter.composed(chain), prompter.guide(chain)
        key, value = (part[prompt.description] for part in seen(model, prompt.ids, projection))
        keys.append(key)
        needed.append(seen(model, guide.ids, projection)[1][guide.description] - value)
    k, d = torch.stack(keys).double(), torch.stack(needed).double()
    moment = inverses["mlp_out", "description", 1].double().inverse()
    # The minimum of |ΔW Kᵀ − Dᵀ|² + λ tr(ΔW C ΔWᵀ), in its other form.
    expected = d.T @ k @ (k.T @ k + module.RIDGE["description"] * moment).inverse()
    [term] = edit.terms
    torch.testing.assert_close(term.b @ term.a, expected.float(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
def test_with_no_ridge_the_stream_becomes_the_guides(tiny_model, chains, family, monkeypatch):
    model, recipe = tiny_model(family), replace(ONE_STEP, stream=True)
    monkeypatch.setitem(module.RIDGE, "description", 1e-7)
    edit, _ = fitted(model, chains, recipe)
    for chain in chains[:4]:
        prompt, guide = Prompter(model).composed(chain), Prompter(model).guide(chain)
        wanted = seen(model, guide.ids, model.layers[2])[1][guide.description]
        before = seen(model, prompt.ids, model.layers[2])[1][prompt.description]
        with edit.applied(model):
            after = seen(model, prompt.ids, model.layers[2])[1][prompt.description]
        assert (after - wanted).norm() < 0.01 * (before - wanted).norm()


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
