"""The constructions, and the minimal pairs, against the parser and sentences typed out in full."""

import pytest

from compositional import parse
from compositional.data.grammar.constructions import construction
from compositional.data.grammar.sentence import Sentence
from compositional.data.grammar.shortcuts import contrasts, is_plain, repeats_a_word
from compositional.data.grammar.trees import BY, INDIRECT

OUTER = parse("Liam said that Ava ran").tree
DOUBLE = "Emma gave the girl in the room a hat"
TO = "Emma gave a hat to the girl in the room"
PASSIVE = "A hat was given to the girl in the room by Emma"


def test_the_words_give_the_construction_that_the_tree_has(corpus):
    for sentence in corpus.gen["pp-iobj"]:
        slots = sentence.tree.frame.slots
        expected = "to then by" if BY in slots else "to with PP last"
        expected = "double object" if INDIRECT in slots else expected
        assert construction(sentence.english, "pp-iobj") == expected
    for sentence in corpus.gen["pp-subj"]:
        is_passive = construction(sentence.english, "pp-subj") == "passive"
        assert is_passive == sentence.tree.frame.passive


def test_a_relative_clause_does_not_change_the_construction():
    source = "Emma gave the girl in the room a hat that Liam sent to Ava ."
    assert construction(source, "pp-iobj") == "double object"


@pytest.mark.parametrize(
    ("plain", "change", "said", "misread"),
    [
        (DOUBLE, "moved", "Emma gave the girl a hat in the room", DOUBLE),
        (
            DOUBLE,
            "swapped",
            "Emma gave a hat in the room the girl",
            "Emma gave a hat in the room to the girl",
        ),
        (
            DOUBLE,
            "embedded",
            f"Liam said that {DOUBLE}",
            "Liam said that Emma gave the girl the room in a hat",
        ),
        (
            TO,
            "swapped",
            "Emma gave the girl to a hat in the room",
            "Emma gave the girl a hat in the room",
        ),
        (
            TO,
            "embedded",
            f"Liam said that {TO}",
            "Liam said that Emma gave a hat in the girl to the room",
        ),
        (
            PASSIVE,
            "swapped",
            "The girl was given to a hat in the room by Emma",
            "The girl was given a hat in the room by Emma",
        ),
    ],
)
def test_a_change_and_its_misreading(plain, change, said, misread):
    contrast = contrasts(parse(plain).tree, OUTER)[change]
    assert (contrast.sentence, contrast.misreading) == (parse(said).tree, parse(misread).tree)


def test_a_misreading_keeps_the_positions_of_the_sentence_itself():
    contrast = contrasts(parse(DOUBLE).tree, OUTER)["plain"]
    assert contrast.misread_logical_form() == (
        "* girl 3 ; * room 6 ; give . agent 1 Emma AND give . recipient 1 3"
        " AND give . theme 1 8 AND hat 8 AND hat . nmod . in 8 6"
    )


def test_every_change_reads_back_and_its_two_outputs_differ(corpus):
    plain = [each.tree for each in corpus.gen["pp-iobj"] if is_plain(each.tree)]
    assert len(plain) > 10
    for tree in plain:
        changes = contrasts(tree, OUTER)
        assert ("moved" in changes) != tree.frame.passive
        if repeats_a_word(changes["embedded"].sentence):
            continue
        for contrast in changes.values():
            sentence = Sentence.of(contrast.sentence)
            assert parse(sentence.english) == sentence
            misread = contrast.misread_logical_form()
            assert misread != sentence.logical_form
            assert set(misread.split()) == set(sentence.logical_form.split())
