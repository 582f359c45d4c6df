"""Conditional erasure: only what labels say beyond position and word class."""

import random

import numpy as np
import pandas as pd
import pytest
import torch

from compositional import InputError, leace, scrub
from compositional.data.grammar.lexicon import word_class
from compositional.data.pairs.concepts import concepts
from compositional.data.pairs.datasets import datasets
from compositional.data.pairs.labels import labelled
from compositional.methods.common.moments import Moments
from compositional.methods.conditional_leace import conditional_leace
from compositional.methods.probes import probe


def one_hot(sentences, classes):
    """Of each token's position and class."""
    cells = [
        f"{position} {kind}"
        for line in sentences
        for position, kind in enumerate(["start", *map(classes, line.split()), "end"])
    ]
    return pd.get_dummies(cells).to_numpy(float)


@pytest.mark.parametrize("concept", ["dependency", "constituency_iobjmod"])
def test_the_labels_are_the_residuals_of_a_regression(corpus, concept):
    some = corpus.concepts["pp-iobj"]
    true = labelled([s.english for s in some], [s.labels(concept) for s in some])
    design, z = one_hot(true.sentences, word_class), true.labels.double().numpy()
    expected = z - design @ np.linalg.lstsq(design, z)[0]
    assert abs(expected).max() > 0.5
    np.testing.assert_allclose(true.conditional().centred(), expected, atol=1e-9)


def test_each_word_of_the_language_has_a_class(corpus):
    assert all(word_class(word) for s in corpus.train for word in s.english.split())
    words = "The girl in Emma gave zebrine".split()  # noqa: SIM905
    assert list(map(word_class, words)) == ["determiner", "noun", "preposition", "name", "verb", ""]


def test_it_takes_a_known_concept_and_spares_the_position_that_plain_erasure_takes():
    """The label is far likelier late in a sentence. The states hold both, in separate features."""
    rng = random.Random(0)
    marks = [[rng.random() < 0.05 + 0.18 * at for at in range(6)] for _ in range(600)]
    true = labelled(["x x x x x x"] * len(marks), marks)
    places, beyond = torch.arange(8).repeat(len(marks)), true.conditional().centred()
    position = places[:, None].double()
    noise = torch.randn(len(position), 4, generator=torch.Generator().manual_seed(0))
    x = torch.cat([position, true.labels, noise[:, :2]], 1).double() + 0.05 * noise
    z = true.labels.double()
    plain = leace(x, z)(x)
    erased = x - conditional_leace(Moments.of(x, z, places)).change(x, places, places)
    assert probe(x, beyond) > 0.5 > 0.01 > probe(erased, beyond)
    moved = [(each - x)[:, 0].std() for each in (plain, erased)]
    assert moved[1] < 0.01 < 0.3 < moved[0]
    unlabelled = ~true.labels[:, 0]
    assert (erased - x)[unlabelled].norm(dim=1).mean() < 0.06  # That is the noise alone.


@pytest.mark.parametrize("seed", range(3))
def test_it_is_the_formula_with_a_regression_on_labels_and_positions(seed):
    rng = np.random.default_rng(seed)
    places = rng.integers(4, size=300)
    z = (rng.random((300, 2)) < 0.1 + 0.15 * places[:, None]).astype(float)
    x = rng.normal(size=(300, 6)) + z @ rng.normal(size=(2, 6)) + rng.normal(size=(4, 6))[places]
    design = np.eye(4)[places]
    unlabelled = design @ np.linalg.lstsq(np.hstack([design, z]), x)[0][:4]
    x_rest, z_rest = (each - design @ np.linalg.lstsq(design, each)[0] for each in (x, z))
    cross = x_rest.T @ z_rest
    decoder = np.linalg.solve(x_rest.T @ x_rest, cross)
    expected = (x - unlabelled) @ decoder @ np.linalg.inv(cross.T @ decoder) @ cross.T
    x, z, places = map(torch.tensor, (x, z, places))
    np.testing.assert_allclose(
        conditional_leace(Moments.of(x, z, places)).change(x, places, places), expected, atol=1e-5
    )


