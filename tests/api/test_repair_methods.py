"""Each method of `repair`, its further tests, and the baselines that only prompt."""

import copy
import gc
import json
from dataclasses import replace

import pandas as pd
import pytest
import torch
from peft import PeftModel

from compositional import InputError, read_chains, repair
from compositional.data.chains.matching import key
from compositional.data.chains.subjects import subject_facts
from compositional.experiments.twohop import chain_of_thought as prompting
from compositional.experiments.twohop import editors, further_tests
from compositional.experiments.twohop import repair as repairing
from compositional.experiments.twohop.cases import Known
from compositional.experiments.twohop.edit_scores import OPEN_TOKENS, drifts
from compositional.experiments.twohop.formats import formats
from compositional.experiments.twohop.line_ups import METHODS
from compositional.methods import lora
from compositional.methods.common import whitening
from compositional.models.pretrained.edit import Edit, Term
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prefix_tree import PrefixTree
from compositional.models.pretrained.prompts import Prompter


def prompts_in(value):
    if isinstance(value, Prompt):
        return {value.context}
    if hasattr(value, "guide"):
        return prompts_in([value.prompt, value.guide])
    return set().union(*map(prompts_in, value)) if isinstance(value, list | tuple) else set()


@pytest.mark.parametrize("method", ["creme_plus", "lora"])  # MEMIT has LoRA's lessons.
def test_no_scored_prompt_enters_a_fit(scripted, chains, monkeypatch, short_fits, method):
    used, scored = set(), []

    def spy(module, name, note):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: (note(given), real(*given))[1])

    for place in [
        (editors, "creme_plus"),
        (lora, "lora"),
        (whitening, "moments"),
    ]:
        spy(*place, lambda given: used.update(prompts_in(given)))
    monkeypatch.setattr(repairing, "FEWEST_BYSTANDERS", 0)

    spy(repairing, "try_edits", lambda given: scored.extend(given[2][0].tests))
    repair(chains[:120], limit=6, method=method)
    assert {test.test for test in scored} >= {"paraphrase", "specificity", "format", "harm"}
    for test in scored:
        assert (test.prompt.context in used) == (test.test == "correction")


