import os
import re
import subprocess
import sys

import pytest

from compositional import InputError, Sizes, generate, parse
from compositional.data.grammar.trees import FRAMES


@pytest.fixture(scope="module", params=[(300, 1), (3000, 2)], ids=["small", "large"])
def sets(request):
    train, seed = request.param
    corpus = generate(Sizes(train=train, dev=100, test=300, gen=300, concepts=300), seed)
    named = {"train": corpus.train, "dev": corpus.dev, "test": corpus.test, **corpus.gen}
    return named | {f"{pattern} concepts": items for pattern, items in corpus.concepts.items()}


def modified(sentence):
    """The functions of the modified nouns, read off the strings and not off the tree."""
    words, form = sentence.english.split(), sentence.logical_form
    places = set(re.findall(r"nmod \. \w+ \d+ (\d+)", form))
    found = set()
    for noun in set(re.findall(r"nmod (?:\. \w+ )?(\d+) ", form)) - places:
        # The first verb that takes the noun is the one whose argument it is.
        role, verb = re.search(rf"(agent|theme|recipient) (\d+) {noun}\b", form).groups()
        if int(noun) < int(verb):
            found.add("subj")
        else:
            found.add({"theme": "dobj", "recipient": "iobj", "agent": "by"}[role])
        assert words[int(noun) + 1] in ("in", "on", "beside", "that")
    return found


def test_only_direct_objects_are_modified_in_distribution(sets):
    for name in ("train", "dev", "test"):
        assert set().union(*map(modified, sets[name])) == {"dobj"}


@pytest.mark.parametrize("function", ["iobj", "subj"])
def test_a_pattern_has_its_own_structure_and_not_the_others(sets, function):
    assert all(modified(s) - {"dobj"} == {function} for s in sets[f"pp-{function}"])
    share = sum(function in modified(s) for s in sets[f"pp-{function} concepts"]) / 300
    assert 0.05 < share < 0.3


@pytest.mark.parametrize("rendering", ["english", "japanese", "logical_form"])
def test_every_evaluation_word_occurs_in_training(sets, rendering):
    words = {
        name: {word for s in sentences for word in getattr(s, rendering).split()}
        for name, sentences in sets.items()
    }
    assert set().union(*words.values()) == words["train"]


def test_no_sentence_occurs_twice(sets):
    english = [sentence.english for sentences in sets.values() for sentence in sentences]
    assert len(set(english)) == len(english)


def test_a_sentence_has_one_target(sets):
    """`parse` refuses a sentence with two readings. Only embedding could give one a second."""
    embedding = [s for sentences in sets.values() for s in sentences if " that " in s.english]
    assert len(embedding) > 100
    assert all(parse(sentence.english) == sentence for sentence in embedding)


def test_training_has_every_construction(corpus):
    assert {sentence.tree.frame for sentence in corpus.train} == set(FRAMES)
    forms = "\n".join(sentence.logical_form for sentence in corpus.train)
    assert re.search(r"nmod \d", forms)
    assert re.search(r"nmod \. \w+ \d+ (\d+) .*nmod \. \w+ \1 ", forms)


def test_the_seed_alone_decides_the_files(tmp_path):
    def files(seed, hash_seed):
        out = tmp_path / f"{seed}-{hash_seed}"
        sizes = ["--train=400", "--dev=5", "--test=5", "--gen=20", "--concepts=20"]
        subprocess.run(
            [sys.executable, "-m", "compositional", "generate", f"--out={out}", seed, *sizes],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            check=True,
        )
        return {path.relative_to(out): path.read_bytes() for path in out.rglob("*.txt")}

    first = files("--seed=3", "1")
    assert len(first) == 2 * (12 + 16)
    assert first == files("--seed=3", "2")
    assert first != files("--seed=4", "1")


@pytest.mark.parametrize("train", [0, 80_001])
def test_sizes_past_the_limits_are_refused(train):
    with pytest.raises(InputError, match="from 1 to 80000"):
        Sizes(train=train)


def test_too_little_training_is_refused(monkeypatch):
    monkeypatch.setattr("compositional.data.grammar.corpus._PATIENCE", 200)
    with pytest.raises(InputError, match="larger training set"):
        generate(Sizes(train=1))
