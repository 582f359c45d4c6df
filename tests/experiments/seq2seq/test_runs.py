"""What a user does with a run: decode, score, and erase labels of their own."""

import itertools
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

from compositional import InputError, Run, leace
from compositional.core.files import read_tensors, write_tensors
from compositional.data.pairs.labels import labelled
from compositional.methods.masks import Mask
from compositional.methods.scrubbing import BATCH_SIZE
from compositional.models.seq2seq.batches import END, START, pack_rows
from compositional.models.seq2seq.decoding import decode


@pytest.mark.parametrize("beam", [1, 2, 5])
def test_beam_search_agrees_with_a_plain_one(trained, beam):
    def plain(sentence):
        source = pack_rows([trained.source.encode(sentence)], trained.device)
        memory, found = trained.encode(source), [(0.0, [START])]
        for _ in range(7):
            longer = [each for each in found if each[1][-1] == END]
            for score, ids in (each for each in found if each[1][-1] != END):
                logits = trained.decode(pack_rows([ids], trained.device), source, memory)[-1]
                gains = enumerate(logits.log_softmax(0).tolist())
                longer += [(score + gain, [*ids, token]) for token, gain in gains]
            found = sorted(longer, reverse=True)[:beam]
        return trained.target.decode(token for token in found[0][1][1:] if token != END)

    # These are longer than any in training, so the model is unsure, and the beam matters.
    sentences = [
        " ".join(p) for p in itertools.islice(itertools.permutations("abcdef"), 0, 720, 72)
    ]
    found = decode(trained, sentences, beam, 7)
    assert found == [plain(sentence) for sentence in sentences]
    assert (found == decode(trained, sentences, 1, 7)) == (beam == 1)


def test_ones_own_concept_is_erased_and_its_control_is_not(run, reversals):
    sentences = [source for source, _ in reversals]
    labels = [sentence.split() for sentence in sentences]  # Which letter each token is.
    before = run.accuracy(reversals)
    erased = run.accuracy(reversals, erasers=run.fit_erasers(sentences, labels))
    control = run.accuracy(
        reversals, "base", run.fit_erasers(sentences, labels, control="shuffled")
    )
    assert erased.high < 0.2
    assert erased.high < control.low
    assert run.accuracy(reversals, "subnetwork").high < 0.2
    assert run.accuracy(reversals) == before
    assert run.output("a b c") == run.output("a b c", beam=100) == "c b a"


@pytest.mark.parametrize("erased", [False, True], ids=["intact", "erased"])
@pytest.mark.parametrize("name", ["base", "subnetwork"])
def test_states_are_what_hooks_see_in_plain_forward_passes(
    transformer, corpus, hooked, name, erased
):
    run = Run(
        "mt", "pp-iobj", 0, transformer, Mask({k: w > 0 for k, w in transformer.matrices().items()})
    )
    sentences = [sentence.english for sentence in corpus.train[: BATCH_SIZE + 6]]
    labels = [[word == "the" for word in sentence.split()] for sentence in sentences]
    erasers = run.fit_erasers(sentences, labels, name) if erased else None
    with run.acting_as(name, erasers):
        expected = hooked(transformer, sentences)
    assert len(expected) == 6
    torch.testing.assert_close(run.states(sentences, name, erasers), expected, atol=1e-3, rtol=0)
    changed = (run.states(sentences)[-1] - expected[-1]).abs().max() > 0.1
    assert changed == (erased or name == "subnetwork")


def test_every_form_of_label_gives_the_same_rows():
    expected = [[0], [1], [0], [0], [0], [1], [0]]  # With the start and end tokens.
    for yes, no in [(True, False), (1, 0), ("noun", ""), ("noun", None), ([1], [0])]:
        assert labelled(["a b", "c"], [[yes, no], [yes]]).labels.int().tolist() == expected
    assert labelled(["a b", "c"], [torch.tensor([1, 0]), (1,)]).labels.int().tolist() == expected


