"""A user's own prompts and demonstrations, against the same chains made from noun phrases."""

import random
from dataclasses import replace

import pandas as pd
import pytest
import torch

from compositional import Chain, InputError, Study, diagnose, load, read_chains, repair
from compositional.data.chains import spans
from compositional.experiments.twohop import edit_tests
from compositional.experiments.twohop import repair as repairing
from compositional.experiments.twohop.cases import Known
from compositional.models.pretrained.prompts import Prompter

MISERY = {
    "bridge": "Stephen King",
    "answer": "Portland",
    "second_hop_prompt": "Stephen King was born in",
    "composed_prompt": "The author of Misery was born in",
}


def verbatim(prompter, chain, *kept):
    """The chain as a file of verbatim prompts has it, with those further columns."""
    row = {"subject": chain.subject, "first_hop_prompt": prompter.first_hop(chain).text}
    return Chain(
        **{name: row[name] for name in kept},
        bridge=chain.bridge,
        answer=chain.answer,
        second_hop_prompt=prompter.guide(chain).text,
        composed_prompt=prompter.composed(chain).text,
        id=chain.id,
    )


@pytest.fixture
def prompter(tiny_model):
    return Prompter(tiny_model("llama"))


@pytest.mark.parametrize("style", ["cloze", "question"])
def test_its_parts_are_found_where_the_slots_put_them(prompter, chains, style):
    prompter = replace(prompter, style=style)
    for chain in random.Random(0).sample(chains, 60):
        own = verbatim(prompter, chain, "subject", "first_hop_prompt")
        for write in (prompter.first_hop, prompter.guide, prompter.composed):
            assert write(own) == write(chain)
        assert prompter.short_cut(own).ids == prompter.short_cut(chain).ids


def test_a_prompt_is_asked_word_for_word(prompter):
    text = "q:  Who | what wrote {} “Misery” in 1987.0?\r\nA:"
    chain = Chain(**MISERY | {"composed_prompt": f" {text} "})
    asked = prompter.composed(chain)
    assert asked.context == prompter.opening + text.replace("\r", "")
    assert asked.ids == tuple(prompter.model.tokenizer(asked.context)["input_ids"])
    assert asked.lacks == ("subject", "description")


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({}, "The author of Misery"),
        ({"description": "AUTHOR  of misery"}, "author of Misery"),
        ({"description": "a note on this row"}, "The author of Misery"),
        ({"description": ["a", "note"]}, "The author of Misery"),
        ({"composed_prompt": "Where was the author of Misery born?"}, ""),
        ({"second_hop_prompt": "He was born in"}, ""),
        (
            {
                "bridge": "鲁迅",
                "second_hop_prompt": "鲁迅生于",
                "composed_prompt": "故乡的作者生于",
            },
            "故乡的作者",
        ),
    ],
)
def test_the_description(cells, words):
    assert spans.described_as(Chain(**MISERY | cells)) == words


def test_a_name_is_not_found_inside_a_word():
    assert spans.find("RUSSIA borders", ["US"]) is None
    assert spans.find("US or RUSSIA or us.", ["US"]) == (16, 18)


@pytest.mark.parametrize("lacking", ["second_hop_prompt", "composed_prompt"])
def test_two_prompts_are_the_least(lacking):
    with pytest.raises(InputError, match=f"^{lacking} is empty$"):
        Chain(**MISERY | {lacking: ""})


def test_a_diagnosis_is_the_same_as_from_phrases(scripted, file):
    prompter = Prompter(load(scripted))
    chains = read_chains(file)
    expected = diagnose(chains)
    found = diagnose([verbatim(prompter, c, "subject", "first_hop_prompt") for c in chains])
    assert set(found.items["relations"]) == {"finished prompts"}
    same = found.items.columns.drop("relations")
    pd.testing.assert_frame_equal(found.items[same], expected.items[same])
    pd.testing.assert_frame_equal(found.patches, expected.patches)

    def own_ranks(diagnosis):  # With no first relation known, other distractors are drawn.
        rows = diagnosis.lens.sort_values("chain", kind="stable", ignore_index=True)
        return rows.drop(columns=["rival_bridge", "rival_answer"])

    pd.testing.assert_frame_equal(own_ranks(found), own_ranks(expected))
    assert found.about["left_out"] == expected.about["left_out"]


