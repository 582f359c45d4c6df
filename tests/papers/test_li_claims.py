"""Part I's recorded runs, and the verdicts on Li et al.'s claims."""

import gzip
from dataclasses import replace

import pandas as pd
import pytest

from compositional import InputError
from compositional.papers import page, recordings, rules
from compositional.papers.li2024 import causal_charts, charts, claims, evidence, words
from compositional.papers.recordings import Evidence

JUDGED = list(dict.fromkeys(rule.table for rule in claims.RULES.values()))
CHARTS = {"readings": charts.bridge, "pushes": lambda found: causal_charts.pushes(found, "written")}
CHARTS |= {"patches": causal_charts.patches, "back_patches": causal_charts.back_patches}


def test_a_recorded_run_reads_back_whole_and_holds_no_text(knowing, tmp_path, monkeypatch):
    knowing.settings = replace(knowing.settings, items=3)
    tables = {name: evidence.compute(knowing, name) for name in evidence.TABLES}
    run = evidence.to_record(knowing, tables, "ours")
    run.record(tmp_path / "runs" / "tiny" / "run.json", "a command", "a commit")
    monkeypatch.chdir(tmp_path)
    for name in evidence.TABLES:
        compared = evidence.gather(knowing, name, "runs")
        live, stored = (compared.of(source).select_dtypes("number") for source in compared.runs)
        assert len(live)
        pd.testing.assert_frame_equal(stored.reset_index(drop=True), live, rtol=1e-4, atol=0)
        text = gzip.decompress((tmp_path / "runs/tiny" / f"{name}.csv.gz").read_bytes()).decode()
        assert not [c for c in knowing.chains if c.subject in text or c.bridge.name in text]


def test_a_model_that_knows_nothing_gets_no_verdict_and_no_error(study):
    assert set(study.errors()["outcome"]) == {"a hop unknown"}
    for name in JUDGED:
        live = {"live": next(iter(evidence.gather(study, name).runs.values()))}
        found = claims.judged(alone := evidence.Compared(name, live))
        assert set(found["verdict"]) == {"not tested"}
        assert "not tested" in page.verdicts(found).data
        if name in CHARTS:
            assert "no items" in CHARTS[name](alone).data


def judged(table, rows, by="variant"):
    rows = pd.DataFrame(rows).assign(chain=lambda rows: rows["bridge_id"], steady=True)
    run = Evidence({table: rows.assign(validation=rows["bridge_id"] < 10)}, {"description": ""})
    return claims.judged(evidence.Compared(table, {"s": run})).set_index(by)["verdict"]


def readings(at=4, written=1.0, short_cut=0.0, same_answer=1.0, right=lambda b: b % 2):
    firsts = {"written": written, "short-cut": short_cut, "composed": 1.0}
    return [
        {"bridge_id": b, "relations": "r", "reader": "names", "prompt": prompt, "layer": layer}
        | {"first": firsts.get(prompt, 0.0) * (layer == at or prompt == "written"), "chance": 0.1}
        | {"strength": b % 2 + b / 100, "same_answer": same_answer, "right": right(b)}
        for b in range(30)
        for layer in range(8)
        for prompt in ("written", "shuffled", "composed", "short-cut", "other relation")
    ]


@pytest.mark.parametrize(
    ("change", "unlike"),
    [
        ({}, {}),
        ({"at": 7}, {"surfaces": "not reproduced", "hop": "not reproduced"}),
        ({"short_cut": 0.95}, {"hop": "not reproduced"}),
        ({"same_answer": 0.55}, {"surfaces": "inconclusive", "itself": "not reproduced"}),
        ({"right": lambda _: 0.5}, {"predicts": "not reproduced"}),
        ({"written": 0.3}, dict.fromkeys(("surfaces", "itself", "hop", "predicts"), "not tested")),
    ],
)
def test_the_claims_on_reading(change, unlike):
    found = judged("readings", readings(**change), "name")
    assert found[found != "reproduced"].to_dict() == unlike


def test_a_setting_is_chosen_on_the_validation_bridges_alone():
    rows = [r for r in readings(at=3) if r["bridge_id"] < 10]
    rows += [r for r in readings(at=4) if r["bridge_id"] >= 10]
    assert judged("readings", rows, "name")["surfaces"] == "not reproduced"


@pytest.mark.parametrize(
    ("treatment", "control", "written", "remove", "swap"),
    [
        (2.0, 0.5, 3.0, "not reproduced", "reproduced"),
        (0.05, -2.0, 3.0, "not reproduced", "not reproduced"),  # Only the control falls.
        (-2.0, -1.0, 3.0, "reproduced", "not reproduced"),
        (0.6, 0.0, 3.0, "not reproduced", "not reproduced"),
        (2.0, 0.0, 0.1, "not tested", "not tested"),
    ],
)
def test_the_causal_claim_needs_the_answer_itself_to_move(
    treatment, control, written, remove, swap
):
    arms = [("composed", "remove", treatment), ("composed", "swap", treatment)]
    rows = [
        {"bridge_id": b, "prompt": prompt, "arm": arm, "direction": "names", "layer": layer}
        | {"treatment": moved, "control": control}
        for b in range(20)
        for layer in range(4)
        for prompt, arm, moved in [*arms, ("written", "swap", written)]
    ]
    assert judged("pushes", rows).to_dict() == {"remove": remove, "swap": swap}


