"""A program for release 540474f: the language, `generalize`, `scrub`, `Run` and the grid."""

import dataclasses
import io
import json
import sys

import pandas as pd
import pytest
import torch

from compositional import InputError, Run, Sizes, generalize, generate, parse, scrub

SENTENCE = "The friend in the room broke a cup."
JAPANESE = "部屋 の 中 の 友達 が カップ を 壊 した 。"
LOGICAL_FORM = (
    "* friend 1 ; * room 4 ; friend . nmod . in 1 4 AND break . agent 5 1 AND break . theme 5 7"
    " AND cup 7"
)
ACCURACY = {"task", "pattern", "seed", "model", "split", "correct", "total"}
ACCURACY |= {"accuracy", "low", "high", "weights_kept"}
SCRUBBING = ACCURACY | {"concept", "control"}
CHECKS = {"site", "residual", "variance_removed", "probe_before", "probe_after"}
KEYS = {(task, pattern) for task in ("mt", "sp") for pattern in ("pp-iobj", "pp-subj")}


@pytest.fixture(scope="module")
def results():
    return generalize("mt", scale="quick")


@pytest.fixture(scope="module")
def data(stored):
    return stored / "data"


@pytest.fixture(scope="module")
def run(stored):
    """It has learned its training sentences, and its subnetwork has not."""
    return Run.load(stored / "results/mt_pp-iobj.safetensors")


@pytest.fixture(scope="module")
def pairs(data):
    sides = [(data / f"dobjpp2iobjpp/train_{side}.txt").read_text("utf-8") for side in ("en", "ja")]
    lines = (side.replace(" <en2jp>", "").splitlines() for side in sides)
    return list(zip(*lines, strict=True))


def test_parse():
    sentence = parse(SENTENCE)
    assert sentence.english == "The friend in the room broke a cup ."
    assert (sentence.japanese, sentence.logical_form) == (JAPANESE, LOGICAL_FORM)
    assert sentence.pp_depth == 1
    assert parse(text="the friend in the room broke a cup") == sentence
    marked = [at for at, row in enumerate(sentence.labels("dependency_subjmod")) if any(row)]
    assert marked == [1, 4]
    assert [len(row) for row in sentence.labels(concept="constituency")] == [20] * 9
    with pytest.raises(InputError, match="wug"):
        parse("The wug ran.")


def test_the_parse_command(command, monkeypatch):
    assert command(f"parse '{SENTENCE}'") == f"{SENTENCE}\n  {JAPANESE}\n  {LOGICAL_FORM}\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"The wug ran.\nEmma ran\n")))
    *lines, status = command(f"parse --json '{SENTENCE}' -", fails=True).splitlines()
    first, second, third = map(json.loads, lines)
    assert first == {"sentence": SENTENCE, "logical_form": LOGICAL_FORM, "japanese": JAPANESE}
    assert (set(second), third["sentence"], status) == ({"sentence", "error"}, "Emma ran", "1")


def test_generate(command, tmp_path):
    assert Sizes() == Sizes(train=80_000, dev=10_000, test=10_000, gen=30_000, concepts=9_000)
    sizes = Sizes(100, 2, 3, 4, 5)
    corpus = generate(sizes, 1)
    sets = [
        corpus.train,
        corpus.dev,
        corpus.test,
        corpus.gen["pp-iobj"],
        corpus.concepts["pp-subj"],
    ]
    assert list(map(len, sets)) == [100, 2, 3, 4, 5]
    assert generate(sizes=sizes, seed=1).train == corpus.train != generate(sizes).train

    corpus.save(folder=tmp_path / "saved")
    options = "--train 100 --dev 2 --test 3 --gen 4 --concepts 5 --seed 1 --scale paper"
    command(f"generate --out {{}} {options} --device cpu", tmp_path / "written")
    saved, written = (
        {path.relative_to(root): path.read_bytes() for path in root.rglob("*.*")}
        for root in (tmp_path / "saved", tmp_path / "written")
    )
    assert saved == written
    assert len(saved) == 2 * 12 + 16 * 2 + 1


def test_hold_out_a_pattern_of_ones_own():
    corpus = generate(Sizes(1200, 20, 20, 1, 1))
    held = corpus.hold_out("deep", lambda sentence: sentence.pp_depth > 1)
    assert {sentence.pp_depth for sentence in held.train} == {0, 1}
    assert corpus.hold_out(pattern="deep", has_it=lambda s: s.pp_depth > 1).gen == held.gen
    assert set(generalize("sp", data=held).runs) == {("sp", "deep")}