def test_a_class_whose_labels_never_vary_is_left_alone_and_later_positions_are_not(run, reversals):
    sentences = [source for source, _ in reversals[:300] if len(source.split()) < 4]
    labels = [[word == "b" for word in line.split()] for line in sentences]
    classes = [[word in "abc" for word in line.split()] for line in sentences]
    erasers = run.fit_erasers(sentences, labels, erasure="conditional", word_classes=classes)
    before, after = (run.states(["d b e f f b"], erasers=each)[0] for each in (None, erasers))
    assert (before != after).any(1).tolist() == [word == "b" for word in "<dbeffb>"]


@pytest.mark.parametrize("erasure", ["plain", "conditional"])
def test_the_matched_control_removes_as_much_and_leaves_the_concept(run, reversals, erasure):
    sentences = [source for source, _ in reversals[:400]]
    words = [line.split() for line in sentences]
    labels = [[after == "b" for after in [*own[1:], ""]] for own in words]
    true, matched, shuffled = (
        run.fit_erasers(sentences, labels, control=control, erasure=erasure)
        for control in ("none", "matched", "shuffled")
    )
    assert [site.rank for site in matched.sites] == [site.rank for site in true.sites]

    def moved(erasers):
        change = run.states(sentences, erasers=erasers)[0] - run.states(sentences)[0]
        return float(change.square().sum())

    def readable(erasers):
        return probe(run.states(sentences, erasers=erasers)[0], labelled(sentences, labels).labels)

    assert moved(matched) == pytest.approx(moved(true), rel=0.01)
    assert moved(shuffled) != pytest.approx(moved(true), rel=0.05)
    assert readable(matched) > 0.9 * readable(None) > 2 * readable(true)


def test_a_run_erases_with_its_own_word_classes_or_with_none(run, reversals):
    sentences = [source for source, _ in reversals[:300]]
    labels = [[word == "b" for word in line.split()] for line in sentences]
    z = labelled(sentences, labels).labels.double().numpy()
    for kind in (None, lambda word: word in "abc"):
        classes = kind and [list(map(kind, line.split())) for line in sentences]
        erasers = run.fit_erasers(sentences, labels, erasure="conditional", word_classes=classes)
        # Our lexicon has "a", but these letters are not our language, and so share one class.
        design = one_hot(sentences, kind or (lambda _: "letter"))
        beyond = z - design @ np.linalg.lstsq(design, z)[0]
        states = zip(run.states(sentences), run.states(sentences, erasers=erasers), strict=True)
        for before, after in states:
            assert abs(beyond.T @ after.numpy()).max() < 1e-4 * abs(beyond.T @ before.numpy()).max()
    with pytest.raises(InputError, match="nothing beyond position and word class"):
        run.fit_erasers(sentences, labels, erasure="conditional", word_classes=labels)
    with pytest.raises(InputError, match="word_classes for 1"):
        run.fit_erasers(sentences, labels, erasure="conditional", word_classes=labels[:1])


@pytest.mark.parametrize("pattern", ["pp-iobj", "pp-subj"])
def test_ours_are_fitted_on_training_and_mask_sentences_in_equal_parts(tiny, pattern):
    [data] = [each for each in datasets("mt", None, tiny) if each.pattern == pattern]
    for concept in concepts(pattern, None, tiny, "conditional", [data]):
        used = {*concept.fitted.sentences, *concept.held_out.sentences}
        counts = [len(used & set(dict(pairs))) for pairs in (data.train, data.gen_train)]
        assert counts == [len(used) // 2] * 2


def test_scrub_skips_a_users_scored_sentences_and_names_its_erasure(
    tiny, letters, letter_concepts, tmp_path
):
    options = {"data": letters / "first", "concepts": letter_concepts / "leace_vowel"}
    plain = scrub("mt", **options, scale=tiny, erasure="Plain", check=False)
    found = scrub("mt", **options, scale=tiny)
    [data] = datasets("mt", options["data"], tiny)
    scored = set(dict(data.test + data.gen))
    assert scored & set(plain.concepts["first", "vowel"].fitted.sentences)
    assert not scored & set(found.concepts["first", "vowel"].fitted.sentences)
    found.save(tmp_path / "out")
    for name in ("scrubbing.csv", "erasure_checks.csv"):
        table = pd.read_csv(tmp_path / "out" / name)
        assert set(table["erasure"]) == {"conditional"}
    keys = ["model", "concept", "control", "split", "total"]
    pd.testing.assert_frame_equal(found.table[keys], plain.table[keys])
    assert not found.checks["variance_removed"].equals(plain.checks["variance_removed"])
