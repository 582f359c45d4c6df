import copy
from dataclasses import replace

import pytest

from compositional import InputError
from compositional.data.chains.chain import Entity, Relation
from compositional.models.pretrained.prompts import STYLES, Prompter


@pytest.fixture(params=["bytes", "sentencepiece"])
def model(request, tiny_model, tokenizers):
    return replace(tiny_model("llama"), tokenizer=tokenizers[request.param])


def test_the_three_prompts(model, chains):
    author = Relation("author", ("the author of {}", "the writer of {}"))
    home = Relation("home", ("the home of {}",))
    chain = replace(
        chains[0], subject="Misery", first_hop=author, bridge=Entity("King"), second_hop=home
    )
    cloze = Prompter(model)
    assert cloze.first_hop(chain).text == "The author of Misery is"
    assert cloze.guide(chain).text == "The home of King is"
    assert cloze.composed(chain, 1).text == "The home of the writer of Misery is"
    assert cloze.short_cut(chain).text == "The home of Misery is"
    assert cloze.guide(chain, prefix="Also:").context.endswith(".\nAlso: The home of King is")
    assert Prompter(model, "question").guide(chain).text == "Q: What is the home of King?\nA:"


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("subject", ["the author", "Émile's café", "1984", "{} Inc."])
def test_positions_are_the_ends_of_their_spans(model, chains, style, subject):
    first = Relation("born", ("the author of {} himself",))
    chain = replace(chains[0], subject=subject, first_hop=first)
    prompt = Prompter(model, style).composed(chain)

    def up_to(position):
        return model.tokenizer.decode(prompt.ids[prompt.start : position + 1])

    assert up_to(prompt.subject).endswith(subject[-3:].replace("é", up_to(prompt.subject)[-1]))
    assert "himself" not in up_to(prompt.subject)
    assert "himself" in up_to(prompt.description)
    assert "himself" not in up_to(prompt.description - 1)


@pytest.mark.parametrize("answer", ["Paris", "1984", "the euro", "Qazaq"])
def test_an_answers_tokens_are_those_of_the_joint_encoding(model, chains, answer):
    prompter = Prompter(model)
    prompt = prompter.guide(chains[0])
    joint = model.tokenizer.encode(f"{prompt.context} {answer}")
    assert [*prompt.ids, *prompter.answer(prompt, answer)] == joint
    first = model.tokenizer.decode(prompter.words(prompt, answer)[:1]).strip()
    assert first
    assert answer.removeprefix("the ").startswith(first)


def test_only_a_tuned_model_gets_its_chat_template(model, chains):
    tokenizer = copy.deepcopy(model.tokenizer)
    tokenizer.chat_template = (
        "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}<turn>{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    model = replace(model, tokenizer=tokenizer)
    assert "user:" not in Prompter(model).guide(chains[0]).context
    model.network.generation_config.eos_token_id = [2, 3]
    prompt = Prompter(model).guide(chains[0])
    assert prompt.context.startswith("<s>user: ")
    assert "<turn>assistant: The author of Walden" in prompt.context
    assert prompt.ids.count(1) == 1


def test_a_template_has_a_fixed_date_and_no_open_block_for_thinking(model, chains):
    tokenizer = copy.deepcopy(model.tokenizer)
    tokenizer.chat_template = (
        "{{ strftime_now('%Y-%m-%d') }} {{ date_string }} {{ messages[0].content }}</s>"
        "{% if add_generation_prompt %}<think>{% endif %}"
    )
    context = Prompter(replace(model, tokenizer=tokenizer)).guide(chains[0]).context
    assert context.startswith("2024-07-26 26 Jul 2024 ")
    assert "<think>\n</think>\n\nThe author of Walden" in context


def test_a_very_long_prompt_is_refused(model, chains):
    with pytest.raises(InputError, match="limit of 1000"):
        Prompter(model).first_hop(replace(chains[0], subject="x " * 600))