def test_the_results_of_generalize(results, tmp_path):
    table, keys = results.table, {("mt", "pp-iobj"), ("mt", "pp-subj")}
    assert set(table) >= ACCURACY
    assert set(table["model"]) == {
        "base",
        "subnetwork",
        "in_distribution_mask",
        "untrained_weights",
    }
    assert set(table["split"]) == {"test", "gen"}
    assert table["total"].sum() == len(results.items)
    assert table["correct"].sum() == results.items["correct"].sum()
    assert set(results.runs) == set(results.datasets) == keys
    sets = results.datasets["mt", "pp-iobj"]
    for source, target in (sets.train[0], sets.test[0], sets.gen[0]):
        assert parse(source).japanese == target

    results.save(str(tmp_path))
    assert list(pd.read_csv(tmp_path / "accuracy.csv")) == list(table)
    about = json.loads((tmp_path / "generalize.json").read_bytes())
    assert set(about) >= {"format_version", "seed", "data", "settings", "hardware"}
    same, run = Run.load(f"{tmp_path}/mt_pp-iobj.safetensors"), results.runs["mt", "pp-iobj"]
    assert same.output(source, "subnetwork") == run.output(source, "subnetwork")


def test_every_argument_of_generalize_and_changed_settings(results, data):
    with pytest.raises(dataclasses.FrozenInstanceError):
        results.settings.evaluated = 2
    fewer = dataclasses.replace(results.settings, evaluated=2)
    found = generalize(task="sp", data=data / "objpp2subjpp", scale=fewer, seed=1, device="cpu")
    assert found.settings == fewer
    rows = found.table[["task", "pattern", "seed", "total"]].drop_duplicates()
    assert rows.values.tolist() == [["sp", "pp-subj", 1, 2]]


def test_scrub(results, data, tmp_path):
    one = data / "scrub/dobjpp2iobjpp/leace_constituency"
    given = {"data": data / "dobjpp2iobjpp", "concepts": one, "scale": results.settings}
    found = scrub(task="mt", seed=1, device="cpu", **given)
    assert set(found.table) >= SCRUBBING
    assert set(zip(found.table["concept"], found.table["control"], strict=True)) == {
        ("none", "none"),
        ("constituency", "none"),
        ("constituency", "shuffled"),
    }
    assert found.table["total"].sum() == len(found.items["correct"])
    assert set(found.checks) >= CHECKS
    assert found.checks["residual"].max() < 1e-3
    assert (set(found.runs), found.settings) == ({("mt", "pp-iobj")}, results.settings)

    found.save(folder=tmp_path)
    assert set(pd.read_csv(tmp_path / "scrubbing.csv")["seed"]) == {1}
    assert len(pd.read_csv(tmp_path / "erasure_checks.csv")) == len(found.checks)
    assert json.loads((tmp_path / "scrub.json").read_bytes())["concepts"] == str(one)


def test_scrub_on_our_language():
    assert scrub("mt").table.groupby("pattern")["concept"].nunique().tolist() == [9, 9]


def test_a_run_decodes_and_scores(run, pairs):
    source, target = pairs[1]
    assert run.output(source) == run.output(source, "base", None, 2) == target
    assert run.output(sentence=source, model="subnetwork", erasers=None, beam=1) != target
    score = run.accuracy(pairs)
    assert score.low < score.estimate <= score.high
    assert (score.estimate > 0.9, score.n) == (True, 60)
    masked = run.accuracy(pairs=pairs, model="subnetwork", erasers=None)
    assert masked.estimate == run.accuracy(pairs, "subnetwork", None).estimate < score.estimate


@pytest.mark.parametrize(
    "label",
    [str.istitle, lambda word: {"a": "indefinite", "the": "definite"}.get(word), list],
    ids=["flags", "classes", "lists"],
)
def test_erasers_for_a_concept_of_ones_own(run, pairs, label):
    if label is list:
        label = lambda word: [int(word == "a"), int(word.istitle())]  # noqa: E731
    sentences = [source for source, _ in pairs]
    labels = [[label(word) for word in sentence.split()] for sentence in sentences]
    fitted = [
        run.fit_erasers(sentences, labels),
        run.fit_erasers(sentences, labels, "base", "shuffled"),
        run.fit_erasers(sentences=sentences, labels=labels, model="base", control="position"),
    ]
    intact = run.accuracy(pairs).estimate
    for erasers in fitted:
        erased = run.accuracy(pairs, "base", erasers).estimate
        with run.acting_as("base", erasers):
            assert run.accuracy(pairs).estimate == erased < intact
    assert run.output(sentences[1], "subnetwork", run.fit_erasers(sentences, labels, "subnetwork"))
    assert run.accuracy(pairs).estimate == intact