def test_the_position_control_keeps_each_label_in_its_place(reversals):
    sentences = [source for source, _ in reversals[:200]]
    true = labelled(sentences, [sentence.split() for sentence in sentences])
    lengths = [len(sentence.split()) + 2 for sentence in sentences]
    own, given = (
        [rows.tolist() for rows in each.labels.split(lengths)]
        for each in (true, true.for_control("position", 0))
    )
    assert sorted(own) == sorted(given)
    assert sum(a == b for a, b in zip(own, given, strict=True)) < 30


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.output("a B"), "not trained on 'B'"),
        (lambda run: run.output(" "), "empty"),
        (lambda run: run.output("a", "masked"), "no model 'masked'"),
        (lambda run: run.output("a", beam=0), "from 1 to 100"),
        (lambda run: run.accuracy([]), "at least one"),
        (lambda run: run.fit_erasers("a b", [1, 0]), "a list"),
        (lambda run: run.fit_erasers(["a b"], []), "labels for 0"),
        (lambda run: run.fit_erasers(["a b"], [[1]]), "2 tokens but 1"),
        (lambda run: run.fit_erasers(["a b"], [[0, 0]]), "same label"),
        (lambda run: run.fit_erasers(["a b"], [[[1, 0], [1]]]), "one length"),
        (lambda run: run.fit_erasers(["a b"], [[1, 0]], control="x"), "no control"),
    ],
)
def test_mistakes_are_named(run, call, message):
    with pytest.raises(InputError, match=message):
        call(run)


def test_a_tilde_is_the_home_folder(run, corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    run.save("~/run.safetensors")
    corpus.save("~/data")
    assert Run.load("~/run.safetensors").task == "mt"
    assert (tmp_path / "home" / "data").is_dir()
    assert not (tmp_path / "~").exists()


def test_nan_is_no_label():
    found = [labelled(["a b c"], [["x", blank, blank]]).labels for blank in (None, float("nan"))]
    assert torch.equal(*found)


def test_a_run_that_is_saved_while_masked_keeps_its_base_model(run, tmp_path):
    with run.acting_as("subnetwork"):
        run.save(tmp_path / "run.safetensors")
    assert (
        Run.load(tmp_path / "run.safetensors", "cpu").model.fingerprint() == run.model.fingerprint()
    )


def test_missing_labels_from_pandas_are_no_label_and_nested_ones_are_refused():
    assert labelled(["a b"], [["x", pd.NA]]).labels.equal(labelled(["a b"], [["x", None]]).labels)
    with pytest.raises(InputError, match="labels"):
        labelled(["a b"], [[[[1], [0, 1]], [[1], [0]]]])


def test_other_mistakes_are_named(run, corpus, tmp_path):
    (tmp_path / "file").touch()
    write_tensors(tmp_path / "part", {}, {"format": "compositional.run", "format_version": 1})
    for argument, call in [
        ("path", lambda: run.save(tmp_path / "file" / "run")),
        ("path", lambda: Run.load(tmp_path / "part")),
        ("pattern", lambda: corpus.hold_out("../up", lambda s: s.pp_depth)),
        ("has_it", lambda: corpus.hold_out("none", lambda s: False)),
        ("has_it", lambda: corpus.hold_out("all", lambda s: True)),
        ("x", lambda: leace(torch.full((4, 2), torch.nan), torch.ones(4, 1))),
        ("x", lambda: leace(torch.ones(4, 2).bfloat16(), torch.ones(4, 1))),
    ]:
        with pytest.raises(InputError, match=rf"\b{argument}\b"):
            call()


def test_an_output_has_room_for_its_source_and_says_when_it_is_stopped(run, capsys):
    assert run.output("a b c", max_tokens=2) == "c b"
    assert "stopped at 2 tokens" in capsys.readouterr().err
    assert run.output("a b c") == "c b a"
    assert not capsys.readouterr().err
    endless = replace(run, model=deepcopy(run.model))
    endless.model.head.bias[END] = -1e3
    assert len(endless.output("a b c " * 4).split()) == 240
    assert "stopped at 240 tokens" in capsys.readouterr().err


STORED = Path(__file__).parents[2] / "releases" / "run_v1.safetensors"


def test_a_run_stored_in_version_1_opens_whole():
    run = Run.load(STORED, "cpu")
    assert (run.task, run.pattern, run.seed, run.mask.step) == ("mt", "letters", 0, 20)
    assert run.output("a b c") == run.output("a b c", "subnetwork") == "c b a"
    assert 0 < run.mask.kept == run.mask.history[-1]["kept"] < 1
    with pytest.raises(InputError, match="not trained on 'z'"):
        run.output("a z")


def test_other_files_are_refused_as_runs(tmp_path):
    tensors, record = read_tensors(STORED)
    path = tmp_path / "run.safetensors"
    for changed, message in [({}, "not a run"), (record | {"format_version": 2}, "later release")]:
        write_tensors(path, tensors, changed)
        with pytest.raises(InputError, match=message):
            Run.load(path)
    path.write_text("text")
    with pytest.raises(InputError, match="cannot be read"):
        Run.load(path)
