"""Asking each chain in several ways, and the samples that the causal tests then draw."""

from dataclasses import replace

from compositional import Chain, Study
from compositional.experiments.twohop import prompt_variants as askings
from compositional.experiments.twohop.joint_edits import validates
from compositional.methods import jacobian_lens, matching_names, patchscopes


def test_no_worked_example_or_stock_name_is_a_built_in_entity(chains):
    entities = {c.subject for c in chains} | {e.name for c in chains for e in (c.bridge, c.answer)}
    shown = [c for examples in askings.SETS for c in examples]
    assert not entities & {
        name for c in shown for name in (c.subject, c.bridge.name, c.answer.name)
    }
    texts = " ".join([*jacobian_lens.PASSAGES, *matching_names.STOCK, patchscopes.TARGET])
    assert not [chain for chain in chains if chain.bridge.name in texts]


def test_the_five_askings_differ_and_their_signs_are_found(knowing, monkeypatch):
    contexts, [first, second, *_] = set(), knowing.cases("failure")

    def outputs(asker, prompts):
        wordings = {asker.composed(first.chain, wording).text for wording in range(3)}
        contexts.update(p.context for p in prompts if p.text in wordings)
        copy = "Mount Ossa" if "Hobart" in asker.opening else "Narnia"
        said = {first.chain.subject: copy, second.chain.subject: second.answer}
        return [next((said[s] for s in said if s in p.text), "Narnia") for p in prompts]

    monkeypatch.setattr(askings, "outputs", outputs)
    rows = knowing.askings()
    own = rows[rows["chain"] == first.chain.id]
    assert len(contexts) == 4
    assert list(own["copied"]) == [False, True, False, True, False]
    assert list(own["stock_guess"][1:]) == [False, True, False, True]
    assert askings.share_right(rows)[[first.chain.id, second.chain.id]].tolist() == [0, 0.8]
    assert first in knowing.steady("failure")
    assert second not in knowing.steady("failure") + knowing.steady("success")


def test_a_success_is_marked_if_it_needs_no_bridge(knowing):
    rows = knowing.askings().drop_duplicates("chain").set_index("chain")["short_cut_correct"]
    assert rows[[case.chain.id for case in knowing.cases("failure")]].isna().all()
    assert rows[[case.chain.id for case in knowing.cases("success")]].eq(0).all()


def test_no_bridge_both_chooses_a_setting_and_is_judged(knowing):
    knowing.settings = replace(knowing.settings, items=3)
    chains = {case.chain.id: case.chain for case in knowing.known}
    for table in (knowing.intervention(), knowing.locating()):
        assert list(table["validation"]) == [validates(chains[at]) for at in table["chain"]]
        assert table.groupby("validation")["chain"].nunique().to_dict() == {False: 3, True: 1}


def test_finished_prompts_are_asked_again_and_get_a_stock_guess(tiny_model, monkeypatch):
    given = {"second_hop_prompt": "Stephen King was born in", "bridge": "Stephen King"}
    given |= {"composed_prompt": "The author of Misery was born in", "answer": "Portland"}
    study, asked = Study(tiny_model("llama"), [Chain("Misery", **given)]), set()

    def outputs(_, prompts):
        asked.update(prompt.text for prompt in prompts)
        return ["Portland" if "King" in prompt.text else "London" for prompt in prompts]

    for module in ("accuracy", "prompt_variants"):
        monkeypatch.setattr(f"compositional.experiments.twohop.{module}.outputs", outputs)
    assert list(study.askings()["stock_guess"]) == [True] * 5
    assert "The author of X was born in" in asked
