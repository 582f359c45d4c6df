"""Held-out structures, hints, and where an output attaches a PP."""

import re

import pytest

from compositional import InputError, parse
from compositional.data.grammar.attachment import (
    ATTACHED,
    BECAME_ARGUMENT,
    DROPS_A_ROLE,
    attachment,
)
from compositional.data.grammar.corpus import hints
from compositional.data.grammar.trees import INDIRECT, PP, TO

HELD_OUT = parse("The friend gave the girl in the room a hat")


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        ("The friend sent the girl in the room a hat", "on its noun; the error is elsewhere"),
        ("The girl in the room gave the friend a hat", "on its noun, which has the wrong role"),
        ("The friend gave the girl a hat in the room", "on the theme"),
        ("The friend in the room gave the girl a hat", "on another noun"),
        ("The friend gave the girl a hat", "gone"),
    ],
)
def test_an_output_is_sorted_by_the_sentence_that_it_renders(output, kind):
    assert attachment(HELD_OUT, "mt", parse(output).japanese) == kind
    assert attachment(HELD_OUT, "sp", parse(output).logical_form) == kind


def test_a_place_that_became_an_argument_is_noticed():
    output = HELD_OUT.japanese.replace("の 中 の 少女 ", "")
    assert attachment(HELD_OUT, "mt", output) == BECAME_ARGUMENT


def test_a_theme_that_was_left_out_is_noticed():
    assert attachment(HELD_OUT, "mt", HELD_OUT.japanese.replace("帽子 を ", "")) == DROPS_A_ROLE


@pytest.mark.parametrize("task", ["mt", "sp"])
@pytest.mark.parametrize("output", ["", "の の の", "AND ; *", "room"])
def test_a_broken_output_has_lost_its_pp(task, output):
    assert attachment(HELD_OUT, task, output) == "gone"


def test_every_true_target_has_its_pp_on_its_noun(corpus):
    for sentence in corpus.gen["pp-iobj"] + corpus.gen["pp-subj"]:
        assert attachment(sentence, "mt", sentence.japanese) == ATTACHED
        assert attachment(sentence, "sp", sentence.logical_form) == ATTACHED


def test_depth_is_the_longest_chain_of_pps(corpus):
    for sentence in corpus.train[:400]:
        chains = re.findall(r"(?:\b(?:in|on|beside) (?:a|the) \S+ )+", sentence.english)
        assert sentence.pp_depth == max((len(c.split()) // 3 for c in chains), default=0)


def test_what_is_held_out_is_in_no_other_set(corpus):
    split = corpus.hold_out("deep", lambda sentence: sentence.pp_depth > 1)
    assert list(split.gen) == ["deep"]
    assert min(sentence.pp_depth for sentence in split.gen["deep"]) == 2
    assert max(sentence.pp_depth for sentence in split.train + split.dev + split.test) == 1


def test_a_held_out_sentence_with_a_word_that_training_loses_is_skipped(corpus):
    def has_it(sentence):
        return sentence.pp_depth > 1 or "beside" in sentence.english.split()

    held = [sentence for sentence in corpus.train if has_it(sentence)]
    gen = corpus.hold_out("deep", has_it).gen["deep"]
    assert gen
    assert any("beside" in sentence.english.split() for sentence in held)
    assert not any("beside" in sentence.english.split() for sentence in gen)


def test_hints_modify_the_indirect_object_but_never_with_a_pp(corpus):
    some = hints(corpus)
    assert some
    for sentence in some:
        [recipient] = [part for slot, part in sentence.tree.filled if slot in (INDIRECT, TO)]
        assert recipient.modifier
        assert not isinstance(recipient.modifier, PP)


def test_a_split_that_leaves_a_set_empty_is_refused_with_its_cause(corpus):
    with pytest.raises(InputError, match=r"generalization set empty: .* such as .*'Emma'"):
        corpus.hold_out("Emma", lambda sentence: "Emma" in sentence.english.split())
    tested = {sentence.english for sentence in corpus.test}
    with pytest.raises(InputError, match="every sentence in the test set"):
        corpus.hold_out("tested", lambda sentence: sentence.english in tested)
