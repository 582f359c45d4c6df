import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compositional import InputError, parse
from compositional.data.grammar.sampling import Sampler
from compositional.data.grammar.sentence import Sentence


@given(st.integers(), st.sampled_from(["", "subj", "iobj"]))
def test_a_sampled_tree_is_its_sentences_only_parse(seed, modify):
    sampler = Sampler(str(seed))
    for _ in range(10):
        sentence = Sentence.of(sampler.clause(modify=modify))
        assert parse(sentence.english) == sentence


@pytest.mark.parametrize(
    "typed",
    ["a cat saw emma", "A cat saw Emma.", " A  CAT\tsaw Emma . ", "A cat saw Emma . <en2jp>\r\n"],
)
def test_case_spacing_and_the_stop_do_not_matter(typed):
    assert parse(typed).english == "A cat saw Emma ."


def test_any_noun_phrase_may_be_modified():
    sentence = parse("The cat that ran was seen by a dog on the bed")
    assert "cat . nmod 1 3" in sentence.logical_form
    assert "dog . nmod . on 8 11" in sentence.logical_form


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("The wug saw a blicket", '"wug".*"blicket"'),
        ("The techer ran", 'did you mean "teacher"'),
        ("Emma, the cat ran", '","'),
        ("Cat the ran", "no such sentence"),
        ("The cat run", "no such sentence"),
        ("Emma ran. Liam ran.", "one sentence at a time"),
        (" . ", "empty"),
        ("Emma said that " * 30 + "Emma ran", "limit is 60"),
        ("Emma was given a book that was held by Liam", "ambiguous"),
    ],
)
def test_refusals_name_the_cause(typed, message):
    with pytest.raises(InputError, match=message):
        parse(typed)


WORDS = ["Emma", "a cat", "the bed", "saw", "gave", "ran", "was", "seen", "that", "on", "to", "by"]


# Text drawn by the character never gets past the lexicon, so known words are drawn too.
@settings(max_examples=150)
@given(st.text(max_size=40) | st.lists(st.sampled_from(WORDS), max_size=8).map(" ".join))
def test_any_text_gives_a_sentence_or_a_message(text):
    try:
        outcome = parse(text).english
    except InputError as error:
        outcome = str(error)
    assert outcome.endswith(".")
