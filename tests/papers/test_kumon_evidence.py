"""Part II's experiments: their tables, computed and recorded."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from compositional import InputError, generalize
from compositional.data.pairs import datasets
from compositional.methods import masks, probes
from compositional.methods.masks import Probing
from compositional.models.training import Training
from compositional.papers.kumon2025 import (
    evidence,
    experiments,
    learning,
    mechanism,
    minimal_pairs,
    planted,
)
from compositional.papers.kumon2025.origins import LIVE, OURS, RECORDED, THEIRS
from compositional.papers.recordings import open_recorded

CONDITIONS = {"pattern", "model", "concept", "control", "split", "construction", "method", "test"}
ON_MINIMAL_PAIRS = ["mechanism", "stage_pairs", "hint_pairs"]  # They need real translations.
RECORDS = sorted(evidence.FOLDER.glob("*/*.json"))


@pytest.fixture(scope="module", autouse=True)
def briefly():
    """With less noise to draw for a mask, few steps for a probe, and few sentences to parse."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masks, "_NOISE_STARTS", 2**14)
        patch.setattr(probes, "STEPS", 2)
        patch.setattr(learning, "SIZES", (10,))
        patch.setattr(minimal_pairs, "EXAMPLES", 50)
        patch.setattr(mechanism, "FITTED", 60)
        patch.setattr(planted, "SCHEDULE", replace(planted.SCHEDULE, steps=2, batch_size=2))
        yield


@pytest.fixture(scope="module")
def small(tiny):
    """With enough sentences for the rare ones: deep PPs, and plain ones of each construction."""
    sizes = replace(tiny.sizes, train=3000, dev=40, gen=150)
    return replace(tiny, sizes=sizes, validated=40, evaluated=60, scrubbed={"test": 12, "gen": 8})


def articles(sentences, task):
    """A task on our language that a tiny model learns in part: give the first two articles."""
    found = [[w for w in s.english.lower().split() if w in ("a", "the")] for s in sentences]
    return [(s.english, " ".join([*own[:2], "."])) for s, own in zip(sentences, found, strict=True)]


@pytest.fixture(scope="module")
def found(small, tmp_path_factory):
    """Each experiment's run, on `articles`. A tiny model would get every translation wrong."""
    settings = replace(
        small,
        training={"mt": Training(60, 16, 1e-2, 5, 20)},
        probing=Probing(4, 8, rate=0.6, patience=None),
        scrubbed={"test": 20, "gen": 20},
        decoded=20,
        fitted=20,
        probed=10,
    )
    names = [name for name in evidence.EXPERIMENTS if name not in ON_MINIMAL_PAIRS]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOSITIONAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("COMPOSITIONAL_DTYPE", "float32")  # In bf16, so short a training goes astray.
        patch.setattr(evidence, "LONGER", 1)
        for module in (datasets, experiments):
            patch.setattr(module, "pairs", articles)
        return {name: evidence.compute(name, settings, task="mt") for name in names}


def assert_like_its_record(name, table):
    then = evidence.recorded(name)[0].table
    # The record of decoding also says where each output has the PP, which `errors` now does.
    assert list(table) == list(then) or name == "decoding"
    for column in CONDITIONS & set(table):
        assert set(table[column]) == set(then[column]), column


def test_each_experiment_still_gives_the_columns_and_conditions_of_its_record(found):
    for name, run in found.items():
        if evidence.recorded(name):
            assert_like_its_record(name, run.table)


@pytest.mark.parametrize("name", ON_MINIMAL_PAIRS)
def test_an_experiment_on_minimal_pairs_still_gives_those_of_its_record(name, small, monkeypatch):
    monkeypatch.setattr(minimal_pairs, "right", lambda _, items: items)  # A tiny model has none.
    assert_like_its_record(name, evidence.compute(name, small, task="mt").table)


@pytest.mark.parametrize("name", ["accuracy", "scrubbing", "stages", "hints", "learning"])
def test_the_constructions_add_up_to_the_whole_set(found, name):
    rows = found[name].table.query("split == 'gen'")
    whole = rows["construction"] == "all"
    counts = ["correct", "total"]
    assert list(rows.loc[whole, counts].sum()) == list(rows.loc[~whole, counts].sum())
    assert rows["correct"].sum() > 0


