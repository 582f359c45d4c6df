"""From outputs to outcomes, kinds of error and cases."""

import copy

import pytest
import torch

from compositional import Study, load
from compositional.data.chains.matching import key
from compositional.experiments.twohop import accuracy as hops
from compositional.experiments.twohop import error_types as taxonomy
from compositional.experiments.twohop import summaries
from compositional.experiments.twohop.caching import identity
from compositional.models.pretrained.encoding import Encoder
from compositional.models.pretrained.prompts import Prompter


def test_outcomes_and_kinds(knowing):
    errors = knowing.errors()
    assert list(errors["outcome"][:3]) == ["a hop unknown", "failure", "success"]
    assert list(errors["error_type"][:4]) == ["", "incomplete reasoning", "", "short-cut"]
    assert (errors["outcome"][5], errors["is_short_cut"][5]) == ("failure", False)
    rank = errors["bridge_rank"][7]
    assert taxonomy.error_types(errors, rank)[7] == "hasty answer"
    assert taxonomy.error_types(errors, rank - 1)[7] == "distortion"
    assert summaries.gap(errors.assign(source="s"))["estimate"][0] == pytest.approx(30 / 59)


def test_controls_come_from_other_bridges_and_siblings_from_the_same(knowing):
    cases = knowing.cases("failure")
    assert len({case.bridge_id for case in cases}) == len(cases) == 9
    assert any(case.sibling for case in cases)
    assert any(len(case.distractors) == 2 for case in cases)
    for case in cases:
        chain = case.chain
        for other in case.distractors:
            assert other.chain.bridge != chain.bridge
            assert key(other.answer) != key(case.answer)
        assert all(rival.chain.second_hop == chain.second_hop for rival in case.distractors)
        if sibling := case.sibling and case.sibling.chain:
            assert (sibling.subject, sibling.first_hop) == (chain.subject, chain.first_hop)
            assert sibling.second_hop != chain.second_hop


def test_an_edited_model_is_not_served_the_unedited_ones_results(tiny_model, chains):
    model = load(tiny_model("llama"))
    study = Study(model, chains[:4])
    edit = model.edit([("The author of Misery is", "Paris")], layers=[0, 1, 2])
    before = study.hops()
    with edit.applied(model):
        during = study.hops()
        expected = [model.ask(study.prompts(chain)["composed"]).strip() for chain in study.chains]
    assert all(map(str.startswith, expected, during["composed_output"]))
    assert not during.equals(before)
    assert study.hops().equals(before)


def swap_rows(network):
    weight = network.lm_head.weight.data
    weight[[5, 6]] = weight[[6, 5]]


@pytest.mark.parametrize(
    "change",
    [
        swap_rows,
        lambda network: network.model.norm.weight.data[3].add_(1e-6),
        lambda network: network.model.layers[1].register_forward_hook(lambda *_: None),
        lambda network: setattr(network.config, "rms_norm_eps", 0.1),
        lambda network: network.to(torch.bfloat16),
    ],
)
def test_any_change_to_a_model_changes_its_key(tiny_model, change):
    first, second = Prompter(tiny_model("llama")), Prompter(tiny_model("llama"))
    assert identity(first) == identity(second)
    change(second.model.network)
    assert identity(first) != identity(second)


def test_what_a_study_knows_follows_the_model(knowing, monkeypatch):
    assert knowing.known
    monkeypatch.setattr(hops, "outputs", lambda _, prompts: [""] * len(prompts))
    assert knowing.known
    swap_rows(knowing.model.network)
    assert not knowing.known


def test_asking_for_hidden_states_leaves_the_key_alone(tiny_model):
    prompter = Prompter(tiny_model("llama"))
    before = identity(prompter)
    prompter.model.network(torch.tensor([[5, 6]]), output_hidden_states=True)
    assert identity(prompter) == before


def test_a_studys_prompt_reads_the_same_when_it_is_typed(tiny_model, tokenizers, chains):
    tokenizer = copy.deepcopy(tokenizers["sentencepiece"])
    tokenizer.bos_token = "<s>"
    tokenizer.chat_template = "<s>{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    study = Study(tiny_model("llama").network, chains[:1], tokenizer=tokenizer)
    typed = Encoder(study.model).typed(study.prompts(chains[0])["guide"])
    assert study.prompter.opening.startswith("<s>")
    assert typed.ids == study.prompter.guide(chains[0]).ids
