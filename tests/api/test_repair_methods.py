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
from compositional.methods import creme_plus, lora
from compositional.methods.common import whitening
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prefix_tree import PrefixTree
from compositional.models.pretrained.prompts import Prompter


@pytest.fixture(autouse=True)
def no_built_in_locality_prompts(monkeypatch, short_fits):
    monkeypatch.setattr(experiment, "FEWEST_LOCALITY_PROMPTS", 0)


def contexts_in(value):
    """Of every prompt in some arguments."""
    if isinstance(value, Prompt):
        return {value.context}
    if isinstance(value, creme_plus.Target):
        return {value.prompt.context, value.guide.context}
    if isinstance(value, list | tuple):
        return {context for item in value for context in contexts_in(item)}
    return set()


@pytest.mark.parametrize("method", ["creme_plus", "lora"])  # MEMIT has LoRA's examples.
def test_no_scored_prompt_enters_a_fit(scripted, chains, monkeypatch, method):
    def spy(module, name):
        real, calls = getattr(module, name), []

        def noted(*arguments, **named):
            calls.append([*arguments, *named.values()])
            return real(*arguments, **named)

        monkeypatch.setattr(module, name, noted)
        return calls

    fits = [spy(creme_plus, "creme_plus"), spy(lora, "lora"), spy(whitening, "second_moments")]
    evaluations = spy(experiment, "score_paired")
    repair(chains[:120], limit=6, method=method)
    [[_, _, [trial]]] = evaluations
    assert {test.test for test in trial.tests} >= {"paraphrase", "specificity", "format", "harm"}
    fitted = contexts_in(fits)
    for test in trial.tests:
        assert (test.prompt.context in fitted) == (test.test == "correction")


@pytest.mark.parametrize("method", ["creme", "lora", "memit"])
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


@pytest.mark.parametrize("method", ["rome", "creme_plus_v1"])
def test_an_unknown_method_is_refused_before_any_model_is_loaded(method):
    with pytest.raises(InputError, match=rf"no method '{method}'\. Use creme_plus, creme, lora"):
        repair(model="no/such-model", method=method)