def test_experiments_agree_only_where_they_measure_the_same_thing(found):
    def rows(name, query):
        table = found[name].table.query(f"pattern == 'pp-iobj' and {query}")
        columns = ["model", "concept", "control", "split", "construction", "correct", "total"]
        return set(table[columns].itertuples(index=False))

    whole_figure = rows("scrubbing", "seed == 0")
    assert len({row.correct for row in whole_figure}) > 2
    assert rows("protocol", "seed == 0") <= whole_figure
    assert rows("hints", "not hinted") <= whole_figure
    assert rows("hints", "hinted") - whole_figure


def test_each_rule_takes_one_mask_of_the_search(found):
    checks = found["pruning"].table
    assert list(checks["step"][checks["last"]]) == [checks["step"].max()]
    [ours] = checks[checks["ours"]].itertuples()
    allowed = checks[checks["dev"] >= checks["dev"].iloc[0] - 0.03]
    assert ours.gen == allowed["gen"].max()


def test_only_the_exact_eraser_leaves_no_cross_covariance(found):
    residuals = found["erasers"].table.groupby("eraser")["residual"].max()
    assert residuals["exact"] < 1e-5 < residuals["default"]


def test_every_record_is_of_an_experiment_and_names_its_origin():
    for path in RECORDS:
        run = open_recorded(path)
        assert path.parent.name in evidence.EXPERIMENTS
        assert path.parent.name in run.about["command"].split()
        assert len(run.about["commit"]) == 12
        assert run.about["hardware"]
        assert set(run.table["seed"]) == set(run.about["seeds"])
        if "correct" in run.table:
            ratio = run.table["correct"] / run.table["total"]
            assert run.table["accuracy"].to_numpy() == pytest.approx(ratio, abs=1e-6)


@pytest.mark.parametrize("name", ["accuracy", "pruning", "mechanism"])
def test_every_case_has_the_seeds_that_the_manual_names(name):
    rows = pd.concat(run.table.assign(data=run.about["data"]) for run in evidence.recorded(name))
    beside_the_live_seed = rows[rows["seed"] > 0].groupby(["data", "task"])["seed"].agg(set)
    assert list(beside_the_live_seed) == [{1, 2}] * 2 + [{1, 2, 3}] * 2


def test_a_quick_build_finds_each_table_that_it_does_not_compute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evidence, "compute", None)
    for name, experiment in evidence.EXPERIMENTS.items():
        if "quick" not in experiment.live_at:
            assert set(evidence.gather(name, "quick").table["origin"]) == {RECORDED}


def test_this_builds_rows_lead_and_are_told_from_the_recorded_ones(small):
    table = evidence.gather("accuracy", replace(small, name="quick")).table
    live = evidence.leading(table).query("task == 'mt'")
    assert set(zip(live["origin"], live["data"], live["seed"], strict=True)) == {(LIVE, OURS, 0)}
    assert live["total"].max() <= small.evaluated
    others = table.drop(live.index)
    assert (set(others["origin"]), set(others["data"])) == ({RECORDED}, {OURS, THEIRS})
    assert set(others.query("task == 'sp' and data == @OURS")["seed"]) == {0, 1, 2}


def test_the_mechanism_table_is_computed_once(small, monkeypatch):
    made = iter([pd.DataFrame({"test": ["moved", "knock-out, encoder"], "shortcut": [3, None]})])
    monkeypatch.setattr(mechanism, "_every_test", lambda _: next(made))
    first, again = (evidence.compute("mechanism", small, task="mt", seed=7).table for _ in range(2))
    assert first["shortcut"].isna().tolist() == [False, True]
    pd.testing.assert_frame_equal(first, again)


@pytest.mark.parametrize("call", [evidence.gather, evidence.compute])
def test_an_unknown_table_is_named(call):
    with pytest.raises(InputError, match="no table 'acuracy'"):
        call("acuracy")


def test_a_table_opens_as_it_was_recorded_unless_it_is_from_a_later_release(found, tmp_path):
    path = tmp_path / evidence.record_name("accuracy", task="mt", seed=0, on_authors_data=False)
    found["accuracy"].record(path, "a command", "a commit")
    [opened] = evidence.recorded("accuracy", tmp_path)
    pd.testing.assert_frame_equal(opened.table, found["accuracy"].table)
    path.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="later release"):
        evidence.recorded("accuracy", tmp_path)


def test_the_weights_are_those_of_the_mask_that_generalize_finds(small):
    table = evidence.compute("weights", small, task="sp").table
    mask = generalize("sp", scale=small).runs["sp", "pp-subj"].mask
    sums = table.query("pattern == 'pp-subj'")[["kept", "total"]].sum()
    assert 0 < mask.kept < 1
    assert sums["kept"] / sums["total"] == pytest.approx(mask.kept)
