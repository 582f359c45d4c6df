"""The table of editors, the loop that evaluates them, and their comparisons."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

from compositional import Study
from compositional.core.checkpoints import Checkpoint, OutOfTime, stopping_after
from compositional.experiments.twohop import edit_evaluation
from compositional.experiments.twohop.cases import Case, is_validation
from compositional.experiments.twohop.edit_evaluation import EditTrial, evaluate
from compositional.experiments.twohop.edit_tests import EditTest
from compositional.experiments.twohop.editors import EDITORS, Editor, Job, editors_for
from compositional.experiments.twohop.settings import settings_for
from compositional.methods import creme
from compositional.models.pretrained.edit import Edit, Term
from compositional.models.pretrained.prompts import Prompter

pytestmark = pytest.mark.usefixtures("short_fits", "short_prose")

PASSAGE = "Glaciers form."


def failure(chain):
    return Case(chain, chain.bridge.name, chain.answer.name, 0, "failure", (), None)


@pytest.fixture
def prompter(model):
    return Prompter(model, demonstrations=())


@pytest.fixture
def trials(prompter, chains):
    """Three edits of one failure, each with that prompt and a locality prompt."""
    other = chains[-1]
    locality = EditTest(other, "specificity", prompter.composed(other), other.answer.name)
    found = []
    for chain in chains[:90:30]:
        job = Job([failure(chain)], layers={"attn_out": (1, 2), "mlp_out": (2,)})
        correction = EditTest(chain, "correction", prompter.composed(chain), chain.answer.name)
        found.append(EditTrial(job, [correction, locality]))
    return found


@pytest.fixture
def study(scripted, chains, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_DTYPE", "float32")
    settings = replace(
        settings_for(), items=3, edits=2, locality_prompts=2, injection_scales=(8.0,)
    )
    return Study(None, chains[:120:3], scale=settings)


class Noise(Editor):
    """All that a new editor needs. It makes no edit for the first job."""

    def fit(self, prompter, jobs):
        generator = torch.Generator().manual_seed(0)
        a, b = torch.randn(1, 48, generator=generator), torch.randn(32, 1, generator=generator)
        return [None] + [Edit((Term("mlp_out", 1, a * n, b),)) for n in range(1, len(jobs))]


def test_a_new_editors_rows_are_those_of_the_really_edited_model(prompter, trials):
    editors = {"unedited": EDITORS["unedited"], "noise": Noise("noise"), "creme": EDITORS["creme"]}
    scores, model = evaluate(prompter, editors, trials), prompter.model
    jobs = [trial.job for trial in trials]

    def probability(prompt, text):
        answer = prompter.answer(prompt, text)
        logits = model.network(torch.tensor([[*prompt.ids, *answer]])).logits[0, prompt.last : -1]
        expected = float(logits.log_softmax(-1)[range(len(answer)), answer].sum().exp())
        return pytest.approx(expected, rel=1e-3, abs=0)

    assert set(scores.query("method == 'noise'")["trial"]) == {1, 2}
    for (number, method), rows in scores.groupby(["trial", "method"]):
        correction, locality = trials[number].tests
        edit = editors[method].fit(prompter, jobs)[number]
        with edit.applied(model):
            for test, row in zip(trials[number].tests, rows.itertuples(), strict=True):
                assert row.prompt == test.prompt.text
                assert row.probability == probability(test.prompt, test.answer)
            assert pd.isna(rows["leakage"].iloc[0])
            assert rows["leakage"].iloc[1] == probability(locality.prompt, correction.answer)
            ids = model.tokenizer(PASSAGE, return_tensors="pt")["input_ids"]
            loss = float(model.network(ids, labels=ids).loss)
        [passage] = edit_evaluation.on_prose(prompter, [PASSAGE], edit).itertuples()
        assert passage.nats_after / passage.tokens == pytest.approx(loss, abs=1e-4)

    edit = editors["noise"].fit(prompter, jobs)[1]
    paired = edit_evaluation.before_and_after(prompter, trials[1].tests, edit)
    before = list(scores.query("method == 'unedited' and trial == 1")["output"])
    after = list(scores.query("method == 'noise' and trial == 1")["output"])
    assert list(paired["output_before"]) == before != after == list(paired["output_after"])


def test_a_locality_prompt_with_the_edited_answer_is_no_leak(prompter, trials):
    correction, locality = trials[0].tests
    alike = replace(locality, prompt=replace(locality.prompt, expected=(correction.answer,)))
    trial = EditTrial(trials[0].job, [locality, alike])
    rows = evaluate(prompter, {"creme": EDITORS["creme"]}, [trial])
    assert list(rows["leakage"].isna()) == [False, True]


def test_an_edit_is_fitted_once(prompter, trials, monkeypatch):
    first = evaluate(prompter, editors_for("single"), trials)
    monkeypatch.setattr(creme, "creme", None)
    pd.testing.assert_frame_equal(evaluate(prompter, editors_for("single"), trials), first)


def test_the_drift_is_the_divergence_along_the_unedited_text(prompter, model):
    edit = Edit((Term("mlp_out", 1, torch.randn(1, 48), torch.randn(32, 1) / 4),))
    [row] = edit_evaluation.drifts(prompter, ["The EditTrial"], edit).itertuples()
    ids = model.tokenizer("The EditTrial", return_tensors="pt")["input_ids"]
    start, texts, distributions = ids.shape[1], [], []
    for each in (Edit(), edit):
        with each.applied(model):
            tokens = edit_evaluation.OPEN_TOKENS
            texts.append(model.network.generate(ids, max_new_tokens=tokens, do_sample=False))
            logits = model.network(texts[0]).logits[0, start - 1 : -1]
        distributions.append(torch.distributions.Categorical(logits=logits))
    said = [model.tokenizer.decode(text[0, start:]).split("\n")[0].strip() for text in texts]
    assert [row.output_before, row.output_after] == said
    expected = float(torch.distributions.kl_divergence(*distributions).mean())
    assert row.divergence == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("method", ["distill", "lora"])
def test_an_interrupted_fit_goes_on_to_the_same_edit(prompter, chains, method, tmp_path):
    editor, job = EDITORS[method], Job([failure(chain) for chain in chains[:2]])
    [whole] = editor.fit(prompter, [job])
    checkpoint = Checkpoint(tmp_path / "fit")
    with stopping_after(0), pytest.raises(OutOfTime):
        editor.fit_one(prompter, job, checkpoint)
    assert checkpoint.load()[1] == {"steps": 1}
    resumed = editor.fit_one(prompter, job, checkpoint)
    torch.testing.assert_close(resumed.tensors(), whole.tensors())


def test_every_editor_of_one_failure_does_something_else(study):
    rows = study.repairs().query("test == 'correction'")
    baselines = ["unedited", "creme", "mlp_edit", "memory_injection"]
    assert list(rows["method"].unique()) == [*baselines, "wrong_bridge", "answer_injection"]
    assert rows.groupby("method")["probability"].first().is_unique
    assert list(rows["chain"].unique()) == [case.chain.id for case in study.cases("failure")]


def test_every_editor_of_many_failures_runs_on_held_out_bridges(study, chains):
    entries = [("creme", 1), *((method, 2) for method in editors_for("joint"))]
    rows = study.editors(entries, [PASSAGE])
    assert not any(is_validation(chains[int(at)]) for at in rows["chain"].dropna())
    by_entry = ["method", "edits"]
    corrections = rows.query("test == 'correction'").groupby(by_entry, sort=False).size()
    assert list(corrections.items()) == [(entry, 2) for entry in entries]
    prompted = rows.dropna(subset="tokens_read")
    assert set(prompted["method"]) == {"at_once", "step_by_step", "in_turn"}

    # The scripted model's own bridges are the true ones, so only the label-free edit is no other.
    nats = rows.query("test == 'prose'").groupby(by_entry)["nats_after"].mean()
    assert len(nats) == len(entries) - 3
    assert nats["label_free", 2] == pytest.approx(nats["distill", 2], abs=1e-4)
    assert nats.drop(("label_free", 2)).round(4).is_unique

    edited = rows.query("method == 'distill' and test == 'correction'")
    others = rows.query("method == 'distill' and test == 'transfer'")
    assert len(others)
    assert not others["correct_before"].any()
    for column in ("subject", "bridge"):
        assert not set(others[column]) & set(edited[column])
