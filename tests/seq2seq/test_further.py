"""The further experiments and controls: their tables, their records and their verdicts."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import vl_convert
from compositional.seq2seq.claims import generalization_claims

from compositional import InputError, generalize
from compositional.papers.kumon2025.charts import controls
from compositional.papers.kumon2025.charts import over_time as further
from compositional.papers.names import CLAIMS
from compositional.seq2seq.experiments import findings, tables, verdicts
from compositional.seq2seq.experiments.tallies import tally

RECORDED = Path(__file__).parents[2] / "book" / tables.FOLDER


def made_up(columns, scores, task="mt"):
    """`scores` maps each condition to its accuracy in percent, or to a list of them by seed."""
    rows = [
        (task, "pp-iobj", seed, *condition, item, item < 4 * percent)
        for condition, some in scores.items()
        for seed, percent in enumerate(some if isinstance(some, list) else [some])
        for item in range(400)
    ]
    items = pd.DataFrame(rows, columns=["task", "pattern", "seed", *columns, "item", "correct"])
    return SimpleNamespace(table=tally(items).assign(weights_kept=0.7), models={task: "made up"})


def verdict(claims, name):
    return claims[claims["name"] == name]["verdict"].iloc[0]


@pytest.fixture(scope="module")
def found(tiny, tmp_path_factory):
    """Every experiment, on tiny translation models."""
    tiny = replace(tiny, sizes=replace(tiny.sizes, train=3000))  # Deep PPs are rare.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOSITIONAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        return {name: tables.compute(name, tiny, task="mt") for name in tables.EXPERIMENTS}


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDED.glob("*.json")))
def test_an_experiment_still_gives_the_columns_and_conditions_of_its_record(name, found):
    now, then = found[name.removeprefix("authors_")].table, tables.recorded(name, RECORDED).table
    if name == "authors_scrubbing":  # It was run with their labels for pp-iobj alone.
        now = now[now["pattern"] == "pp-iobj"]
    assert list(now) == list(then)
    for column in {"pattern", "model", "concept", "control", "split"} & set(now):
        assert set(now[column]) == set(then[column])


def test_experiments_agree_where_they_measure_the_same_thing(found):
    def rows(name, query):
        table = found[name].table.query(f"pattern == 'pp-iobj' and {query}")
        return table[["model", "concept", "control", "split", "weights_kept", "correct", "total"]]

    plain = set(rows("scrubbing", "seed == 0").itertuples(index=False))
    for name, query in {
        "stages": "stage == 1",
        "hints": "not hinted",
        "widths": "width == 32",
        "position": "control != 'position'",
    }.items():
        assert set() < set(rows(name, query).itertuples(index=False)) <= plain


def test_only_the_exact_eraser_leaves_no_cross_covariance(found):
    residuals = found["erasers"].table.groupby("eraser")["residual"].max()
    assert residuals["exact"] < 1e-5 < residuals["default"]


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("stages", further.training),
        ("stages", lambda table: further.scrubbed_training(table, "mt")),
        ("erasers", controls.erasers),
        ("erasers", controls.left_over),
        ("widths", controls.widths),
    ],
)
def test_a_chart_draws_marks(found, name, draw):
    assert "role-mark" in vl_convert.vegalite_to_svg(draw(found[name].table).to_dict())


def test_each_record_names_its_origin_and_its_counts_add_up():
    for path in RECORDED.glob("*.json"):
        found = tables.recorded(path.stem, RECORDED)
        assert path.stem.removeprefix("authors_") in found.about["command"].split()
        assert len(found.about["commit"]) == 12
        assert found.about["hardware"]
        assert set(found.table["seed"]) == set(found.about["seeds"])
        if "accuracy" in found.table:
            ratio = found.table["correct"] / found.table["total"]
            assert found.table["accuracy"].to_numpy() == pytest.approx(ratio, abs=1e-6)


def test_a_table_opens_as_it_was_saved_unless_it_is_from_a_later_release(tiny, tmp_path):
    found = tables.compute("weights", tiny, task="sp")
    found.save(tmp_path, "weights", "a command", "a commit")
    pd.testing.assert_frame_equal(tables.recorded("weights", tmp_path).table, found.table)
    mask = generalize("sp", scale=tiny).runs["sp", "pp-subj"].mask
    sums = found.table.query("pattern == 'pp-subj'")[["kept", "total"]].sum()
    assert sums["kept"] / sums["total"] == pytest.approx(mask.kept)
    (tmp_path / "weights.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="later release"):
        tables.recorded("weights", tmp_path)


def test_the_overview_has_every_finding_once_under_each_control(found):
    found = found | {f"authors_{name}": found[name] for name in ("accuracy", "scrubbing")}
    rows, case = verdicts.overview(found), ["name", "task", "pattern", "variant"]
    part_one = {"surfaces", "causal", "attention", "repair"}
    assert set(rows["name"]) == set(CLAIMS) - part_one - {"growth, sp"}
    for chart in (controls.overview(rows), controls.effects(rows.query("name == 'shortcut'"))):
        assert verdicts.NO_CONTROL in vl_convert.vegalite_to_svg(chart.to_dict())
    assert not rows.duplicated([*case, "control"]).any()
    plain = rows[rows["control"] == verdicts.NO_CONTROL].set_index(case)["verdict"]
    for row in rows.itertuples():
        assert row.changed == (row.verdict != plain[row.name, row.task, row.pattern, row.variant])


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [
        ([97, 96, 98], "reproduced"),
        ([99, 99, 80], "inconclusive"),
        ([70, 80, 60], "not reproduced"),
    ],
)
def test_a_firm_verdict_is_every_seeds(seeds, expected):
    scores = {(model, "test"): [99] * 3 for model in ("base", "subnetwork")}
    scores |= {("base", "gen"): [40] * 3, ("subnetwork", "gen"): seeds}
    assert verdict(generalization_claims(made_up(["model", "split"], scores)), "ninety") == expected


@pytest.mark.parametrize(("taught", "expected"), [(2, "reproduced"), (60, "not reproduced")])
def test_a_mask_that_learns_wrong_targets_is_teaching(taught, expected):
    scores = {(t, m, "test"): 99 for t in ("right", "wrong") for m in ("base", "subnetwork")}
    scores |= {("right", "base", "gen"): 40, ("right", "subnetwork", "gen"): 90}
    scores |= {("wrong", "base", "gen"): 1, ("wrong", "subnetwork", "gen"): taught}
    found = made_up(["targets", "model", "split"], scores)
    assert verdict(verdicts.mask_claims(found), "found") == expected


@pytest.mark.parametrize(("placed", "expected"), [(70, "reproduced"), (1, "not reproduced")])
def test_a_loss_that_position_explains_is_not_syntax(placed, expected):
    scores = {("subnetwork", "none", "none", "gen"): 80}
    for concept in ("constituency", "dependency"):
        for name in (concept, f"{concept}_iobjmod"):
            arms = {"none": 1, "shuffled": 75, "position": placed}
            scores |= {("subnetwork", name, arm, "gen"): percent for arm, percent in arms.items()}
    found = made_up(["model", "concept", "control", "split"], scores)
    assert set(verdicts.position_claims(found)["verdict"]) == {expected}


@pytest.mark.parametrize(("erased", "expected"), [(10, "reproduced"), (60, "not reproduced")])
def test_hints_need_syntax_if_erasure_takes_their_gain(erased, expected):
    scores = {(False, "base", "none", "none", "gen"): 40, (True, "base", "none", "none", "gen"): 80}
    for concept in ("constituency_iobjmod", "dependency_iobjmod"):
        scores[False, "base", concept, "none", "gen"] = 5
        scores[True, "base", concept, "none", "gen"] = erased
        scores[True, "base", concept, "shuffled", "gen"] = 75
    found = made_up(["hinted", "model", "concept", "control", "split"], scores)
    assert verdict(findings.hint_claims(found), "hints") == "reproduced"
    assert verdict(findings.hint_claims(found), "hints need syntax") == expected


@pytest.mark.parametrize(
    ("change", "name", "expected"),
    [
        ({}, "slow", "reproduced"),
        ({(0.4, "base", "none", "test"): 20}, "slow", "not reproduced"),
        ({}, "growth, mt", "reproduced"),
        ({(1.0, "base", "none", "gen"): 95}, "growth, mt", "not reproduced"),
        ({}, "early", "reproduced"),
        ({(1.0, "subnetwork", "constituency_iobjmod", "gen"): 70}, "early", "not reproduced"),
        ({(1.0, "subnetwork", "constituency_iobjmod", "gen"): 2}, "early", "not tested"),
    ],
)
def test_claims_about_training(change, name, expected):
    scores = {(0.4, "subnetwork", "none", "gen"): 50, (1.0, "subnetwork", "none", "gen"): 90}
    for stage in (0.4, 1.0):
        scores |= {(stage, "base", "none", "test"): 99, (stage, "base", "none", "gen"): 40}
        for kind in ("constituency", "dependency"):
            scores[stage, "subnetwork", f"{kind}_iobjmod", "gen"] = 30
    found = made_up(["stage", "model", "concept", "split"], scores | change)
    assert verdict(findings.stage_claims(found), name) == expected


def test_claims_about_weights():
    """Deeper layers and the MLPs keep more, and the decoder less."""
    rows = [
        ("mt", "pp-iobj", 0, side, layer, block, 55 + 2 * layer + more + less, 100)
        for side, less in {"encoder": 0, "decoder": -3}.items()
        for layer in range(3)
        for block, more in {"attention": 0, "MLP": 4}.items()
    ]
    columns = ["task", "pattern", "seed", "side", "layer", "block", "kept", "total"]
    found = SimpleNamespace(table=pd.DataFrame(rows, columns=columns), models={"mt": "made up"})
    claims = findings.weight_claims(found).set_index("name")
    assert list(claims.query("verdict == 'reproduced'").index) == ["kept", "deeper", "mlp"]
    assert claims["estimate"][["deeper", "decoder"]].tolist() == pytest.approx([0.04, -0.03])
