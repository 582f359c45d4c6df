"""Part I's recorded runs, and the verdicts on Li et al.'s claims."""

import gzip

import pandas as pd
import pytest

from compositional import InputError
from compositional.papers import page, recordings, rules
from compositional.papers.li2024 import charts, claims, evidence
from compositional.papers.recordings import Evidence

JUDGED = [rule.table for rule in claims.RULES.values()]


def test_a_recorded_run_reads_back_whole_and_holds_no_text(knowing, tmp_path, monkeypatch):
    tables = {name: getattr(knowing, name)() for name in evidence.TABLES}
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
        assert "Too few items" in page.verdicts(found).data
        if name == "locating":
            assert "no items" in charts.locating(alone).data


def judged(table, rows):
    rows = pd.DataFrame(rows).assign(chain=lambda rows: rows["bridge_id"])
    run = Evidence({table: rows}, {"description": "a model"})
    return claims.judged(evidence.Compared(table, {"s": run})).set_index("variant")["verdict"]


@pytest.mark.parametrize(
    ("peak", "rank", "verdict"),
    [(4, 5, "reproduced"), (7, 5, "not reproduced"), (4, 200, "not reproduced")],
)
def test_the_lens_claim_needs_a_high_rank_in_a_middle_layer(peak, rank, verdict):
    rows = [
        {"bridge_id": b, "layer": at, "bridge": rank if at == peak else 500, "rival_bridge": 500}
        | {"outcome": "success", "position": "subject", "shared_token": False}
        for b in range(10)
        for at in range(8)
    ]
    found = judged("lens", rows)
    assert found.to_dict() == {"subject's token": verdict, "last token": "not tested"}


def test_the_causal_claim_needs_the_expected_sign_after_projection():
    rows = [
        {"bridge_id": b, "arm": arm, "projected": projected, "layer": 0, "dose": 0.4}
        | {"treatment": -2.0 if projected else 2.0, "control": -1.0}
        for b in range(10)
        for arm in ("remove", "swap")
        for projected in (False, True)
    ]
    found = judged("intervention", rows)
    assert found.to_dict() == {"remove": "reproduced", "swap": "not reproduced"}


@pytest.mark.parametrize(
    ("attention", "mlp", "verdict"),
    [(0.3, 0.1, "reproduced"), (0.3, 0.4, "not reproduced"), (0.0, -0.2, "not reproduced")],
)
def test_the_locating_claim_needs_attention_to_help_most(attention, mlp, verdict):
    rows = [
        {
            "bridge_id": b,
            "guide": "own",
            "position": "last",
            "site": site,
            "layer": at,
            "gain": gain,
        }
        for b in range(10)
        for at in range(4)
        for site, gain in {"attn_out": attention, "mlp_out": mlp}.items()
    ]
    assert judged("locating", rows)["own guide, last token"] == verdict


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
    assert len(runs) == 2
    assert all(run.about[key] for run in runs for key in ("command", "commit", "hardware"))
    for name in JUDGED:
        found = claims.judged(evidence.gather(study, name))
        assert found.groupby("task")["n"].max().gt(0).sum() == len(runs)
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
    assert set(found["name"]) == {"surfaces", "n"}
    assert list(found.query("name == 'n'")["verdict"]) == ["reproduced"] * 3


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