def test_a_runs_model_mask_and_file(run, tmp_path):
    def zeros():
        return sum(int((weight == 0).sum()) for weight in run.model.parameters())

    assert isinstance(run.model, torch.nn.Module)
    assert not any(weight.requires_grad for weight in run.model.parameters())
    keep, before = torch.cat([each.flatten() for each in run.mask.keep.values()]), zeros()
    assert keep.dtype == torch.bool
    assert run.mask.kept == pytest.approx(keep.float().mean().item())
    with run.acting_as(model="subnetwork", erasers=None):
        assert zeros() == before + (~keep).sum() > before
    with pytest.raises(KeyError), run.acting_as("subnetwork"):
        raise KeyError
    assert zeros() == before

    run.save(path=(path := tmp_path / "run.safetensors"))
    assert Run.load(path, "cpu").mask.kept == Run.load(path=path, device="auto").mask.kept < 1


def test_the_generalize_and_scrub_commands(command, data, tmp_path):
    options = "--task sp --data {} --out {} --scale quick --device cpu --seed 1"
    given = (data / "objpp2subjpp", tmp_path, data / "scrub/objpp2subjpp")
    assert "subnetwork" in command(f"generalize {options}", *given)
    assert "dependency" in command(f"scrub {options} --concepts {{}}", *given)
    accuracy = pd.read_csv(tmp_path / "accuracy.csv")
    assert set(accuracy) >= ACCURACY
    assert accuracy[["task", "pattern", "seed"]].values.tolist() == [["sp", "pp-subj", 1]] * 4
    assert set(pd.read_csv(tmp_path / "scrubbing.csv")) >= SCRUBBING
    assert set(pd.read_csv(tmp_path / "erasure_checks.csv")) >= CHECKS
    assert (tmp_path / "sp_pp-subj.safetensors").is_file()


def test_a_folder_in_the_format_of_cogs(command, results, tmp_path):
    (folder := tmp_path / "cogs").mkdir()
    sets = results.datasets["mt", "pp-subj"]
    for name, some in {"train": sets.train[20:], "test": sets.test, "gen": sets.train[:20]}.items():
        lines = [f"{source}\t{target}\tfrom_{name}\n" for source, target in some]
        (folder / f"{name}.tsv").write_text("".join(lines), encoding="utf-8")
    command("generalize --data {} --out {}", folder, tmp_path)
    rows = pd.read_csv(tmp_path / "accuracy.csv")[["task", "pattern", "case"]].drop_duplicates()
    assert rows.values.tolist() == [["sp", "cogs", "from_test"], ["sp", "cogs", "from_gen"]]


def test_the_grid_on_a_scheduler_and_again(command, scheduler, data, tmp_path):
    line = "grid --task mt --task sp --pattern pp-iobj --seed 0,1 --concept dependency_iobjmod"
    line += " --data {} --concepts {} --scale quick --device cpu --out {}"
    command(f"{line} --scheduler {scheduler}", data, data / "scrub", tmp_path)
    scrubbing = pd.read_csv(tmp_path / "scrubbing.csv")
    assert set(scrubbing) >= SCRUBBING
    assert set(scrubbing["concept"]) == {"none", "dependency_iobjmod"}
    assert set(pd.read_csv(tmp_path / "accuracy.csv")) >= ACCURACY
    assert json.loads((tmp_path / "grid.json").read_bytes())["seeds"] == [0, 1]
    names = {f"{task}_pp-iobj_{seed}" for task in ("mt", "sp") for seed in (0, 1)}
    assert {path.stem for path in tmp_path.glob("*.safetensors")} == names

    parts = {path: path.stat().st_mtime_ns for path in (tmp_path / "parts").iterdir()}
    command(f"{line} --workers 1", data, data / "scrub", tmp_path)
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "parts").iterdir()} == parts
    assert pd.read_csv(tmp_path / "scrubbing.csv").equals(scrubbing)


def test_the_scale_and_the_cache_from_the_environment(data, tmp_path, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_CACHE", str(tmp_path))
    found = generalize(data=str(data))
    assert (set(found.runs), found.settings.name) == (KEYS, "quick")
    assert any(path.is_file() for path in tmp_path.rglob("*"))


@pytest.mark.parametrize("option", ["--task qa", "--scale huge", "--device tpu", "--data nowhere"])
def test_a_mistake_gives_a_message_that_names_it(command, tmp_path, option):
    assert option.split()[1] in command(f"generalize --out {{}} {option}", tmp_path, fails=True)
