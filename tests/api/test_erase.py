"""`model.erase`, as a user calls it."""

import copy
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional as F

from compositional import InputError, Study, load
from compositional.core.files import read_tensors, write_tensors
from compositional.data.labelled_texts import classes_of, shuffled_groups
from compositional.experiments.pretrained import erasure, tokens
from compositional.models.pretrained.encoding import Encoder
from tests.fixtures.hooks import plain_logits
from tests.fixtures.labelled import labelled_texts, legible, token_classes

TEXTS, LABELS = labelled_texts(400)
FEW = (TEXTS[:30], LABELS[:30])
TEXT = "the author of Misery is"


@pytest.fixture
def model(model):
    return legible(model)


@pytest.fixture(scope="module")
def eraser(tiny_model):
    return legible(tiny_model("llama")).erase(TEXTS, LABELS, test=[(TEXT, "King", "Oslo")])


def test_the_probe_falls_for_the_concept_and_not_for_the_controls(eraser):
    rows = eraser.table.set_index("condition")
    assert list(rows.index) == ["intact", "erased", "shuffled labels", "random subspace"]
    beyond = rows["probe"] - rows["majority"]
    assert beyond["erased"] < 0.03 < 0.1 < beyond.drop("erased").min()
    assert list(rows["rank"]) == [0, 2, 2, 2]
    assert list(rows["verdict"]) == ["", "erased", "", ""]
    assert (eraser.layers, len(eraser.probes)) == ([0, 1, 2, 3], 16)
    assert "The concept was erased" in repr(eraser)
    assert eraser._repr_mimebundle_()["image/png"]


def test_the_table_is_what_plain_passes_give_in_each_condition(model, eraser):
    groups = shuffled_groups(None, TEXTS, seed=0)
    held_out = [TEXTS[index] for group in groups[: round(0.2 * len(groups))] for index in group]
    for row in eraser.table.itertuples():
        losses = []
        with eraser.applied(model.network, row.condition):
            for ids in map(model.tokenizer.encode, held_out):
                logits = plain_logits(model, ids)[:-1]
                losses += F.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none").tolist()
        assert (row.loss, row.tokens) == (pytest.approx(np.mean(losses), abs=1e-4), len(losses))
        assert row.low < row.loss < row.high
        assert row.increase == pytest.approx(row.loss - eraser.table["loss"][0])


def test_test_pairs_are_scored_in_each_condition(model):
    prompts = TEXTS[100:110]
    pairs = [(text, model.ask(text, max_tokens=1)) for text in prompts]
    pairs = [(text, word) for text, word in pairs if word[0] == " " and word[1:].isalpha()]
    found = model.erase(*FEW, test=pairs)
    for row in found.table.itertuples():
        with found.applied(model, row.condition):
            assert row.accuracy == np.mean([model.ask(a, max_tokens=1) == b for a, b in pairs])
    assert found.table["accuracy"][0] == 1 > found.table["accuracy"].min()


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece"])
def test_a_words_tokens_share_its_label_and_the_first_token_has_none(model, tokenizers, kind):
    model = replace(model, tokenizer=tokenizers[kind])
    classes = classes_of("labels", *FEW)
    found = tokens.tokenized(Encoder(model), FEW[0], classes, None)
    for text, labels, own in zip(*FEW, found, strict=True):
        assert own.classes[0] == -1
        named = [classes.names[index] for index in own.classes[1:]]
        assert named == token_classes(model.tokenizer, text, labels)


def test_a_label_for_each_text_is_that_label_on_each_word(model):
    labels = pd.Series([len(text) % 2 for text in FEW[0]]).astype(float)
    labels[3] = np.nan
    by_word = [[None if i == 3 else len(t) % 2] * len(t.split()) for i, t in enumerate(FEW[0])]
    first, second = (model.erase(pd.Series(FEW[0]), each).table for each in (labels, by_word))
    pd.testing.assert_frame_equal(first.drop(index=2), second.drop(index=2))
    assert first["loss"][2] != second["loss"][2]  # One shuffles texts, and the other words.


