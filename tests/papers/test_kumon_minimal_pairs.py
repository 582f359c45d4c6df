"""The minimal pairs in a data set's own words, their score, and the planted models' targets."""

from dataclasses import replace

import pytest

from compositional import parse
from compositional.data.pairs.datasets import datasets
from compositional.experiments.seq2seq.fine_tuning import fine_tuned
from compositional.models.training import Training
from compositional.papers.kumon2025 import minimal_pairs, planted
from compositional.papers.kumon2025.minimal_pairs import Choice, Writer


@pytest.fixture(autouse=True)
def few_examples(monkeypatch):
    monkeypatch.setattr(minimal_pairs, "EXAMPLES", 400)


@pytest.fixture
def data(tiny):
    return datasets("sp", None, replace(tiny, sizes=replace(tiny.sizes, gen=150)))[0]


@pytest.fixture
def items(data):
    return [item for own in Writer(data).items(data.gen_train, 5).values() for item in own]


def test_a_fork_is_the_first_difference_even_at_the_end():
    assert Choice("", "a b c", "a d c").fork() == ("a", "b", "d")
    assert Choice("", "a b", "a b c").fork() == ("a b", "</s>", "c")


def test_syntaxs_output_is_the_parsers(items):
    assert len(items) == 15
    for choice in (choice for item in items for choice in item.values()):
        assert parse(choice.source).logical_form == choice.syntax != choice.shortcut


def test_on_the_authors_data_each_output_is_in_their_own_japanese(authors, tiny):
    amounts = replace(tiny, evaluated=300)
    [data] = datasets("mt", authors / "dobjpp2iobjpp", amounts)
    for own in Writer(data).items(data.gen, 3).values():
        assert len(own) == 3
        for item in own:
            assert item["plain"].pair in data.gen
            words = sorted(item["plain"].syntax.split())
            assert sorted(item["plain"].shortcut.split()) == words


def test_the_planted_models_differ_only_in_the_targets_of_the_changes(data, items):
    taught = {name: planted.training_pairs(data.train, name, items) for name in planted.MISREAD}
    assert len({tuple(source for source, _ in pairs) for pairs in taught.values()}) == 1
    assert all(parse(source).logical_form == target for source, target in taught["syntax"])
    assert set(taught["both"]) - set(taught["syntax"]) == {
        (item["swapped"].source, item["swapped"].shortcut) for item in items
    }
    assert all(item["plain"].pair in taught["shortcut"] for item in items)


def test_the_score_finds_the_output_that_was_trained_in(trained, cpu):
    item = {
        "plain": Choice("a b", "b a", "a b"),
        "moved": Choice("c d", "d c", "d d"),
        "swapped": Choice("e f", "f e", "f f"),
        "embedded": Choice("a f", "f a", "f b"),
    }
    unknown = item | {"plain": Choice("b c", "a a", "b b")}
    taught = [("a b", "b a"), ("c d", "d c"), ("e f", "f f a"), ("a f", "f c"), ("b c", "c b")]
    before = trained.fingerprint()
    model = fine_tuned(trained, taught, Training(60, 5, 5e-3, 5, 20), 0, cpu)
    assert trained.fingerprint() == before
    assert minimal_pairs.score(model, [item, unknown]) == [
        {"test": "moved", "items": 2, "n": 1, "syntax": 1, "shortcut": 0},
        {"test": "swapped", "items": 2, "n": 1, "syntax": 0, "shortcut": 1},
        {"test": "embedded", "items": 2, "n": 1, "syntax": 0, "shortcut": 0},
    ]
