"""Part II's experiments: their tables, computed and recorded."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from compositional import InputError, generalize
from compositional.data.pairs import datasets
from compositional.experiments.seq2seq.settings import settings_for
from compositional.methods import masks, probes
from compositional.methods.masks import Probing
from compositional.models.training import Training
from compositional.papers.kumon2025 import controls, erasure_controls, evidence, experiments
from compositional.papers.kumon2025.claims import judged
from compositional.papers.recordings import recorded_in

ONE_RECORD = ["accuracy", *(name for name in evidence.EXPERIMENTS if name not in evidence.POOLED)]
RECORDS = [*ONE_RECORD, *evidence.AUTHORS]
CONDITIONS = {"pattern", "model", "erasure", "change", "concept", "control", "split", "arm"}


@pytest.fixture(scope="module", autouse=True)
def briefly():
    """With less noise to draw for a mask, and few steps for a probe."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masks, "_NOISE_STARTS", 2**14)
        patch.setattr(probes, "STEPS", 2)
        yield


@pytest.fixture(scope="module")
def small(tiny):
    """With enough sentences for the rare ones: deep PPs, and the plain ones of transfer."""
    sizes = replace(tiny.sizes, train=3000, dev=40, gen=150)
    return replace(tiny, sizes=sizes, validated=40, evaluated=60, scrubbed={"test": 12, "gen": 8})


def articles(sentences, task):
    """A task on our language that a tiny model learns in part: give the first two articles."""
    found = [[w for w in s.english.lower().split() if w in ("a", "the")] for s in sentences]
    return [(s.english, " ".join([*own[:2], "."])) for s, own in zip(sentences, found, strict=True)]


@pytest.fixture(scope="module")
def found(small, tmp_path_factory):
    """Every experiment, on `articles`. A tiny model would get every translation wrong."""
    settings = replace(
        small,
        training={"mt": Training(60, 16, 1e-2, 5, 20)},
        probing=Probing(4, 8, rate=0.6, patience=None),
        scrubbed={"test": 20, "gen": 20},
        fitted=20,
        probed=10,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOSITIONAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("COMPOSITIONAL_DTYPE", "float32")  # In bf16, so short a training goes astray.
        for module in (datasets, experiments, controls):
            patch.setattr(module, "pairs", articles)
        return {name: evidence.compute(name, settings, task="mt") for name in ONE_RECORD}


@pytest.mark.parametrize("name", RECORDS)
def test_an_experiment_still_gives_the_columns_and_conditions_of_its_record(name, found):
    now = found[name.removeprefix("authors_")].table
    then = evidence.recorded(name).table
    if name == "authors_scrubbing":  # It was run with their labels for pp-iobj alone.
        now = now[now["pattern"] == "pp-iobj"]
    assert list(now) == list(then)
    for column in CONDITIONS & set(now):
        assert set(now[column]) == set(then[column])


@pytest.mark.parametrize(
    ("name", "same", "other"),
    [
        ("stages", "stage == 1", "stage == 0.2"),
        ("hints", "not hinted", "hinted"),
        ("widths", "width == 32", "width == 16"),
    ],
)
def test_experiments_agree_only_where_they_measure_the_same_thing(found, name, same, other):
    def rows(name, query):
        table = found[name].table.query(f"pattern == 'pp-iobj' and {query}")
        columns = ["model", "concept", "control", "split", "weights_kept", "correct", "total"]
        return set(table[columns].itertuples(index=False))

    plain = rows("scrubbing", "seed == 0")
    assert len({row.correct for row in rows(name, same)}) > 2
    assert rows(name, same) <= plain
    assert rows(name, other) - plain


def test_only_the_exact_eraser_leaves_no_cross_covariance(found):
    residuals = found["erasers"].table.groupby("eraser")["residual"].max()
    assert residuals["exact"] < 1e-5 < residuals["default"]


def test_every_experiment_has_a_record_and_every_record_an_experiment():
    assert {path.stem for path in evidence.FOLDER.iterdir()} == set(RECORDS)


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_names_its_origin_and_its_counts_add_up(name):
    found = evidence.recorded(name)
    assert name.removeprefix("authors_") in found.about["command"].split()
    assert len(found.about["commit"]) == 12
    assert found.about["hardware"]
    assert set(found.table["seed"]) == set(found.about["seeds"])
    if name not in ("weights", "decoding"):
        ratio = found.table["correct"] / found.table["total"]
        assert found.table["accuracy"].to_numpy() == pytest.approx(ratio, abs=1e-6)


def test_records_are_found_from_any_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evidence, "compute", None)
    for name in [*evidence.EXPERIMENTS, *evidence.AUTHORS]:
        about = evidence.gather(name).about
        assert all("commit" in run for run in about.get("runs", [about]))


def test_at_another_scale_our_language_is_computed_and_their_data_is_read(small):
    for name, total in {"accuracy": small.sizes.test, "transfer": small.scrubbed["test"]}.items():
        gathered = evidence.gather(name, small)
        ours = gathered.table[gathered.table["data"] == evidence.OURS]
        assert (set(ours["task"]), set(ours["seed"])) == ({"mt", "sp"}, {0})
        assert 0 < ours.query("split != 'gen'")["total"].max() <= total
        recorded = evidence.gather(name, "standard").table
        pd.testing.assert_frame_equal(rows_of_theirs(gathered.table), rows_of_theirs(recorded))
        for run in gathered.about["runs"]:
            assert ("commit" in run) == (run["data"] == evidence.THEIRS)
    assert evidence.gather("weights", small).about["settings"]["name"] == small.name
    assert evidence.gather("authors_accuracy", small).how == "recorded"


