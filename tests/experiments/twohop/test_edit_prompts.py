"""The prompts that an edit is fitted on, and those that test it."""

import copy
from dataclasses import replace

import pytest

from compositional import Chain
from compositional.data.chains.demonstrations import candidates
from compositional.data.chains.matching import normalize
from compositional.data.chains.model_written import subject_facts
from compositional.experiments.twohop import edit_prompts, edit_tests, edit_training, harm_tests
from compositional.experiments.twohop.cases import Known
from compositional.experiments.twohop.names import TESTS
from compositional.models.pretrained.prompts import Prompter


@pytest.fixture
def prompter(model):
    return Prompter(model)


def known(chain):
    return Known(chain, chain.bridge.name, chain.answer.name)


def test_the_zero_shot_formats_have_nothing_before_them(model, chains):
    def texts(model):
        formats = edit_prompts.zero_shot_formats(Prompter(model))
        return {name: writer.composed(chains[0]).context for name, writer in formats.items()}

    asked = "comparative of the antonym of hot"
    plain = {"bare cloze": f"The {asked} is", "bare question": f"Q: What is the {asked}?\nA:"}
    assert texts(model) == plain
    tokenizer = copy.deepcopy(model.tokenizer)
    tokenizer.chat_template = "{% for m in messages %}<turn>{{ m.content }}</s>{% endfor %}<turn>"
    chat = {"chat": f"<turn>What is the {asked}?</s><turn>"}
    assert texts(replace(model, tokenizer=tokenizer)) == plain | chat


def test_a_matched_state_is_at_the_end_of_the_description_and_of_the_bridge(prompter, chains):
    def read(prompt):
        return prompter.model.tokenizer.decode(prompt.ids[: prompt.description + 1])

    for chain in chains[::100]:
        batches = edit_training.batches(
            prompter,
            [known(chain)],
            others=[],
            targets=edit_training.description_as_bridge,
            schedule=edit_training.Schedule(epochs=4, fewest_steps=1),
        )
        guided = [each for batch in batches for each in batch if each.guide != each.prompt]
        assert {bool(each.answer) for each in guided} == {True, False}
        for prompt, guide, _ in guided:
            assert read(prompt).endswith(chain.subject)
            assert read(guide).endswith(chain.bridge.name)


def test_the_subjects_facts_are_of_built_in_subjects_and_none_is_fitted_on(chains):
    subjects = {chain.subject for chain in chains}
    for subject, relation, answer in subject_facts():
        assert subject in subjects
        assert normalize(answer.name)
        assert relation.name not in edit_training.RELATIONS


def test_each_of_the_four_tests_asks_what_its_name_says(prompter, chains, monkeypatch):
    monkeypatch.setattr(edit_tests, "outputs", lambda _, some: [p.expected[0] for p in some])
    edited = chains[:90:30]
    tests_by_edit = edit_tests.four_tests(
        prompter,
        [[known(chain)] for chain in edited],
        facts=chains,
        successes=[known(chain) for chain in chains[::7]],
        locality_count=2,
        seed=0,
    )
    for chain, tests in zip(edited, tests_by_edit, strict=True):
        assert {test.test for test in tests} == set(TESTS)
        kinds = [test.kind for test in tests if test.test == "specificity"]
        assert kinds == ["same subject", "same relations", "other relations"]
        trained = edit_training.training_keys(prompter, [chain])
        for test in tests:
            assert (edit_prompts.prompt_key(test.prompt) in trained) == (test.test == "correction")
            assert (chain.subject in test.prompt.text) == ("relations" not in test.kind)
            if test.test != "specificity":
                same_answer = normalize(test.answer) == normalize(chain.answer.name)
                assert same_answer == (test.test != "generalization")


def test_harm_is_tested_on_other_facts_that_were_right(prompter, chains, monkeypatch):
    chain = next(chain for chain in chains if chain.subject == "Lyon")
    script = {prompter.guide(other).text: other.answer.name for other in chains}
    script[prompter.first_hop(chain).text] = chain.bridge.name
    script["The river that flows through Lyon is"] = "the Rhône"
    script["The continent on which you can find Lyon is"] = "Asia"
    monkeypatch.setattr(edit_tests, "outputs", lambda _, ps: [script.get(p.text, "") for p in ps])
    tests = harm_tests.harm_tests(
        prompter, [known(chain)], facts=chains, phrasing=harm_tests.TO_REPORT
    )
    subject, bridge = [test for test in tests if test.kind.endswith("facts")]
    assert subject.kind == "subject's facts"
    assert subject.prompt.text == "The river that flows through Lyon is"
    assert bridge.kind == "bridge's facts"
    assert chain.bridge.name in bridge.prompt.text
    assert bridge.prompt.text != prompter.guide(chain).text


def test_a_trained_question_is_not_tested_after_other_demonstrations(model):
    def family(relation):
        return [
            Chain(f"S{n}", "the author of {}", f"B{n}", f"the {relation} of {{}}", f"{relation}{n}")
            for n in range(5)
        ]

    homes, rivers = family("home"), family("river")
    [rows] = candidates("rows", homes + rivers)
    prompter = Prompter(model, demonstrations=rows)
    differ = []
    for chain in (homes[0], rivers[0]):
        guide = prompter.guide(chain)
        fact = edit_prompts.fact_prompt(prompter, "B0", chain.second_hop, chain.answer)
        assert fact.text == guide.text
        assert edit_prompts.prompt_key(fact) in edit_training.training_keys(prompter, [chain])
        differ.append(fact.ids != guide.ids)
    assert any(differ)
