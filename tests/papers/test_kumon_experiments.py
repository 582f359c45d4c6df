"""The further experiments on Kumon and Yanaka's paper: their tables, computed and recorded."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from compositional import InputError, generalize
from compositional.data.pairs import datasets
from compositional.methods.masks import Probing
from compositional.models.training import Training
from compositional.papers.kumon2025 import controls, evidence, experiments

RECORDS = [*evidence.EXPERIMENTS, *evidence.AUTHORS]


def articles(sentences, task):
    """A task on our language that a tiny model learns in part: give the first two articles."""
    found = [[w for w in s.english.lower().split() if w in ("a", "the")] for s in sentences]
    return [(s.english, " ".join([*own[:2], "."])) for s, own in zip(sentences, found, strict=True)]


@pytest.fixture(scope="module")
def found(tiny, tmp_path_factory):
    """Every experiment, on `articles`. A tiny model would get every translation wrong."""
    settings = replace(
        tiny,
        sizes=replace(tiny.sizes, train=3000),  # Deep PPs are rare.
        training={"mt": Training(60, 16, 1e-2, 5, 20)},
        probing=Probing(4, 8, rate=0.6, patience=None),
        scrubbed={"test": 20, "gen": 20},
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOSITIONAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("COMPOSITIONAL_DTYPE", "float32")  # In bf16, so short a training goes astray.
        for module in (datasets, experiments, controls):
            patch.setattr(module, "pairs", articles)
        return {name: evidence.compute(name, settings, task="mt") for name in evidence.EXPERIMENTS}


@pytest.mark.parametrize("name", RECORDS)
def test_an_experiment_still_gives_the_columns_and_conditions_of_its_record(name, found):
    now, then = found[name.removeprefix("authors_")].table, evidence.recorded(name).table
    if name == "authors_scrubbing":  # It was run with their labels for pp-iobj alone.
        now = now[now["pattern"] == "pp-iobj"]
    assert list(now) == list(then)
    for column in {"pattern", "model", "concept", "control", "split"} & set(now):
        assert set(now[column]) == set(then[column])


@pytest.mark.parametrize(
    ("name", "same", "other"),
    [
        ("stages", "stage == 1", "stage == 0.2"),
        ("hints", "not hinted", "hinted"),
        ("widths", "width == 32", "width == 16"),
        ("position", "control != 'position'", "control == 'position'"),
    ],
)
def test_experiments_agree_only_where_they_measure_the_same_thing(found, name, same, other):
    def rows(name, query):
        table = found[name].table.query(f"pattern == 'pp-iobj' and {query}")
        table = table.replace({"control": {"position": "shuffled"}})
        columns = ["model", "concept", "control", "split", "weights_kept", "correct", "total"]
        return set(table[columns].itertuples(index=False))

    plain = rows("scrubbing", "seed == 0")
    assert len({row.correct for row in rows(name, same)}) > 3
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
    assert {evidence.gather(name).how for name in RECORDS} == {"recorded"}


def test_at_another_scale_only_the_authors_tables_are_the_recorded_ones(tiny, monkeypatch):
    monkeypatch.setattr(evidence, "compute", lambda *arguments: arguments)
    assert evidence.gather("accuracy", tiny) == ("accuracy", tiny)
    assert evidence.gather("authors_accuracy", tiny).how == "recorded"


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


def test_the_weights_are_those_of_the_mask_that_generalize_finds(tiny):
    table = evidence.compute("weights", tiny, task="sp").table
    mask = generalize("sp", scale=tiny).runs["sp", "pp-subj"].mask
    sums = table.query("pattern == 'pp-subj'")[["kept", "total"]].sum()
    assert 0 < mask.kept < 1
    assert sums["kept"] / sums["total"] == pytest.approx(mask.kept)
