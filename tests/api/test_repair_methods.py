"""Each method of `repair`."""

import copy
import gc
import json

import pandas as pd
import pytest
import torch
from peft import PeftModel

from compositional import InputError, read_chains, repair
from compositional.experiments.twohop import repair as experiment
from compositional.experiments.twohop.editors import editors_for
from compositional.methods import distillation
from compositional.models.pretrained.prefix_tree import PrefixTree
from compositional.models.pretrained.prompts import Prompter


@pytest.fixture(autouse=True)
def no_built_in_locality_prompts(monkeypatch, short_fits):
    monkeypatch.setattr(experiment, "FEWEST_OTHER_CHAINS", 0)


@pytest.mark.parametrize("method", ["distill", "lora"])
def test_no_scored_prompt_enters_a_fit(scripted, chains, monkeypatch, method):
    def spy(module, name):
        real, calls = getattr(module, name), []

        def noted(_, second, *arguments, **named):
            calls.append(second)
            return real(_, second, *arguments, **named)

        monkeypatch.setattr(module, name, noted)
        return calls

    fits, reports = spy(distillation, "distill"), spy(experiment, "before_and_after")
    repair(chains[:120], limit=12, method=method)
    [batches], [tests] = fits, reports
    assert {test.test for test in tests} >= {"paraphrase", "format", "harm", "planting"}
    fitted = {target.prompt.context for batch in batches for target in batch}
    for test in tests:
        assert (test.prompt.context in fitted) == (test.test == "correction")


@pytest.mark.parametrize("method", ["creme", "lora"])
def test_each_method_saves_the_edit_that_it_tested(scripted, file, tmp_path, monkeypatch, method):
    monkeypatch.setenv("COMPOSITIONAL_DTYPE", "float32")
    done = repair(read_chains(file)[:2], method=method.upper())
    done.save(tmp_path / "out")
    assert json.loads((tmp_path / "out/repair.json").read_bytes())["method"] == method
    assert f"with {editors_for('repair')[method].label}, in" in str(done)
    assert list(pd.read_csv(tmp_path / "out/further.csv")) == list(done.items)
    assert list(pd.read_csv(tmp_path / "out/open_text.csv")["prompt"]) == ["Misery"]
    ids = torch.tensor([Prompter(done._model).composed(read_chains(file)[0]).ids])
    theirs = PeftModel.from_pretrained(copy.deepcopy(done.model), tmp_path / "out/adapter")(ids)
    assert not torch.allclose(done.model(ids).logits, theirs.logits, atol=1e-3)
    with done.applied():
        torch.testing.assert_close(done.model(ids).logits, theirs.logits, atol=1e-4, rtol=1e-4)


def test_a_repair_frees_each_pass_without_the_collector(scripted, file):
    """Python's collector counts objects and not bytes, so passes in a cycle pile up."""

    def trees():
        return {each for each in gc.get_objects() if type(each) is PrefixTree}

    from_earlier_tests = trees()
    gc.disable()
    try:
        for method in editors_for("repair"):
            assert len(repair(read_chains(file)[:2], method=method).items)
        assert trees() == from_earlier_tests
    finally:
        gc.enable()


@pytest.mark.parametrize("method", ["rome", "label_free"])
def test_an_unknown_method_is_refused_before_any_model_is_loaded(method):
    with pytest.raises(InputError, match=rf"no method '{method}'\. Use distill, creme, lora"):
        repair(model="no/such-model", method=method)
