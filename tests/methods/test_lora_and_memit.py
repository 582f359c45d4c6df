"""The pass with gradients against plain ones, MEMIT and LoRA against their aims, and resuming."""

import copy
from dataclasses import replace

import pytest
import torch

from compositional.core.checkpoints import Checkpoint, OutOfTime, stopping_after
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.editors import Job
from compositional.experiments.twohop.line_ups import METHODS
from compositional.methods import lora, memit
from compositional.methods.common import whitening
from compositional.methods.common.layers import Layers
from compositional.methods.common.losses import Lesson
from compositional.methods.common.whitening import Whitening
from compositional.models.pretrained.gradients import Pass, Text
from compositional.models.pretrained.prompts import Prompter

CELLS = [("mlp_out", "description", layer) for layer in (0, 1)]


@pytest.fixture(autouse=True)
def short_prose(monkeypatch):
    monkeypatch.setitem(whitening.PROSE, "fit", ["The ferry left late.", "Most colds clear up."])


def lessons(model, chains):
    prompter = Prompter(model, demonstrations=())
    return [Lesson(prompter.composed(chain), (7 + n,)) for n, chain in enumerate(chains[::300])]


def log_probabilities(model, ids):
    return model.network(torch.tensor([ids])).logits[0, -1].log_softmax(0)


def test_a_pass_has_the_logits_and_gradients_of_plain_ones(model):
    texts = [
        Text([5, 6, 7, 8, 9, 3, 4, 5, 6], 7, 2, 0),
        Text([5, 6, 7, 4], 2, 2, 1),
        Text([5, 9], 1),
    ]
    forward, shifts = Pass(model, texts), torch.randn(3, 32, requires_grad=True)

    def shifted(run, rows, owners):
        def add(_, __, output):
            return output.index_add(1, torch.as_tensor(rows), shifts[None, owners])

        with model.layers[1].register_forward_hook(add):
            return run()

    def plainly(number, text):
        run = lambda: model.network(torch.tensor([text.ids])).logits[0, text.read :]  # noqa: E731
        return shifted(run, [text.first], [number])

    theirs = torch.cat([plainly(*each) for each in enumerate(texts)])
    for _ in range(2):  # The second pass reads what the first left.
        ours = shifted(forward.logits, forward.firsts, [0, 1, 2])
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(each[:, 11].sum(), shifts)[0] for each in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("family", ["llama", "gpt2", "granite"])
def test_memit_writes_the_state_that_it_found(tiny_model, chains, family):
    model, recipe = tiny_model(family), memit.Recipe(ridge=1e-7, clamp=0.5, rate=0.05)
    facts = [memit.Fact([lesson], None) for lesson in lessons(model, chains)]
    edit = memit.memit(model, facts, CELLS, Whitening(), recipe)
    wanted = memit._states(model, facts, "description", 1, recipe)

    def state(prompt):
        output = model.network(torch.tensor([prompt.ids]), output_hidden_states=True)
        return output.hidden_states[2][0, prompt.description]

    for ([(prompt, [answer])], _), z in zip(facts, wanted, strict=True):
        h, before = state(prompt), log_probabilities(model, prompt.ids)[answer]
        assert 0 < (z - h).norm() < 0.5001 * h.norm()
        with edit.applied(model):
            assert (state(prompt) - z).norm() < 0.01 * (h - z).norm()
        # The edit moves this prompt's other tokens too, so z is judged by putting it in alone.
        at = torch.tensor([prompt.description])
        with model.layers[1].register_forward_hook(
            lambda _, __, output, at=at, z=z: output.index_copy(1, at, z[None, None])
        ):
            assert log_probabilities(model, prompt.ids)[answer] > before


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_lora_learns_its_lessons_and_leaves_the_model_as_it_was(tiny_model, chains, family):
    model = tiny_model(family)
    model.network.requires_grad_(True)
    before, seed = copy.deepcopy(model.network.state_dict()), torch.get_rng_state()
    taught, recipe = lessons(model, chains), lora.Recipe(rate=0.03, fewest_steps=25, keep=0)
    edit = lora.lora(model, [[lesson] for lesson in taught], [], [1, 2, 3], recipe)
    torch.testing.assert_close(model.network.state_dict(), before, atol=0, rtol=0)
    assert all(
        weight.requires_grad and weight.grad is None for weight in model.network.parameters()
    )
    assert torch.get_rng_state().equal(seed)
    assert not hasattr(model.network, "peft_config")  # Or it would be saved as an adapter.
    with edit.applied(model):
        assert [log_probabilities(model, p.ids).argmax() for p, _ in taught] == [7, 8, 9]


def test_loras_second_term_keeps_other_outputs_still(tiny_model, chains):
    model = tiny_model("llama")
    first, *others = lessons(model, chains)
    spared, moved = [lesson.prompt for lesson in others], []
    before = log_probabilities(model, spared[0].ids)
    for keep in (0, 10):
        with lora.lora(model, [[first]], spared, [2], lora.Recipe(rate=0.03, keep=keep)).applied(
            model
        ):
            moved.append(before.exp() @ (before - log_probabilities(model, spared[0].ids)))
    assert moved[1] < 0.25 * moved[0]


@pytest.mark.parametrize("method", ["creme_plus", "lora", "memit"])
def test_an_interrupted_fit_goes_on_to_the_same_edit(
    tiny_model, chains, method, tmp_path, monkeypatch, short_fits
):
    monkeypatch.setattr(memit, "TOGETHER", 1)
    prompter, editor = Prompter(tiny_model("llama")), METHODS[method]
    failures = [Case(c, c.bridge.name, c.answer.name, 0, "failure", (), None) for c in chains[:2]]
    job = Job(failures, Layers((0, 1), (), (2,)))
    whole, checkpoint = editor.edit(prompter, job, None), Checkpoint(tmp_path / "fit")
    with stopping_after(0), pytest.raises(OutOfTime):
        editor.edit(prompter, job, checkpoint)
    # What is saved is not done again, so a first failure that changed would make no difference.
    if method == "memit":
        job = replace(job, failures=[replace(failures[0], answer="Oz"), failures[1]])
    if method == "creme_plus":
        editor = replace(editor, recipe=replace(editor.recipe, ridge=99))
    if method == "lora":
        assert checkpoint.load()[1] == {"steps": 1}
    resumed = editor.edit(prompter, job, checkpoint)
    torch.testing.assert_close(resumed.tensors(), whole.tensors())