def test_given_labels_keep_their_mean_states(model):
    given = [["link" if kind == "link" else "other" for kind in kinds] for kinds in LABELS]
    found = model.erase(TEXTS, LABELS, given=given, layers=1, held_out=0.05)
    assert list(found.table["rank"]) == [0, 1, 1, 1]
    pairs = zip(TEXTS, given, strict=True)
    is_link = torch.tensor(
        [c == "link" for t, g in pairs for c in token_classes(model.tokenizer, t, g)]
    )

    def mean_of_links():
        return torch.cat([x[0, 1:] for x in model.activations(TEXTS, layers=1)])[is_link].mean(0)

    before = mean_of_links()
    with found.applied(model):
        moved = (mean_of_links() - before).norm()
    with model.erase(TEXTS, LABELS, layers=1, held_out=0.05).applied(model):
        assert moved < 0.05 * (mean_of_links() - before).norm()


def test_the_table_says_when_the_erasure_failed_or_was_not_tested(model, monkeypatch, capsys):
    by_chance = [
        ["a" if n % 5 else "b" for n in range(i, i + len(k))] for i, k in enumerate(LABELS)
    ]
    assert model.erase(TEXTS, by_chance, layers=1).verdict == "not tested"
    monkeypatch.setattr("compositional.methods.leace.SMALLEST_SINGULAR_VALUE", 1e3)
    assert model.erase(TEXTS, LABELS, layers=1).table["verdict"][1] == "erasure failed"
    assert "The erasure failed" in capsys.readouterr().err


def test_groups_and_repeated_texts_stay_on_one_side(model):
    texts, labels = FEW[0] * 2, FEW[1] * 2
    found = tokens.tokenized(Encoder(model), texts, classes_of("labels", texts, labels), None)
    for groups in (None, [index % 10 for index in range(60)]):
        split = erasure.split(model, found, shuffled_groups(groups, texts, 0), 0.4)
        fitted, held_out = ({tuple(text.ids) for text in side} for side in split[:2])
        assert (len(fitted), len(held_out), fitted & held_out) == (18, 12, set())


def test_every_call_sees_the_erasure_and_the_cache_keeps_the_two_apart(model, eraser, chains):
    def tables():
        return [
            model.lens(TEXT, "King").table["score"],
            model.lens(TEXT, "King", kind="jacobian").table["score"],
            model.patch(TEXT, "Stephen King is", "Oslo").table["after"],
            model.attribute(TEXT, "Stephen King is", "Oslo", exact=1).table["estimate"],
            Study(model, chains[:2]).hops(),
        ]

    weights = copy.deepcopy(model.network.state_dict())
    before = tables()
    with pytest.raises(KeyError), eraser.applied(model):  # noqa: PT012
        assert not any(a.equals(b) for a, b in zip(tables(), before, strict=True))
        raise KeyError
    assert all(a.equals(b) for a, b in zip(tables(), before, strict=True))
    assert all(weights[name].equal(weight) for name, weight in model.network.state_dict().items())
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.network.modules())


def test_it_is_saved_and_loaded_in_any_dtype_and_under_an_edit(model, eraser, tmp_path):
    eraser.save(tmp_path / "out")
    eraser.save(tmp_path / "out")
    loaded = model.load_eraser(tmp_path / "out")
    pd.testing.assert_frame_equal(loaded.table, eraser.table)
    assert pd.read_csv(tmp_path / "out" / "table.csv")["loss"].tolist() == pytest.approx(
        eraser.table["loss"].tolist()
    )
    for condition in eraser.table["condition"]:
        logits = []
        for each in (eraser, loaded):
            with each.applied(model, condition):
                logits.append(plain_logits(model, range(20, 30)))
        torch.testing.assert_close(*logits)
    assert str(tmp_path) not in json.dumps(read_tensors(tmp_path / "out/eraser.safetensors")[1])
    halved = load(model, dtype="bfloat16")
    edit = model.edit([(TEXT, "Oslo")], layers=1)
    with edit.applied(halved), halved.load_eraser(tmp_path / "out").applied(halved):
        assert halved.ask(TEXT)


def test_a_file_that_is_not_for_this_model_is_refused(model, eraser, tiny_model, tmp_path):
    eraser.save(tmp_path / "out")
    path = tmp_path / "out" / "eraser.safetensors"
    tuned = legible(tiny_model("llama"))
    tuned.layers[2].mlp.up_proj.weight.mul_(1.02)
    for other, problem in [(tuned, "weights"), (load(tiny_model("gpt2")), "sizes")]:
        with pytest.raises(
            InputError, match=f"fitted on llama, and this model has other {problem}"
        ):
            other.load_eraser(path.parent)
        with pytest.raises(InputError, match=f"other {problem}"):
            eraser.applied(other.network)
    tensors, record = read_tensors(path)
    write_tensors(path, tensors, record | {"format_version": 99})
    with pytest.raises(InputError, match="later release"):
        model.load_eraser(path.parent)
    write_tensors(path, tensors | {"erased.1.left": torch.zeros(5, 2)}, record)
    with pytest.raises(InputError, match="damaged"):
        model.load_eraser(path.parent)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        model.load_eraser(path.parent)