def test_with_no_first_hop_the_outcome_rests_on_the_second(scripted, file, tmp_path):
    prompter = Prompter(load(scripted))
    chains = [verbatim(prompter, chain) for chain in read_chains(file)]
    chains[2] = replace(chains[2], composed_prompt="Which country is meant?")
    found = diagnose(chains)
    assert found.items["first_hop_correct"].isna().all()
    assert list(found.items["outcome"]) == [
        "failure",
        "success",
        "failure",
        "success",
        "a hop unknown",
    ]

    def positions(rows):
        return rows.groupby("chain")["position"].agg(set)[[1, 3]].tolist()

    assert positions(found.lens) == [{"description", "last", "any"}, {"last", "any"}]
    assert positions(found.patches) == [{"description", "last"}, {"last"}]
    found.save(tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "The first hop was skipped for every chain" in page
    assert "Patching at the description was skipped for 1 of 5 chains" in page


@pytest.mark.usefixtures("short_fits")
def test_a_repair_is_the_same_as_from_phrases(scripted, file, monkeypatch):
    monkeypatch.setattr(repairing, "FEWEST_OTHER_CHAINS", 0)

    def changes(chains, **more):
        done = repair(chains, **more)
        assert done.about["edited"] == 1
        return [term.b @ term.a for term in done._edit.terms]

    prompter = Prompter(load(scripted))
    chain = read_chains(file)[0]
    own = verbatim(prompter, chain, "subject", "first_hop_prompt")
    # Distillation would also reword the phrases, which CREME does not.
    torch.testing.assert_close(changes([own], method="creme"), changes([chain], method="creme"))
    unlabelled = Chain(second_hop_prompt=own.second_hop_prompt, composed_prompt=own.composed_prompt)
    labelled = replace(unlabelled, bridge=own.bridge, answer=own.answer)
    torch.testing.assert_close(changes([unlabelled], label_free=True), changes([labelled]))


@pytest.mark.usefixtures("short_fits")
def test_with_no_description_only_the_answer_is_taught(scripted, file):
    chain = verbatim(Prompter(load(scripted)), read_chains(file)[0])
    done = repair([replace(chain, composed_prompt="That country is")])
    assert done._edit.terms
    assert "on the description was skipped for every chain" in str(done)
    assert str(done).count("The paraphrase test") == 1
    ours = done.items.query("kind == 'built-in'")
    assert len(ours)
    assert ours["correct_before"].all()  # No other could be broken.


def test_a_sibling_describes_the_bridge_in_the_same_words(prompter, monkeypatch):
    def about(description, answer):
        prompts = {"second_hop_prompt": "Stephen King wed", "composed_prompt": f"{description} wed"}
        return Chain(bridge="Stephen King", answer=answer, **prompts)

    monkeypatch.setattr(edit_tests, "outputs", lambda _, prompts: ["Tabitha" for _ in prompts])
    edited = Chain(**MISERY)
    facts = [edited, about("The author of Misery", "Tabitha"), about("The author of It", "Tabitha")]
    failure = Known(edited, bridge="Stephen King", answer="Portland")
    [tests] = edit_tests.four_tests(
        prompter, [[failure]], facts=facts, successes=[], locality_count=0, seed=0
    )
    assert [(test.test, test.prompt.text) for test in tests] == [
        ("correction", "The author of Misery was born in"),
        ("generalization", "The author of Misery wed"),
    ]


def test_demonstrations(prompter, tmp_path):
    def opening(chain, **given):
        text = Study(prompter.model, [chain], **given).prompts(chain)["composed"]
        assert text.endswith(chain.composed_prompt)
        return text.removesuffix(chain.composed_prompt)

    chain = Chain(**MISERY)
    lines = ["Bach was born in Eisenach.", "", "Q: 1 + 1?\nA: 2"]
    saved = tmp_path / "shown.txt"
    saved.write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    assert opening(chain).startswith("The author of Walden is Henry Thoreau.\n")
    assert opening(chain, demonstrations="None") == opening(chain, demonstrations=[]) == ""
    for given in (lines, saved, str(saved)):
        assert opening(chain, demonstrations=given) == "\n".join(lines) + "\n"
    question = replace(chain, composed_prompt="Where was the author of Misery born?")
    assert opening(question).startswith("What is the author of Walden? Henry Thoreau.\n")

    about = diagnose([chain], model=prompter.model, demonstrations=saved).about
    assert about["opening"] == "".join(f"{line}\n" for line in about["demonstrations"])
    assert (about["demonstrations"][0], about["demonstrations_from"]) == (lines[0], "shown.txt")


def test_with_none_a_chat_model_is_asked_a_question_by_the_user(prompter, monkeypatch):
    tokenizer = prompter.model.tokenizer
    turns = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    monkeypatch.setattr(tokenizer, "chat_template", turns + "{{ 'assistant:\\n' }}")
    zero_shot = replace(prompter, demonstrations=())
    text = "Where was the author of Misery born?"
    asked = zero_shot.composed(Chain(**MISERY | {"composed_prompt": text}, subject="Misery"))
    assert asked.context == f"user: {text}{tokenizer.eos_token}assistant:\n"
    assert tokenizer.decode(asked.ids[asked.start : asked.subject + 1]).endswith("of Misery")
    assert tokenizer.decode(zero_shot.answer(asked, "Portland")) == "Portland"
    assert zero_shot.composed(Chain(**MISERY)).context.endswith(f":\n{MISERY['composed_prompt']}")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("no", 'a text file, "auto", "rows", "built-in" or "none"'),
        (None, "a list of lines"),
        ([("A prompt", "its answer")], "lines of text"),
        (["word " * 3000], "limit is 10,000"),
        ("chains.csv", "plain text"),
        ("empty.txt", "is empty"),
    ],
)
def test_unusable_demonstrations_are_refused_before_loading(given, cause, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    file.with_name("empty.txt").write_text("\n")
    with pytest.raises(InputError, match=cause):
        diagnose(file, model=file.parent, demonstrations=given)