@pytest.mark.parametrize("method", ["creme", "lora", "memit"])
def test_each_method_saves_the_edit_that_it_tested(
    scripted, file, tmp_path, monkeypatch, short_fits, method
):
    monkeypatch.setenv("COMPOSITIONAL_DTYPE", "float32")
    monkeypatch.setattr(repairing, "FEWEST_BYSTANDERS", 0)
    done = repair(read_chains(file)[:2], method=method.upper())
    done.save(tmp_path / "out")
    assert json.loads((tmp_path / "out/repair.json").read_bytes())["method"] == method
    assert f"with {METHODS[method].label}, in" in str(done)
    assert list(pd.read_csv(tmp_path / "out/further.csv")) == list(done.items)
    assert list(pd.read_csv(tmp_path / "out/open_text.csv")["prompt"]) == ["Misery"]
    ids = torch.tensor([Prompter(done._model).composed(read_chains(file)[0]).ids])
    theirs = PeftModel.from_pretrained(copy.deepcopy(done.model), tmp_path / "out/adapter")(ids)
    assert not torch.allclose(done.model(ids).logits, theirs.logits, atol=1e-3)
    with done.applied():
        torch.testing.assert_close(done.model(ids).logits, theirs.logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_repair_frees_each_pass_without_the_collector(
    scripted, file, monkeypatch, short_fits, method
):
    """Python's collector counts objects and not bytes, so passes in a cycle pile up."""
    monkeypatch.setattr(repairing, "FEWEST_BYSTANDERS", 0)

    def alive():
        return {each for each in gc.get_objects() if type(each) is PrefixTree}

    others = alive()  # Left by earlier tests.
    gc.disable()
    try:
        assert len(repair(read_chains(file)[:2], method=method).items)
        assert alive() == others
    finally:
        gc.enable()


def test_an_unknown_method_is_refused_before_any_model_is_loaded():
    with pytest.raises(InputError, match=r"no method 'rome'\. Use creme_plus, "):
        repair(model="no/such-model", method="rome")


def test_the_formats_have_nothing_before_them(tiny_model, chains):
    model, asked = (
        tiny_model("llama"),
        "the capital of the country that is home to the Eiffel Tower",
    )

    def texts(model):
        return {n: w.composed(chains[0]).context for n, w in formats(Prompter(model)).items()}

    plain = {"bare cloze": f"T{asked[1:]} is", "bare question": f"Q: What is {asked}?\nA:"}
    assert texts(model) == plain
    tokenizer = copy.deepcopy(model.tokenizer)
    tokenizer.chat_template = "{% for m in messages %}<turn>{{ m.content }}</s>{% endfor %}<turn>"
    chat = {"chat": f"<turn>What is {asked}?</s><turn>"}
    assert texts(replace(model, tokenizer=tokenizer)) == plain | chat


def test_harm_is_tested_on_other_facts_that_were_right(tiny_model, chains, monkeypatch):
    prompter = Prompter(tiny_model("llama"))
    chain = next(chain for chain in chains if chain.subject == "Carmen")
    known = {"The setting of Carmen is": "Seville", "The original language of Carmen is": "Basque"}
    known[prompter.first_hop(chain).text] = chain.bridge.name
    for other in chains:
        known[prompter.guide(other).text] = other.answer.name
    monkeypatch.setattr(further_tests, "outputs", lambda _, ps: [known.get(p.text, "") for p in ps])
    seen = {prompter.guide(chain).ids}
    tests = further_tests.further_tests(prompter, [Known(chain, "", "")], chains, seen)
    subject, bridge = (test for test in tests if test.test == "harm")
    assert (subject.kind, subject.prompt.text) == ("subject's facts", "The setting of Carmen is")
    assert bridge.kind == "bridge's facts"
    assert chain.bridge.name in bridge.prompt.text
    assert bridge.prompt.ids not in seen


def test_the_subjects_facts_are_of_built_in_subjects_and_none_is_held(chains):
    subjects = {chain.subject for chain in chains}
    for subject, relation, answer in subject_facts():
        assert subject in subjects
        assert key(answer.name)
        assert relation.name not in editors.HELD


def test_the_drift_is_the_divergence_along_the_unedited_text(tiny_model):
    model = tiny_model("llama")
    edit = Edit((Term("mlp_out", 1, torch.randn(1, 48), torch.randn(32, 1) / 4),))
    [row] = drifts(Prompter(model), ["The Trial"], edit).itertuples()
    ids = model.tokenizer("The Trial", return_tensors="pt")["input_ids"]
    start, texts, logits = ids.shape[1], [], []
    for each in (Edit(), edit):
        with each.applied(model):
            texts.append(model.network.generate(ids, max_new_tokens=OPEN_TOKENS, do_sample=False))
            logits.append(model.network(texts[0]).logits[0, start - 1 : -1])
    said = [model.tokenizer.decode(text[0, start:]).split("\n")[0].strip() for text in texts]
    assert [row.output_before, row.output_after] == said
    before, after = (torch.distributions.Categorical(logits=each) for each in logits)
    expected = float(torch.distributions.kl_divergence(before, after).mean())
    assert row.divergence == pytest.approx(expected, rel=1e-3)


def test_asking_in_turn_follows_the_models_own_bridge(tiny_model, chains, monkeypatch):
    prompter, chain = Prompter(tiny_model("llama")), chains[0]
    script = {prompter.first_hop(chain).text: "Spain", "The capital of Spain is": "Madrid"}
    monkeypatch.setattr(prompting, "outputs", lambda _, prompts: [script[p.text] for p in prompts])
    [row] = prompting.replies(prompter, [(chain, 0)], "in_turn").itertuples()
    assert (row.output, row.correct) == ("Madrid", False)
    tokens = [len(prompter.model.tokenizer.encode(prompter.opening + text)) for text in script]
    assert row.tokens_read == sum(tokens)


def test_step_by_step_is_scored_on_its_last_step_alone(tiny_model, chains, monkeypatch):
    prompter = Prompter(tiny_model("llama"))
    steps = [" It is France. Its capital is Paris.", " It is Paris. Its capital is Lyon."]
    said = [prompter.model.tokenizer.encode(text) for text in steps]
    monkeypatch.setattr(prompting, "greedy", lambda *_: said)
    rows = prompting.replies(prompter, [(chains[0], 0)] * 2, "step_by_step")
    assert list(rows["correct"]) == [True, False]
    assert list(rows["tokens_written"]) == list(map(len, said))