WRONG = [
    ("30 texts, but labels for 29", {"labels": LABELS[:29]}),
    ("Text 0, .* words but 1 labels", {"labels": [["a"], *LABELS[1:30]]}),
    ("a list for text 1, and one label for text 0", {"labels": ["a", *LABELS[1:30]]}),
    ("split them", {"labels": [" ".join(kinds) for kinds in FEW[1]]}),
    ("fewer than two classes", {"labels": ["a"] * 30}),
    (
        "only one class",
        {"labels": [["a"] + ["b"] * 8] * 30, "texts": [f"a{' b' * 8}"] * 30, "groups": range(30)},
    ),
    ("a string or an integer", {"labels": [0.5] * 30}),
    ("labels must be a list", {"labels": "ab" * 15}),
    ("texts must be a list", {"texts": "some text"}),
    ("Text 0 of texts", {"texts": ["", *TEXTS[1:30]]}),
    ("width 32 needs at least 64", {"texts": TEXTS[:6], "labels": LABELS[:6]}),
    ("too few to hold out 4", {"groups": [0, 1] * 15}),
    ("groups has 2 names", {"groups": [0, 1]}),
    ("given decides the labels", {"given": FEW[1]}),
    ("but given for 1", {"given": ["a"]}),
    ("only 32", {"labels": [[f"{i} {n}" for n in range(len(k))] for i, k in enumerate(FEW[1])]}),
    ("layers", {"layers": [4]}),
    ("held_out", {"held_out": 1}),
    ("seed", {"seed": -1}),
    ("test is empty", {"test": []}),
    ("Each of test", {"test": [("a",)]}),
    ("both the answer and the wrong one", {"test": [("a", "b", " b")]}),
]


@pytest.mark.parametrize(("message", "changes"), WRONG, ids=[message for message, _ in WRONG])
def test_bad_input_gets_a_clear_error(model, message, changes):
    with pytest.raises(InputError, match=message):
        model.erase(**{"texts": FEW[0], "labels": FEW[1]} | changes)


def test_a_wrong_model_condition_or_folder_is_refused(model, eraser, tmp_path):
    with pytest.raises(InputError, match="model must be llama"):
        eraser.applied("llama")
    with pytest.raises(InputError, match="no condition 'shuffled'"):
        eraser.applied(model, "shuffled")
    with pytest.raises(InputError, match="holds no eraser"):
        model.load_eraser(tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_each_fold_of_a_probe_has_each_class_when_a_group_has_only_one(model, seed):
    texts, groups = TEXTS[:240], [index % 24 for index in range(240)]
    labels = [group < 12 for group in groups]
    found = tokens.tokenized(Encoder(model), texts, classes_of("labels", texts, labels), None)
    split = erasure.split(model, found, shuffled_groups(groups, texts, seed), 0.2)
    classes = [text.classes_by_word[0] for text in split.held_out]
    assert (pd.crosstab(split.groups % erasure.FOLDS, np.array(classes)) == 10).all(axis=None)


def test_too_few_groups_of_a_class_for_a_probe_are_refused(model):
    groups = [index % 12 for index in range(len(TEXTS))]
    with pytest.raises(InputError, match="different classes for a probe"):
        model.erase(TEXTS, [group < 2 for group in groups], groups=groups)


def test_words_whose_given_class_decides_their_label_do_not_dilute_the_probe(model):
    given = [["link" if kind == "link" else "other" for kind in kinds] for kinds in LABELS]
    others = [[None if kind == "link" else kind for kind in kinds] for kinds in LABELS]
    held_fixed = model.erase(TEXTS, LABELS, given=given, layers=1).table
    left_out = model.erase(TEXTS, others, layers=1).table
    assert held_fixed["majority"][0] == left_out["majority"][0]
    assert held_fixed["probe"][0] == left_out["probe"][0]


def test_a_missing_list_of_labels_leaves_its_text_out():
    found = classes_of("labels", ["a b", "c d e"], [["x", "y"], float("nan")])
    assert found.by_word == [[0, 1], [-1, -1, -1]]
