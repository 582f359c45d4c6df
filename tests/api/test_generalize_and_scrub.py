"""`generalize` and `scrub` from end to end, and what they store."""

import json
from dataclasses import replace

import pandas as pd
import pytest
import torch

from compositional import InputError, Run, generalize, scrub
from compositional.models.seq2seq.evaluation import exact_match


def test_generalize_writes_a_row_a_condition_and_runs_that_load(tiny, tmp_path):
    results = generalize(scale=tiny, seed=3)
    results.save(tmp_path / "out")
    table = pd.read_csv(tmp_path / "out" / "accuracy.csv")
    assert {"task", "pattern", "seed", "model", "split", "correct", "total"} <= set(table)
    assert not table.duplicated(["task", "pattern", "model", "split"]).any()
    assert table.groupby("task").size().to_dict() == {"mt": 2 * 4 * 2, "sp": 2 * 2 * 2}
    assert (set(table["seed"]), set(table["total"])) == ({3}, {20})
    assert json.loads((tmp_path / "out" / "generalize.json").read_text())["format_version"] == 2

    run = results.runs["mt", "pp-subj"]
    assert run.model.fingerprint() == results.runs["mt", "pp-iobj"].model.fingerprint()
    loaded = Run.load(tmp_path / "out" / "mt_pp-subj.safetensors")
    assert (loaded.seed, loaded.mask.history) == (3, run.mask.history)
    assert 0 < loaded.mask.kept < 1
    assert loaded.model.fingerprint() == run.model.fingerprint()
    with loaded.acting_as("subnetwork"), run.acting_as("subnetwork"):
        assert loaded.model.fingerprint() == run.model.fingerprint()


def test_scrub_has_eight_concepts_and_their_controls(tiny, tmp_path):
    results = scrub("sp", scale=replace(tiny, fitted=20, probed=10), erasure="plain", check=False)
    results.save(tmp_path / "out")
    table = pd.read_csv(tmp_path / "out" / "scrubbing.csv")
    assert len(table) == 2 * 2 * (1 + 8 * 2) * 2
    assert set(table["control"]) == {"none", "shuffled"}
    assert set(table.query("concept != 'none' and control == 'none'")["verdict"]) == {"not tested"}
    assert "dependency_subjmod" in set(table.query("pattern == 'pp-subj'")["concept"])
    assert pd.read_csv(tmp_path / "out" / "erasure_checks.csv")["residual"].max() < 1e-5


def test_each_row_is_the_score_of_the_model_that_it_names(
    learning, letters, letter_concepts, tmp_path
):
    folder = (letters / "first").rename(tmp_path / "=letters")
    found = generalize("mt", data=folder, scale=learning)
    [run], [data] = found.runs.values(), found.datasets.values()
    correct = found.table.query("split == 'test'").set_index("model")["correct"]
    assert correct["base"] == exact_match(run.model, data.test).sum()
    with run.mask.applied(run.model):
        assert correct["subnetwork"] == exact_match(run.model, data.test).sum()
    assert correct["base"] > correct["subnetwork"] > correct["untrained_weights"]
    items = found.items.query("model == 'base' and split == 'gen'")
    assert items["correct"].tolist() == exact_match(run.model, data.gen).tolist()
    assert set(items["correct"]) == {True, False}

    scrubbed = scrub(
        "mt",
        data=folder,
        concepts=letter_concepts / "leace_letter",
        scale=learning,
        erasure="plain",
        check=False,
    )
    left = scrubbed.table.query("split == 'test'").set_index(["model", "concept", "control"])
    left = left["correct"]
    assert left["subnetwork", "none", "none"] == correct["subnetwork"]
    assert left["base", "letter", "none"] < left["base", "letter", "shuffled"] / 2

    scrubbed.save(tmp_path / "out")
    assert set(pd.read_csv(tmp_path / "out" / "scrubbing.csv")["pattern"]) == {"'=letters"}


@pytest.mark.release  # Its two processes each import torch, which takes long.
def test_workers_fill_the_cache_with_what_one_process_would(
    learning, letters, monkeypatch, tmp_path
):
    learning = replace(learning, mask_controls=())

    def found(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        return generalize(data=letters / "first", scale=learning, device="cpu")

    alone = found(threads=1)
    assert alone.table["correct"].nunique() > 3
    monkeypatch.setenv("COMPOSITIONAL_CACHE", str(tmp_path / "other"))
    for optimizer in ("Adam", "AdamW"):  # So this process can train neither masks nor models.
        monkeypatch.setattr(torch.optim, optimizer, None)
    for shared in (found(threads=2), found(threads=1)):  # The second has only the cache.
        pd.testing.assert_frame_equal(shared.items, alone.items)
        for key, run in alone.runs.items():
            assert shared.runs[key].model.fingerprint() == run.model.fingerprint()
            assert shared.runs[key].mask.history == run.mask.history


def test_bad_concepts_are_refused_before_any_training(tiny, letters, letter_concepts, monkeypatch):
    monkeypatch.setattr("compositional.api.scrub.run_trials", None)
    (letter_concepts / "leace_letter" / "all_label.txt").unlink()
    with pytest.raises(InputError, match="no file of labels"):
        scrub(data=letters, concepts=letter_concepts, scale=tiny)
    with pytest.raises(InputError, match="concepts folder"):
        scrub(data=letters, scale=tiny)


def test_a_users_data_gets_the_controls_or_is_told_why_not(tiny, reversals, tmp_path):
    lines = ["\t".join(pair) for pair in dict(reversals).items()]
    data = tmp_path / "own"
    data.mkdir()
    (data / "train.tsv").write_text("\n".join(lines[40:]))
    (data / "test.tsv").write_text("\n".join(lines[:10]))
    found = generalize(data=data, scale=tiny)
    found.save(tmp_path / "out")
    [skipped] = json.loads((tmp_path / "out" / "generalize.json").read_text())["skipped"]
    assert "no generalization set" in skipped
    assert skipped in found.summary()

    (data / "gen.tsv").write_text("\n".join(lines[10:40]))
    found = generalize(data=data, scale=tiny)
    assert {"in_distribution_mask", "untrained_weights"} < set(found.table["model"])
    assert found.skipped == []


def test_the_callers_modes_and_generator_make_no_difference(
    tiny, letters, letter_concepts, monkeypatch, tmp_path
):
    with_dropout = replace(tiny.architecture["mt"], dropout=0.1)
    settings = replace(tiny, architecture={"mt": with_dropout, "sp": with_dropout})

    def found(cache):
        monkeypatch.setenv("COMPOSITIONAL_CACHE", str(tmp_path / cache))
        options = {"data": letters / "first", "scale": replace(settings, mask_controls=())}
        [run] = generalize("mt", **options).runs.values()
        checks = scrub("mt", **options, concepts=letter_concepts / "leace_b", check=False).checks
        return run.model.fingerprint(), checks["variance_removed"].tolist()

    state = torch.get_rng_state()
    usual = found("usual")
    assert torch.equal(torch.get_rng_state(), state)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert found("unusual") == usual
