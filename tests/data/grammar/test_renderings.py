"""The three renderings and the labels, against worked examples and the authors' files."""

import functools
import json
import re

import pytest

from compositional import InputError, parse
from compositional.data.grammar.lexicon import NOUNS, VERBS


@pytest.mark.parametrize(
    ("english", "japanese", "logical_form"),
    [
        ("The cup broke", "カップが壊れた。", "* cup 1 ; break . theme 2 1"),
        ("Emma swam", "エマが泳いだ。", "swim . agent 1 Emma"),
        (
            "A cat was sent to Bob by the king",
            "猫が王によってボブに送られた。",
            "* king 8 ; cat 1 AND send . theme 3 1 AND send . recipient 3 Bob AND send . agent 3 8",
        ),
        (
            "Anna showed a girl in the room a hat",
            "アンナが部屋の中の少女に帽子を見せた。",
            "* room 6 ; show . agent 1 Anna AND show . recipient 1 3 AND show . theme 1 8"
            " AND girl 3 AND girl . nmod . in 3 6 AND hat 8",
        ),
        (
            "Leo tried to eat the cake that Mia bought",
            "レオがミアが買ったケーキを食べることを試みた。",
            "* cake 5 ; try . agent 1 Leo AND try . xcomp 1 3 AND eat . theme 3 5 AND eat . agent"
            " 3 Leo AND cake . nmod 5 8 AND buy . agent 8 Mia AND buy . theme 8 5",
        ),
        (
            "Mary said that a dog was called",
            "メアリーが犬が呼ばれたと言った。",
            "say . agent 1 Mary AND say . ccomp 1 6 AND dog 4 AND call . theme 6 4",
        ),
    ],
)
def test_worked_examples(english, japanese, logical_form):
    sentence = parse(english)
    assert sentence.japanese.replace(" ", "") == japanese
    assert sentence.logical_form == logical_form


def test_the_lexicon_has_500_words():
    assert len({word.english for word in (*NOUNS, *VERBS)}) >= 500


@functools.cache  # The eight concepts' files share sentences.
def parsed_once(line):
    return parse(line)


def parsed(lines):
    """The sentences that parse, by line."""
    found = {}
    for index, line in enumerate(lines):
        try:
            found[index] = parsed_once(line)
        except InputError as error:
            if "lexicon" not in str(error):
                found[index] = None
    return found


def read(path, count):
    return path.read_text(encoding="utf-8").splitlines()[:count]


@pytest.mark.parametrize("name", ["dobjpp2iobjpp/test", "objpp2subjpp/gen"])
def test_logical_forms_are_the_authors(authors, name):
    english, forms = (read(authors / f"{name}_{end}.txt", 600) for end in ("en", "lf"))
    known = parsed(english)
    same = [s is not None and s.logical_form == forms[at].strip() for at, s in known.items()]
    assert len(known) > 0.25 * len(english)
    assert sum(same) >= 0.99 * len(known)


@pytest.mark.parametrize("name", ["dobjpp2iobjpp/gen", "objpp2subjpp/gen"])
def test_case_particles_come_in_the_authors_order(authors, name):
    """Not all agree: some verbs bring particles of their own. The manual has the figures."""

    def particles(japanese):
        text = japanese.replace("に よっ て", "によって")
        return [
            p
            for p in re.sub("こと [をに]", "", text).split()
            if p in ("が", "を", "に", "によって")
        ]

    english, japanese = (read(authors / f"{name}_{end}.txt", 300) for end in ("en", "ja"))
    pairs = [(particles(s.japanese), particles(japanese[at])) for at, s in parsed(english).items()]
    assert sum(ours == theirs for ours, theirs in pairs) > 0.85 * len(pairs)
    assert sum(ours[0] == theirs[0] == "が" for ours, theirs in pairs) == len(pairs)


def test_labels_are_the_authors(authors):
    files = sorted(authors.glob("scrub/*/*/*/*_en.txt"))
    assert len(files) == 8
    for path in files:
        concept = path.parent.parent.name.removeprefix("leace_")
        labels = read(path.with_name(path.name.replace("_en.", "_label.")), 120)
        known = parsed(read(path, 120))
        assert len(known) > 80
        for at, sentence in known.items():
            theirs = [json.loads(row) for row in labels[at].split("\t")][1:-2]
            assert sentence.labels(concept) == theirs, (concept, sentence.english)


def test_subj_mod_marks_the_subject_alone():
    sentence = parse("The friend in the room broke a cup on the table")

    def marked(concept):
        rows = sentence.labels(concept)
        return [(at, column) for at, row in enumerate(rows) for column, on in enumerate(row) if on]

    assert marked("constituency_subjmod") == [(0, 0), (2, 12), (4, 1), (4, 13)]
    assert marked("dependency_subjmod") == [(1, 10), (4, 11)]
    assert marked("dependency_dobjmod") == [(7, 10), (10, 11)]
    assert marked("dependency_iobjmod") == []
    with pytest.raises(InputError, match="no concept"):
        sentence.labels("syntax")
