"""The runs behind Part II's answer: their sentences, their tables and their records."""

import re
from dataclasses import replace
from itertools import islice

import pandas as pd
import pytest

from compositional import parse
from compositional.data.pairs.datasets import datasets
from compositional.experiments.seq2seq.settings import settings_for
from compositional.experiments.seq2seq.trials import Trial
from compositional.papers.kumon2025 import (
    answers,
    calibration,
    captions,
    cases,
    pp_subj,
    tables,
    transfer,
)
from compositional.papers.kumon2025.authors import Glossary, parsed
from compositional.papers.kumon2025.charts import answer
from compositional.papers.kumon2025.claims import judged
from compositional.papers.recordings import recorded_in

WRITTEN_OUT = {
    ("plain", "held out"): ["Emma gave the girl in a room a hat ."],
    ("plain", "control"): ["Emma gave the girl a hat in a room ."],
    ("embedded", "held out"): ["Liam said that Emma gave the girl in a room a hat ."],
    ("embedded", "control"): ["Liam said that Emma gave the girl a hat in a room ."],
    ("passive", "held out"): ["The girl in a room was given a hat by Emma ."],
    ("passive", "control"): ["The girl was given a hat in a room by Emma ."],
    ("more PPs", "held out"): ["Emma gave the girl on a bed in a house a hat ."],
    ("more PPs", "control"): ["Emma gave the girl a hat on a bed in a house ."],
    ("longer phrase", "held out"): ["Emma gave a hat to the girl that Noah saw ."],
    ("longer phrase", "control"): ["Emma gave the girl a hat that Noah saw ."],
    ("pairs", "held out"): [
        "Emma gave the girl in a room a hat .",
        "Emma gave the girl in a room to Liam .",
    ],
    ("pairs", "control"): ["Emma gave the girl a hat .", "Emma gave the girl to Liam ."],
}


def test_each_test_of_transfer_has_the_sentences_that_it_names():
    def modifier(text):
        return parse(text).tree.complements[0].modifier

    parts = transfer.Parts(
        parse("Emma gave the girl in a room a hat").tree,
        parse("Liam said that a cat ran").tree,
        modifier("Emma saw a cat that Noah saw"),
        modifier("Emma saw a cat on a bed in a house"),
    )
    expected = {key: [parse(text).tree for text in some] for key, some in WRITTEN_OUT.items()}
    assert transfer.sentences(parts) == expected


def test_the_glossary_writes_the_authors_own_japanese(authors):
    folder = authors / "dobjpp2iobjpp"
    train, gen = (
        list(islice(zip(*(lines(folder, f"{name}_{end}") for end in ("en", "ja")), strict=True), n))
        for name, n in (("train", 400), ("gen", 150))
    )
    glossary = Glossary(parsed(train))
    both = [(glossary.translate(s.tree), target) for s, (_, target) in parsed(gen)]
    same = [ours == theirs for ours, theirs in both if ours]
    assert len(same) > 50
    assert sum(same) / len(same) > 0.95


def lines(folder, name):
    text = (folder / f"{name}.txt").read_text(encoding="utf-8")
    return [line.removesuffix(" <en2jp>") for line in text.splitlines()]


@pytest.fixture(scope="module")
def small(tiny):
    return replace(
        tiny, sizes=replace(tiny.sizes, gen=150), evaluated=60, scrubbed={"test": 12, "gen": 8}
    )


def test_what_calibration_takes_to_lack_a_pp_has_no_preposition(small):
    sets = calibration.splits(datasets("mt", None, small)[0], small.scrubbed)
    for name, expected in {"no PP": False, "dobj PP": True, "gen": True}.items():
        found = {bool({"in", "on", "beside"} & set(source.split())) for source, _ in sets[name]}
        assert found == {expected}


def test_thinning_reaches_the_share_and_keeps_the_rest(small):
    data = datasets("mt", None, small)[1]
    thinned = pp_subj._thinned(data, 0.1).gen_train

    def single(pairs):
        return {s for s, _ in pairs if sum(w in ("in", "on", "beside") for w in s.split()) == 1}

    assert single(thinned) == single(data.gen_train)
    assert len(thinned) - len(single(thinned)) == round(len(single(thinned)) / 9)


def test_a_case_still_gives_the_columns_and_conditions_of_its_record(small, monkeypatch):
    monkeypatch.setattr(calibration, "TO_LOSE", 0)  # A tiny model gets nothing right.
    now = cases.compute("pp-iobj", "mt", 0, scale=small)
    [then] = recorded_in(cases.FOLDER / "ours-mt-3-pp-iobj")
    assert set(now.tables) == set(then.tables)
    for name, table in now.tables.items():
        assert list(table) == list(then.tables[name])
        for column in {"model", "erasure", "concept", "control", "split", "arm"} & set(table):
            assert set(table[column]) == set(then.tables[name][column])
    assert set(
        judged("calibration", replace(now, tables={"": now.tables["calibration"]}))["verdict"]
    ) == {"not tested"}


