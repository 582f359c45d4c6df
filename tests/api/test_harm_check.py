"""`repair` leaves out a chain whose edit does harm, and writes no adapter that does too much."""

import json
import math
import sys

import pandas as pd
import pytest
import torch

from compositional import InputError, cli, repair
from compositional.experiments.twohop import edit_evaluation, harm_check
from compositional.experiments.twohop import repair as experiment
from compositional.experiments.twohop.editors import EDITORS, Editor
from compositional.models.pretrained.edit import Edit, Term


@pytest.fixture
def some(chains):
    return chains[:120:2][:3] + chains[1:120:2][3:]


@pytest.fixture
def editing(scripted, monkeypatch):
    """Call it with `breaks(subjects, prompt)`. It notes each fit's subjects, and the prompts."""

    def with_harm(breaks):
        fits, asked = [], []

        class Scripted(Editor):
            changes_weights = False

            def fit(self, _, jobs):
                fits.append([case.chain.subject for case in jobs[0].failures])
                return [Edit((Term("mlp_out", 1, torch.ones(1, 48), torch.zeros(32, 1)),))]

        def before_and_after(prompter, tests, edit):
            asked.append({test.prompt.context for test in tests})
            rows = edit_evaluation.before_and_after(prompter, tests, Edit())
            broken = [breaks(fits[-1], test.prompt.text) for test in tests]
            return rows.assign(correct_after=[not each for each in broken])

        for module in (experiment, harm_check):
            monkeypatch.setattr(module, "before_and_after", before_and_after)
        monkeypatch.setattr(harm_check, "DOUBLING", -math.inf)  # Nothing counts as a near tie.
        for name in ("distill", "creme"):
            monkeypatch.setitem(EDITORS, name, Scripted("a script", uses=("repair",)))
        return fits, asked

    return with_harm


def test_a_harmless_edit_is_fitted_once_and_reported_on_other_prompts(editing, some):
    fits, asked = editing(lambda subjects, prompt: False)
    done = repair(some)
    assert len(fits) == 1
    assert not done.refused
    chose, reported = asked
    assert chose
    assert chose.isdisjoint(reported)
    assert set(done.further.query("test == 'planting'")["subject"]) == set(fits[0])
    assert "Those cover 3 of the 3 edited subjects" in str(done)


def test_a_chain_that_does_harm_is_named_and_left_out(editing, some, tmp_path):
    first, second, third = (chain.subject for chain in some[:3])
    fits, _ = editing(lambda subjects, prompt: second in subjects and f" of {second} " in prompt)
    done = repair(some)
    assert fits == [[first, second, third], [first, third]]
    assert [each["subject"] for each in done.about["harmful"]] == [second]
    assert f"({second} → {some[1].bridge.name}) did harm" in str(done)
    assert "Fixed: 2 of 3 failures" in str(done)
    assert second in set(done.further["subject"])  # It is still tested for harm.
    done.save(tmp_path / "out")
    assert (tmp_path / "out/adapter/adapter_model.safetensors").exists()


@pytest.mark.parametrize("method", ["distill", "creme"])
def test_harm_that_stays_gives_a_report_and_no_adapter(editing, some, tmp_path, method):
    edited = [f" of {chain.subject} " for chain in some[:3]]
    editing(lambda subjects, prompt: not any(words in prompt for words in edited))
    done = repair(some, method=method)
    assert done.refused
    assert "other chains broke, and the limit is 5%" in str(done)
    done.save(out := tmp_path / "out")
    assert not (out / "adapter").exists()
    assert "There is no adapter" in (out / "report.html").read_text(encoding="utf-8")
    assert json.loads((out / "repair.json").read_bytes())["refused"]


def test_a_refused_edit_never_replaces_an_earlier_adapter(editing, some, tmp_path):
    editing(lambda subjects, prompt: False)
    repair(some).save(tmp_path / "out")
    fits, _ = editing(lambda subjects, prompt: True)
    done = repair(some)
    assert len(fits) == 1
    assert "the edit of every chain did harm" in str(done)
    with pytest.raises(InputError, match=r"too much harm.*keeps its earlier adapter"):
        done.save(tmp_path / "out")
    assert (tmp_path / "out/adapter/adapter_model.safetensors").exists()


def test_the_command_fails_if_perplexity_rises(editing, file, tmp_path, monkeypatch, capsys):
    editing(lambda subjects, prompt: False)
    monkeypatch.setattr(harm_check, "perplexity_change", lambda _: 0.06)
    monkeypatch.setattr(sys, "argv", ["", "repair", str(file), "--out", str(tmp_path / "out")])
    with pytest.raises(SystemExit) as stop:
        cli.main()
    assert stop.value.code == 1
    printed = capsys.readouterr()
    assert "perplexity rose by 6.0%" in printed.out
    assert "No adapter was written" in printed.err
    assert (tmp_path / "out/report.html").exists()


def test_broken_hops_are_not_hidden_among_other_prompts():
    kinds = ["first hop"] * 10 + ["subject's facts"] * 90
    rows = pd.DataFrame({"test": "harm", "kind": kinds, "broken": [True] * 2 + [False] * 98})
    check = harm_check.HarmCheck(rows, perplexity_change=0)
    assert check.counts["too_many"].to_dict() == {"harm": False, "hops": True}
    assert not check.passes


@pytest.mark.parametrize(("kind", "passes"), [("subject's facts", True), ("first hop", False)])
def test_one_broken_prompt_is_forgiven_unless_it_is_a_hop(kind, passes):
    rows = pd.DataFrame({"test": "harm", "kind": kind, "broken": [True, False, False]})
    assert harm_check.HarmCheck(rows, perplexity_change=0).passes == passes
