"""The tests of harm and of planting, on the composer, whose way of answering is known."""

from dataclasses import replace

import pytest
import torch

from compositional import Chain, load
from compositional.data.chains.chain import Relation
from compositional.data.chains.opposites import opposite
from compositional.experiments.twohop import edit_tests, harm_check, harm_tests
from compositional.experiments.twohop.cases import Known
from compositional.experiments.twohop.edit_evaluation import before_and_after
from compositional.experiments.twohop.edit_training import Schedule
from compositional.experiments.twohop.editors import EDITORS, Job
from compositional.experiments.twohop.harm_tests import TO_CHOOSE, TO_REPORT
from compositional.models.pretrained.edit import UNEDITED
from compositional.models.pretrained.prompts import Prompter


def known(chain):
    return Known(chain, chain.bridge.name, chain.answer.name)


@pytest.fixture(scope="module")
def in_world(composer):
    """A prompter, every chain, and some of them on different subjects to edit."""
    model = load(composer.network, tokenizer=composer.tokenizer)
    paths = composer.world.paths("held out")
    chains = [composer.world.chain(path, id) for id, path in enumerate(paths)]
    edited = list({chain.subject: known(chain) for chain in chains}.values())[:6]
    return Prompter(model, demonstrations=()), chains, edited


def test_the_tests_catch_a_planted_answer_and_spare_a_repair(in_world):
    prompter, chains, edited = in_world
    tests = harm_tests.harm_tests(prompter, edited, facts=chains, phrasing=TO_REPORT)
    subjects = {each.chain.subject for each in edited}
    others = [known(chain) for chain in chains if chain.subject not in subjects]

    def right(method):
        [edit] = EDITORS[method].fit(prompter, [Job(edited, others)])
        return before_and_after(prompter, tests, edit).groupby("kind")["correct_after"].mean()

    repaired, planted = right("distill"), right("answer_injection")
    assert repaired[["first hop", "other second hops"]].min() > 0.9
    assert planted["first hop"] < 0.2
    assert planted["other second hops"] < repaired["other second hops"]


def test_distillation_reaches_second_hops_that_it_never_saw(in_world, composer):
    """Each description is given another bridge, so only the edit can supply the new answers."""
    prompter, _, edited = in_world
    facts, bridges = composer.world.facts, [each.bridge for each in edited]
    paths = composer.world.paths("held out")
    moved, unseen = [], []
    for each, bridge in zip(edited, [*bridges[1:], bridges[0]], strict=True):
        path = paths[each.chain.id]
        for second in sorted({other.second for other in paths}):
            chain = composer.world.chain(path._replace(second=second))
            chain = replace(chain, bridge=bridge, answer=facts[second, bridge])
            (moved if second == path.second else unseen).append(chain)
    tests = [edit_tests.EditTest(chain, "", prompter.composed(chain)) for chain in unseen]

    def gain(method):
        editor = replace(EDITORS[method], schedule=Schedule(fewest_steps=120))
        [edit] = editor.fit(prompter, [Job([known(chain) for chain in moved])])
        return before_and_after(prompter, tests, edit)["correct_after"].mean()

    assert gain("distill") > gain("lora") + 0.3


def test_a_near_tie_is_no_harm_and_a_lost_answer_is(in_world):
    prompter, _, edited = in_world
    tests = harm_tests.harm_tests(prompter, edited, facts=[], phrasing=TO_REPORT)
    first_hops = [test for test in tests if test.kind == "first hop"]
    [planted] = EDITORS["answer_injection"].fit(prompter, [Job(edited)])
    assert harm_check._near_ties(prompter, first_hops, UNEDITED) == first_hops
    assert not harm_check.check_harm(prompter, first_hops, planted).passes
    assert harm_check.check_harm(prompter, first_hops, UNEDITED).passes


def test_a_file_of_one_row_still_gets_every_kind_of_question(model, monkeypatch):
    chain = Chain("Easter", "the month after {}", "May", "the month after {}", "June")
    script = {"The month after Easter is": "May", "The month before Easter is": "March"}
    for module in (edit_tests, harm_tests):
        monkeypatch.setattr(module, "outputs", lambda _, ps: [script.get(p.text, "") for p in ps])
    monkeypatch.setattr(harm_tests, "CONFIDENT", torch.finfo().tiny)

    def asked(phrasing):
        return harm_tests.harm_tests(Prompter(model), [known(chain)], facts=[], phrasing=phrasing)

    tests = {(test.test, test.kind, test.prompt.text): test for test in asked(TO_REPORT)}
    assert ("harm", "first hop", "The month after Easter is") in tests
    assert ("harm", "description alone", "The month after Easter is") in tests
    before = tests["harm", "other first hops", "The month before Easter is"]
    assert (before.is_right("March"), before.is_right("April")) == (True, False)
    nested = tests["planting", "other second hops", "The month before the month after Easter is"]
    assert (nested.is_right("April"), nested.is_right("June")) == (True, False)
    reported = {test.prompt.context for test in tests.values()}
    assert reported.isdisjoint(test.prompt.context for test in asked(TO_CHOOSE))


def test_a_second_hop_that_rightly_gives_the_edited_answer_is_not_asked(model, monkeypatch):
    chain = Chain("Lyon", "the country of {}", "France", "the oldest capital of {}", "Paris")
    for module in (edit_tests, harm_tests):
        monkeypatch.setattr(module, "outputs", lambda _, prompts: ["Paris" for _ in prompts])
    tests = harm_tests.harm_tests(Prompter(model), [known(chain)], facts=[], phrasing=TO_REPORT)
    assert [test.kind for test in tests] == ["second hop"]


def test_an_opposite_exchanges_one_whole_word():
    def of(*wordings):
        return opposite(Relation("the last name", wordings))

    assert of("the first day after {}", "the next day of {}") == ["the last day after {}"]
    assert of("the person who wrote {} in the afternoon") == of() == []


def test_an_edited_question_is_no_other_second_hop(model, chains):
    both = [chain for chain in chains if chain.subject == "hot"]
    prompter = Prompter(model)
    tests = harm_tests.harm_tests(prompter, list(map(known, both)), facts=both, phrasing=TO_REPORT)
    asked = {test.prompt.text for test in tests}
    assert len(both) == 2
    assert asked
    assert asked.isdisjoint(prompter.composed(chain).text for chain in both)


def test_rows_with_no_subject_share_no_facts():
    prompts = {"second_hop_prompt": "Kafka was born in", "composed_prompt": "He was born in"}
    chain = Chain(first_hop="the author of {}", bridge="Kafka", answer="Prague", **prompts)
    assert not edit_tests.FactIndex([chain]).phrased[""]