def rows_of_theirs(table):
    return table[table["data"] == evidence.THEIRS].reset_index(drop=True)


def test_what_a_quick_model_cannot_show_is_read(small, monkeypatch):
    monkeypatch.setattr(evidence, "compute", None)
    for name, scale in {"calibration": "quick", "transfer": "quick", "cuts": small}.items():
        assert evidence.gather(name, scale).table.equals(evidence.gather(name, "standard").table)


@pytest.mark.parametrize("part", ["pp-iobj", "cuts", "taught", "taught-cuts"])
def test_a_part_still_gives_the_columns_and_conditions_of_its_record(part, small, monkeypatch):
    monkeypatch.setattr(erasure_controls, "TO_LOSE", 0)  # A tiny model gets nothing right.
    now = evidence.compute_part(part, task="mt", seed=0, scale=small)
    [then] = recorded_in(evidence.CASES_FOLDER / f"ours-mt-3-{part}")
    assert set(now.tables) == set(then.tables)
    for name, table in now.tables.items():
        assert list(table) == list(then.tables[name])
        for column in CONDITIONS & set(table):
            assert set(table[column]) == set(then.tables[name][column])
    if part == "pp-iobj":
        calibration = replace(now, tables={"calibration": now.tables["calibration"]})
        assert set(judged("calibration", calibration)["verdict"]) == {"not tested"}


def test_the_negative_controls_sentences_have_no_preposition(small):
    sets = erasure_controls.splits(datasets.datasets("mt", None, small)[0], small.scrubbed)
    for name, expected in {"no PP": False, "dobj PP": True, "gen": True}.items():
        found = {bool({"in", "on", "beside"} & set(source.split())) for source, _ in sets[name]}
        assert found == {expected}


def test_each_case_is_of_a_new_seed_and_its_control_is_matched():
    runs = recorded_in(evidence.CASES_FOLDER)
    for run in runs:
        assert len(run.about["commit"]) == 12
        assert min(run.about["seeds"]) >= settings_for("standard").seeds
    for table in [table for run in runs for table in run.tables.values()]:
        if "before" in table:
            assert (table["kept"] <= table[["before", "correct"]].min(axis=1)).all()
        if "rank" in table:
            rows = table.query("concept.str.contains('_')").set_index("control")
            true, control = rows.loc["none"], rows.loc["matched"]
            assert list(control["rank"]) == list(true["rank"])
            assert control["labels_true"].max() < 0.1


def test_each_control_removes_about_its_erasers_variance_but_for_one_known_miss():
    """It is matched on how far states move, which is only near the variance removed."""
    rows = evidence.gather("calibration", "standard").table.query("concept.str.contains('_')")
    keys = ["data", "task", "pattern", "seed", "model", "erasure", "concept", "split"]
    removed = rows.pivot(index=keys, columns="control", values="variance_removed")
    ratio = removed["matched"] / removed["none"]
    missed = ratio[~ratio.between(0.7, 1.3)].droplevel("split").round(2).to_dict()
    known = (evidence.THEIRS, "mt", "pp-iobj", 4, "taught", "conditional", "dependency_iobjmod")
    assert missed == {known: 1.33}


@pytest.mark.parametrize(("name", "patterns"), [("calibration", 2), ("transfer", 1)])
def test_every_case_has_the_three_seeds_that_the_manual_names(name, patterns):
    rows = evidence.gather(name, "standard").table.query("model != 'taught'")
    seeds = rows.groupby(["data", "task", "pattern"])["seed"].agg(set)
    assert list(seeds) == [{3, 4, 5}] * (2 * 2 * patterns)


@pytest.mark.parametrize("call", [evidence.gather, evidence.compute])
def test_an_unknown_table_is_named(call):
    with pytest.raises(InputError, match="no table 'acuracy'"):
        call("acuracy")


def test_a_missing_record_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no recorded run at .*acuracy\.json"):
        evidence.recorded("acuracy")
    with pytest.raises(InputError, match=r"no recorded run at .*elsewhere.accuracy\.json"):
        evidence.recorded("accuracy", tmp_path / "elsewhere")


def test_a_table_opens_as_it_was_recorded_unless_it_is_from_a_later_release(found, tmp_path):
    found["accuracy"].record(tmp_path / "accuracy.json", "a command", "a commit")
    opened = evidence.recorded("accuracy", tmp_path)
    pd.testing.assert_frame_equal(opened.table, found["accuracy"].table)
    assert (found["accuracy"].how, opened.how) == ("computed here", "recorded")
    (tmp_path / "accuracy.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="later release"):
        evidence.recorded("accuracy", tmp_path)


def test_the_weights_are_those_of_the_mask_that_generalize_finds(small):
    table = evidence.compute("weights", small, task="sp").table
    mask = generalize("sp", scale=small).runs["sp", "pp-subj"].mask
    sums = table.query("pattern == 'pp-subj'")[["kept", "total"]].sum()
    assert 0 < mask.kept < 1
    assert sums["kept"] / sums["total"] == pytest.approx(mask.kept)
