"""One builder of the four tests, and one loop, for every editor."""

from dataclasses import dataclass, replace

import pandas as pd
import pytest
import torch

from compositional import Study
from compositional.data.chains.matching import key
from compositional.experiments.twohop import editors, joint_edits
from compositional.experiments.twohop.edit_evaluation import Attempt, try_edits
from compositional.experiments.twohop.edit_prompts import fitted_on, four_tests
from compositional.experiments.twohop.editors import ALONE, Editor, Job
from compositional.experiments.twohop.settings import settings_for
from compositional.methods.common.layers import Layers
from compositional.models.pretrained.edit import Edit, Term
from compositional.papers.li2024 import adapters


@pytest.fixture
def study(scripted, chains, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_DTYPE", "float32")
    return Study(None, chains[:120], scale=replace(settings_for(), items=3, edits=3, bystanders=6))


@pytest.fixture
def attempts(study):
    groups = [[case] for case in study.cases("failure")]
    successes = [case for case in study.known if case.outcome == "success"]
    tests = four_tests(study.prompter, groups, study.chains, successes, 2, seed=0)
    jobs = [Job(group, Layers((), (1, 2), (2,)), injection=(1, 8.0)) for group in groups]
    return [Attempt(job, own, ["Glaciers form."]) for job, own in zip(jobs, tests, strict=True)]


def test_each_test_asks_what_its_name_says(study, attempts):
    seen = set()
    for attempt in attempts:
        [chain] = [case.chain for case in attempt.job.failures]
        fitted = fitted_on(study.prompter, [chain])
        for test in attempt.tests:
            seen.add((test.test, test.kind))
            assert (test.prompt.ids in fitted) == (test.test == "correction")
            assert (chain.subject in test.prompt.text) == ("relations" not in test.kind)
            same_answer = key(test.answer) == key(chain.answer.name)
            assert same_answer or test.test not in ("correction", "paraphrase")
            assert not same_answer or test.test != "generalization"
    assert {test for test, _ in seen} == {
        "correction",
        "paraphrase",
        "generalization",
        "specificity",
    }
    assert ("specificity", "same subject") in seen


@dataclass(frozen=True)
class Noise(Editor):
    """All that a new editor needs."""

    def fit(self, prompter, jobs):
        generator = torch.Generator().manual_seed(0)
        a, b = torch.randn(1, 48, generator=generator), torch.randn(32, 1, generator=generator)
        return [
            Edit((Term("mlp_out", 1, a * (n + 1), b),)) if n else None for n in range(len(jobs))
        ]


def test_a_new_editors_rows_are_those_of_the_really_edited_model(study, attempts):
    line_up = {"unedited": editors.NO_EDIT, "noise": Noise("noise"), "creme": editors.CREME}
    tried, model = try_edits(study.prompter, line_up, attempts), study.model

    def probability(prompt, text):
        answer = study.prompter.answer(prompt, text)
        logits = model.network(torch.tensor([[*prompt.ids, *answer]])).logits[0, prompt.last : -1]
        return float(logits.log_softmax(-1)[range(len(answer)), answer].sum().exp())

    assert set(tried.tests.query("method == 'noise'")["attempt"]) == {1, 2}
    for (number, method), rows in tried.tests.groupby(["attempt", "method"]):
        attempt = attempts[number]
        with tried.treatments[method][number].applied(model):
            for test, row in zip(attempt.tests, rows.itertuples(), strict=True):
                assert row.prompt == test.prompt.text
                expected = probability(test.prompt, test.answer)
                assert row.probability == pytest.approx(expected, rel=1e-3, abs=0)
                edited = attempt.job.failures[0].answer
                leaks = test.test == "specificity" and key(edited) != key(test.answer)
                leaked = probability(test.prompt, edited) if leaks else float("nan")
                assert row.leakage == pytest.approx(leaked, rel=1e-3, abs=0, nan_ok=True)
            ids = model.tokenizer("Glaciers form.", return_tensors="pt")["input_ids"]
            [passage] = tried.prose.query("attempt == @number and method == @method").itertuples()
            loss = float(model.network(ids, labels=ids).loss)
            assert passage.nats / passage.tokens == pytest.approx(loss, abs=1e-4)

    asked, _ = tried.paired("noise")
    unedited = tried.tests.query("method == 'unedited' and attempt > 0")
    assert list(asked["output_before"]) == list(unedited["output"]) != list(asked["output_after"])


def test_a_bystander_with_the_edited_answer_is_no_leak(study, attempts):
    job, [*_, bystander] = attempts[0].job, attempts[0].tests
    alike = replace(bystander, prompt=replace(bystander.prompt, expected=(job.failures[0].answer,)))
    tried = try_edits(study.prompter, {"creme": editors.CREME}, [Attempt(job, [bystander, alike])])
    assert list(tried.tests["leakage"].isna()) == [False, True]


def test_an_edit_is_fitted_once(study, attempts, monkeypatch):
    first = try_edits(study.prompter, ALONE, attempts).tests
    monkeypatch.setattr(editors, "creme", None)
    pd.testing.assert_frame_equal(try_edits(study.prompter, ALONE, attempts).tests, first)


def test_every_editor_of_one_failure_does_something_else(study):
    rows = study.repairs().query("test == 'correction'")
    assert list(rows["method"].unique()) == list(ALONE)
    assert rows.groupby("method")["probability"].first().nunique() == len(ALONE)
    assert list(rows["chain"].unique()) == [case.chain.id for case in study.cases("failure")]


def test_a_table_leaves_out_what_was_not_measured():
    found = pd.DataFrame(
        [
            ("creme_plus", 50, "corrected", 0.9, 0.8, 1.0, 50),
            ("lora", 50, "corrected", 0.1, 0.0, 0.2, 50),
        ],
        columns=["method", "edits", "measure", "estimate", "low", "high", "n"],
    )
    shown = adapters.table(found, ["lora", "creme_plus"], ["corrected", "chat"])._repr_html_()
    assert shown.index("10 [0") < shown.index("90 [80")
    assert "chat" not in shown


def test_sizes_of_adapter_stand_side_by_side():
    found = pd.DataFrame(
        [
            ("creme_plus", 200, "corrected", 0.5, 0.4, 0.6, 200),
            ("creme_plus", 50, "corrected", 0.9, 0.8, 1.0, 200),
            ("lora", 50, "corrected", 0.1, 0.0, 0.2, 200),
        ],
        columns=["method", "edits", "measure", "estimate", "low", "high", "n"],
    )
    shown = adapters.by_size(found, "creme_plus", ["corrected"])._repr_html_()
    assert shown.index("50 in an adapter") < shown.index("200 in an adapter")
    assert shown.index("90 [80") < shown.index("50 [40")
    assert "10 [0" not in shown


def test_every_method_for_many_runs_on_held_out_bridges(study, chains, short_fits):
    entries = [("creme", 1), *((method, 3) for method in joint_edits.ENTRIES)]
    rows = study.editors(entries, ["Glaciers form."])
    assert not any(joint_edits.validates(chains[int(at)]) for at in rows["chain"].dropna())
    found = adapters.figures(rows)
    corrected = found.query("measure == 'corrected' and method != 'unedited'")
    assert list(zip(corrected["method"], corrected["edits"], strict=True)) == entries
    assert set(corrected["n"]) == {3}
    # The scripted model's own bridges are the true ones, so only the label-free edit is no other.
    perplexity = found.query("measure == 'perplexity, given'").set_index(["method", "edits"])
    perplexity = perplexity["estimate"]
    assert perplexity["label_free", 3] == pytest.approx(perplexity["creme_plus", 3], abs=1e-5)
    assert perplexity.drop(("label_free", 3)).round(6).is_unique

    ours = rows.query("method == 'creme_plus'")
    edited, others = (ours[ours["test"] == name] for name in ("correction", "transfer"))
    assert len(others)
    assert not others["correct_before"].any()
    for column in ("subject", "bridge"):
        assert not set(others[column]) & set(edited[column])