@pytest.mark.parametrize(
    ("random_at", "written", "verdict"),
    [(None, True, "reproduced"), (3, True, "not reproduced"), (None, False, "not tested")],
)
def test_back_patchings_control_chooses_its_own_layers(random_at, written, verdict):
    rows = [
        {"bridge_id": b, "position": "last", "arm": arm, "early": 0, "late": late, "mended": mended}
        for b in range(20)
        for late in (2, 3)
        for arm, mended in [
            ("back-patch", late == 2),
            ("random", late == random_at),
            ("written", written),
        ]
    ]
    assert list(judged("back_patches", rows)) == [verdict]


@pytest.mark.parametrize(
    ("attention", "mlp", "stream", "verdict"),
    [
        (0.3, 0.1, 0.5, "reproduced"),
        (0.3, 0.25, 0.5, "not reproduced"),
        (0.0, -0.2, 0.5, "not reproduced"),
        (0.0, 0.0, 0.0, "not tested"),
    ],
)
def test_the_locating_claim_needs_attention_to_help_most(attention, mlp, stream, verdict):
    rows = [
        {
            "bridge_id": b,
            "guide": "own",
            "position": "last",
            "site": site,
            "layer": at,
            "gain": gain,
        }
        for b in range(20)
        for at in range(4)
        for site, gain in {"attn_out": attention, "mlp_out": mlp, "resid_post": stream}.items()
    ]
    assert judged("patches", rows).to_dict() == {"description": "not tested", "last token": verdict}


@pytest.mark.parametrize(("wrong", "verdict"), [(False, "reproduced"), (True, "not reproduced")])
def test_the_repair_claim_needs_to_beat_a_wrong_bridge(wrong, verdict):
    scores = {"creme": True, "unedited": False, "wrong_bridge": wrong, "answer_injection": True}
    rows = [
        {"bridge_id": b, "test": "correction", "method": method, "correct": correct}
        for b in range(10)
        for method, correct in scores.items()
    ]
    assert judged("repairs", rows)["correction"] == verdict


def test_the_books_recorded_runs_open_from_any_folder(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = recordings.recorded_in(recordings.FOLDER)
    assert all(run.about[key] for run in runs for key in ("command", "commit", "hardware"))
    for name in JUDGED:
        found = claims.judged(evidence.gather(study, name))
        having = [run for run in runs if name in run.tables]
        assert found.groupby("task")["n"].max().gt(0).sum() == len(having) > 0
    with pytest.raises(InputError, match="folder has no recorded run"):
        evidence.gather(study, "lens", "recorded")


def test_a_new_rule_is_judged_with_those_on_its_table(study, monkeypatch):
    @rules.rule(
        name="n", label="L", statement="S.", statistic="s", table="lens", bar=rules.below(3)
    )
    def new(run):
        yield rules.Finding(
            rules.Interval(1, 0, 2, len(run.where(position="last").rows)), "A note."
        )

    monkeypatch.setitem(claims.RULES, "n", new)
    found = claims.judged(evidence.gather(study, "lens"))
    assert set(zip(found["name"], found["verdict"], strict=True)) == {("n", "reproduced")}


@pytest.mark.parametrize(
    ("bar", "low", "high", "verdict"),
    [
        (rules.positive(), 0.01, 0.02, "reproduced"),
        (rules.positive(), -0.1, 0.04, "not reproduced"),
        (rules.positive(), -0.1, 0.06, "inconclusive"),
        (rules.above(0.5), 0.4, 0.6, "inconclusive"),
        (rules.below(0.5), 0.6, 0.7, "not reproduced"),
        (rules.within(0.1), -0.05, 0.05, "reproduced"),
        (rules.within(0.1), -0.3, -0.2, "not reproduced"),
        (rules.within(0.1), -0.3, 0.0, "inconclusive"),
    ],
)
def test_a_bar(bar, low, high, verdict):
    assert bar.judge(rules.Interval((low + high) / 2, low, high, 10)) == verdict


@pytest.mark.parametrize(
    ("cases", "said"),
    [
        (["reproduced", "not tested"], "It hops."),
        (["not reproduced"], "It does not hop."),
        (["reproduced", "inconclusive"], "It hops (in 1 of 2 tests; undecided in 1)."),
        (
            ["reproduced", "not reproduced", "inconclusive"],
            "The tests disagree on whether it hops: of 3, 1 for and 1 against.",
        ),
        (["inconclusive"], "It is undecided whether it hops."),
        (
            ["inconclusive", "not reproduced"],
            "It is undecided whether it hops: 1 of 2 tests ruled it out.",
        ),
        (["not tested"], "It could not be tested whether it hops."),
    ],
)
def test_a_verdict_is_one_sentence(cases, said):
    verdicts = pd.DataFrame({"name": "hop", "verdict": cases})
    assert words.told(verdicts, "hop", "it hops", "It does not hop.") == said


def test_a_claim_is_told_for_each_variant():
    cases = {"variant": ["early", "late"] * 2, "verdict": ["reproduced", "not reproduced"] * 2}
    assert words.by_variant(pd.DataFrame(cases).assign(name="hop"), "hop") == (
        "*Early*: Of 2 cases tested, it holds in 2. *Late*: Of 2 cases tested, it fails in 2."
    )