def test_at_a_scale_of_its_own_our_language_is_computed_and_their_data_is_read(small, monkeypatch):
    [stand_in] = recorded_in(cases.FOLDER / "ours-mt-3-pp-iobj")
    asked = []
    monkeypatch.setattr(cases, "compute", lambda *case, **_: asked.append(case) or stand_in)
    assert cases.gather("transfer", "quick").table.equals(cases.gather("transfer").table)
    assert not asked
    found = cases.gather("transfer", small)
    assert asked == [("pp-iobj", "mt", 0), ("pp-iobj", "sp", 0)]
    assert [run["data"] for run in found.about["runs"]].count(cases.OURS) == 2


@pytest.mark.parametrize("run", recorded_in(cases.FOLDER), ids=lambda run: run.about["command"])
def test_a_record_is_of_a_new_seed_and_its_control_is_matched(run):
    assert len(run.about["commit"]) == 12
    assert min(run.about["seeds"]) >= settings_for("standard").seeds
    for table in run.tables.values():
        if "before" in table:
            assert (table["kept"] <= table[["before", "correct"]].min(axis=1)).all()
        if "rank" in table:
            rows = table.query("concept.str.contains('_')").set_index("control")
            true, control = rows.loc["none"], rows.loc["matched"]
            assert list(control["rank"]) == list(true["rank"])
            assert control["labels_true"].max() < 0.1


def test_each_control_removes_about_its_erasers_variance_but_for_one_known_miss():
    """It is matched on how far states move, which is only near the variance removed."""
    rows = cases.gather("calibration", "standard").table.query("concept.str.contains('_')")
    keys = ["data", "task", "pattern", "seed", "model", "erasure", "concept", "split"]
    removed = rows.pivot(index=keys, columns="control", values="variance_removed")
    ratio = removed["matched"] / removed["none"]
    missed = ratio[~ratio.between(0.7, 1.3)].droplevel("split").round(2).to_dict()
    known = (cases.THEIRS, "mt", "pp-iobj", 4, "taught", "conditional", "dependency_iobjmod")
    assert missed == {known: 1.33}


@pytest.mark.parametrize(("name", "patterns"), [("calibration", 2), ("transfer", 1)])
def test_every_case_has_the_three_seeds_that_the_manual_names(name, patterns):
    rows = cases.gather(name, "standard").table.query("model != 'taught'")
    seeds = rows.groupby(["data", "task", "pattern"])["seed"].agg(set)
    assert list(seeds) == [{3, 4, 5}] * (2 * 2 * patterns)


def test_the_answer_names_a_task_only_if_it_has_all_the_tested_cases():
    erased, moved = cases.gather("calibration", "standard"), cases.gather("transfer", "standard")
    verdicts, carried = judged("calibration", erased), judged("transfer", moved)

    def words(tested):
        shown = verdicts.assign(verdict=tested.map({True: "inconclusive", False: "not tested"}))
        return answers.syntax(shown, carried, moved.table).data

    assert "in 4 of 8 cases, all in parsing." in words(verdicts["task"] == "sp")
    assert "in 4 of 8 cases. " in words(verdicts["data"] == cases.OURS)
    assert "in 0 of 8 cases. " in words(verdicts["task"] == "")


def test_a_stopping_rule_reads_validation_and_reports_other_sentences(small, cpu):
    ours = Trial(datasets("mt", None, small)[1], small, 0, cpu)
    table = pp_subj.differences(ours, ours.with_data(train=ours.data.train[:500]))
    assert table.groupby("arm")["training_pairs"].first().tolist().count(500) == 3
    path = pd.concat([table[:1]] * 3).assign(step=[0, 1, 2], total=100)
    path[["dev", "gen_dev", "test", "gen"]] = [
        [1, 0, 1, 0],
        [0.99, 0.2, 0.9, 0.25],
        [0.5, 0.8, 0.4, 0.7],
    ]
    cells = re.findall(r"<td>(\d+)\.0 .*?test (\d+)", tables.stopped(path).data)
    assert cells == [("25", "90"), ("25", "90"), ("70", "40")]
    assert pp_subj.at_once(path).tolist() == [0.4]
    assert len(*answer.trade(table).to_dict()["datasets"].values()) == len(table)


@pytest.mark.parametrize(
    ("reached", "said"),
    [
        ((0.1, 0.1, 0.2, 0.8, 0.7), "none"),
        ((0.1, 0.6, 0.2, 0.8, 0.7), "one"),
        ((0.1, 0.1, 0.2, 0.8, 0.2), "one"),
    ],
)
def test_a_change_that_closes_the_gap_on_pp_subj_is_said_to(reached, said):
    table = pd.DataFrame({"arm": list("abcde"), "dev": 1, "test": 1})
    table = table.assign(gen_dev=reached, gen=reached)
    assert f"So {said} of the three changes" in captions.trade(table).data
