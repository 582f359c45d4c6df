"""From outputs to outcomes, kinds of error, cases, stored tables and verdicts."""

import gzip
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from compositional.display import tables
from compositional.papers.li2024 import charts
from compositional.twohop import claims, recorded
from compositional.twohop.data.matching import key
from compositional.twohop.experiments import hops, summaries, taxonomy
from compositional.twohop.experiments import study as studies
from compositional.twohop.experiments.settings import settings_for
from compositional.twohop.model.prompts import Prompter

RECORDED = Path(__file__).parents[2] / "book" / "recorded"
JUDGES = {
    "lens": claims.lens_claims,
    "intervention": claims.intervention_claims,
    "locating": claims.locating_claims,
    "repairs": claims.repair_claims,
}


@pytest.fixture
def study(tiny_model, monkeypatch):
    monkeypatch.setattr(studies, "load", lambda *_: tiny_model("llama"))
    settings = replace(settings_for("quick"), chains=60, items=9, pushed_layers=2, layer_step=2)
    return studies.Study(scale=settings, device="cpu")


@pytest.fixture
def knowing(study, monkeypatch):
    """The same, but its greedy answers are scripted by each chain's place in the sample."""
    prompter, script = Prompter(study.model), {}
    for at, chain in enumerate(study.chains):
        script[prompter.first_hop(chain).text] = chain.bridge.name
        script[prompter.guide(chain).text] = chain.answer.name if at else "no idea"
        script[prompter.short_cut(chain).text] = "Atlantis"
        wrong = {1: chain.bridge.name, 3: "Atlantis", 5: ""}.get(at, "Narnia")
        script[prompter.composed(chain).text] = wrong if at % 2 else chain.answer.name
    monkeypatch.setattr(hops, "outputs", lambda _, prompts: [script[p.text] for p in prompts])
    return study


def test_outcomes_and_kinds(knowing):
    errors = knowing.errors()
    assert list(errors["outcome"][:3]) == ["a hop unknown", "failure", "success"]
    assert list(errors["error_type"][:4]) == ["", "incomplete reasoning", "", "short-cut"]
    assert (errors["outcome"][5], errors["is_short_cut"][5]) == ("failure", False)
    rank = errors["bridge_rank"][7]
    assert taxonomy.error_types(errors, rank)[7] == "hasty answer"
    assert taxonomy.error_types(errors, rank - 1)[7] == "distortion"
    assert summaries.gap(errors.assign(source="s"))["estimate"][0] == pytest.approx(30 / 59)


def test_controls_come_from_other_bridges_and_siblings_from_the_same(knowing):
    cases = knowing.cases("failure")
    assert len({case.bridge_id for case in cases}) == len(cases) == 9
    assert any(case.sibling for case in cases)
    for case in cases:
        chain = case.chain
        for other in (*case.rivals, *case.bystanders):
            assert other.chain.bridge != chain.bridge
            assert key(other.answer) != key(case.answer)
        assert all(rival.chain.second_hop == chain.second_hop for rival in case.rivals)
        if sibling := case.sibling and case.sibling.chain:
            assert (sibling.subject, sibling.first) == (chain.subject, chain.first_hop)
            assert sibling.second != chain.second_hop


def test_a_recorded_run_reads_back_whole_and_holds_no_text(knowing, tmp_path):
    recorded.record(
        knowing,
        {name: getattr(knowing, name)() for name in recorded.TABLES},
        tmp_path / "runs" / "tiny",
        "ours",
        "a command",
        "a commit",
    )
    for name in recorded.TABLES:
        compared = recorded.compare(knowing, name, tmp_path / "runs")
        live, stored = (compared.of(source).select_dtypes("number") for source in compared.models)
        assert len(live)
        pd.testing.assert_frame_equal(stored.reset_index(drop=True), live, rtol=1e-4)
        text = gzip.decompress(
            (tmp_path / "runs" / "tiny" / f"{name}.csv.gz").read_bytes()
        ).decode()
        assert not [c for c in knowing.chains if c.subject in text or c.bridge.name in text]


def test_a_model_that_knows_nothing_gets_no_verdict_and_no_error(study, tmp_path):
    assert set(study.errors()["outcome"]) == {"a hop unknown"}
    for name, judge in JUDGES.items():
        found = judge(recorded.compare(study, name, tmp_path))
        assert set(found["verdict"]) == {"not tested"}
        assert "Too few items" in tables.verdicts(found).data
    empty = recorded.compare(study, "locating", tmp_path).rows
    assert "no items" in charts.locating(summaries.gains(empty)).data


def judged(judge, rows):
    rows = pd.DataFrame(rows).assign(source="s", chain=lambda table: table["bridge_id"])
    return judge(recorded.Compared(rows, {"s": "a model"})).set_index("variant")["verdict"]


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
    found = judged(claims.lens_claims, rows)
    assert found.to_dict() == {"subject's token": verdict, "last token": "not tested"}


def test_the_causal_claim_needs_the_expected_sign_after_projection():
    rows = [
        {"bridge_id": b, "arm": arm, "projected": projected, "layer": 0, "dose": 0.4}
        | {"treatment": -2.0 if projected else 2.0, "control": -1.0}
        for b in range(10)
        for arm in ("remove", "swap")
        for projected in (False, True)
    ]
    found = judged(claims.intervention_claims, rows)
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
    assert judged(claims.locating_claims, rows)["own guide, last token"] == verdict


@pytest.mark.parametrize(("wrong", "verdict"), [(False, "reproduced"), (True, "not reproduced")])
def test_the_repair_claim_needs_to_beat_a_wrong_bridge(wrong, verdict):
    scores = {"creme": True, "unedited": False, "wrong_bridge": wrong, "answer_injection": True}
    rows = [
        {"bridge_id": b, "test": "correction", "method": method, "correct": correct}
        for b in range(10)
        for method, correct in scores.items()
    ]
    assert judged(claims.repair_claims, rows)["correction"] == verdict


def test_the_books_recorded_runs_open_and_say_what_made_them(study):
    runs = recorded.runs(RECORDED)
    assert runs
    assert all(
        about["command"] and about["commit"] and about["hardware"] for about in runs.values()
    )
    for name, judge in JUDGES.items():
        found = judge(recorded.compare(study, name, RECORDED))
        assert found.groupby("task")["n"].max().gt(0).sum() == len(runs)
