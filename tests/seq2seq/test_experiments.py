"""`generalize` and `scrub` from end to end, and what they store."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from compositional.seq2seq.claims import generalization_claims, scrubbing_claims

from compositional import InputError, Run, generalize, scrub
from compositional.api import scrub as causal_analysis
from compositional.core.files import read_tensors, write_tensors
from compositional.seq2seq.methods.masks import Probing
from compositional.seq2seq.methods.training import Training
from compositional.seq2seq.model.evaluation import exact_match

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.mark.parametrize("device", DEVICES)
def test_generalize_writes_a_row_a_condition_and_runs_that_load(tiny, tmp_path, device):
    results = generalize(scale=tiny, seed=3, device=device)
    results.save(tmp_path / "out")
    table = pd.read_csv(tmp_path / "out" / "accuracy.csv")
    assert {"task", "pattern", "seed", "model", "split", "correct", "total"} <= set(table)
    assert not table.duplicated(["task", "pattern", "model", "split"]).any()
    assert table.groupby("task").size().to_dict() == {"mt": 2 * 4 * 2, "sp": 2 * 2 * 2}
    assert (set(table["seed"]), set(table["total"])) == ({3}, {20})
    assert json.loads((tmp_path / "out" / "generalize.json").read_text())["format_version"] == 1
    assert set(generalization_claims(results)["verdict"]) == {"not tested"}

    run = results.runs["mt", "pp-subj"]
    assert run.model.fingerprint() == results.runs["mt", "pp-iobj"].model.fingerprint()
    loaded = Run.load(tmp_path / "out" / "mt_pp-subj.safetensors", device)
    assert (loaded.seed, loaded.mask.history) == (3, run.mask.history)
    with loaded.acting_as("subnetwork"), run.acting_as("subnetwork"):
        assert loaded.model.fingerprint() == run.model.fingerprint()


@pytest.mark.parametrize("device", DEVICES)
def test_scrub_has_eight_concepts_and_their_controls(tiny, tmp_path, device):
    results = scrub("sp", scale=tiny, device=device)
    results.save(tmp_path)
    table = pd.read_csv(tmp_path / "scrubbing.csv")
    assert len(table) == 2 * 2 * (1 + 8 * 2) * 2
    assert set(table["control"]) == {"none", "shuffled"}
    assert "dependency_subjmod" in set(table.query("pattern == 'pp-subj'")["concept"])
    assert pd.read_csv(tmp_path / "erasure_checks.csv")["residual"].max() < 1e-5
    assert set(scrubbing_claims(results)["verdict"]) == {"not tested"}


@pytest.fixture
def letters(reversals, tmp_path):
    """A folder for the reversal task, whose one concept is which letter a token is."""
    pairs = list(dict(reversals).items())
    root = tmp_path / "=letters"
    (root / "leace_letter").mkdir(parents=True)
    for split, part in {"train": pairs[120:], "test": pairs[:40], "gen": pairs[40:120]}.items():
        (root / f"{split}_en.txt").write_text("\n".join(source for source, _ in part))
        (root / f"{split}_ja.txt").write_text("\n".join(target for _, target in part))
    shutil.copy(root / "train_en.txt", root / "leace_letter" / "all_en.txt")
    rows = [
        "\t".join(str([int(word == c) for c in "abcdef"]) for word in ["", *source.split(), ""])
        for source, _ in pairs[120:]
    ]
    (root / "leace_letter" / "all_label.txt").write_text("\n".join(rows))
    return root


def test_each_row_is_the_score_of_the_model_that_it_names(tiny, letters, tmp_path):
    settings = replace(
        tiny,
        architecture={"mt": replace(tiny.architecture["mt"], width=64)},
        training={"mt": Training(250, 32, 5e-3, 20, 100)},
        probing=Probing(12, 8, rate=0.3, penalty=30, patience=None),
        evaluated=40,
        fitted=200,
        scrubbed={"test": 40, "gen": 40},
    )
    found = generalize(data=letters, scale=settings)
    [run], [data] = found.runs.values(), found.datasets.values()
    correct = found.table.query("split == 'gen'").set_index("model")["correct"]
    assert correct["base"] == exact_match(run.model, data.gen).sum() > 10
    with run.mask.applied(run.model):
        assert correct["subnetwork"] == exact_match(run.model, data.gen).sum() < correct["base"]
    assert correct["untrained_weights"] == 0

    scrubbed = scrub(data=letters, concepts=letters, scale=settings)
    left = scrubbed.table.query("split == 'gen'").set_index(["model", "concept", "control"])
    left = left["correct"]
    assert left["subnetwork", "none", "none"] == correct["subnetwork"]
    assert left["base", "letter", "none"] < left["base", "letter", "shuffled"] / 2

    scrubbed.save(tmp_path)
    assert set(pd.read_csv(tmp_path / "scrubbing.csv")["pattern"]) == {"'=letters"}


def test_workers_fill_the_cache_with_what_one_process_would(tiny, monkeypatch, tmp_path):
    alone = generalize(scale=tiny, device="cpu")
    monkeypatch.setenv("COMPOSITIONAL_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch.optim, "AdamW", None)  # So this process cannot have trained.
    shared = generalize(scale=tiny, device="cpu")
    pd.testing.assert_frame_equal(shared.items, alone.items)
    for key, run in alone.runs.items():
        assert shared.runs[key].model.fingerprint() == run.model.fingerprint()


def test_bad_concepts_are_refused_before_any_training(tiny, letters, monkeypatch):
    monkeypatch.setattr(causal_analysis, "Trial", None)
    (letters / "leace_letter" / "all_label.txt").unlink()
    with pytest.raises(InputError, match="no file of labels"):
        scrub(data=letters, concepts=letters, scale=tiny)
    with pytest.raises(InputError, match="concepts folder"):
        scrub(data=letters, scale=tiny)


STORED = Path(__file__).with_name("run_v1.safetensors")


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
