"""The verdicts on Li et al.'s claims, on tables in which the truth is known."""

from itertools import product

import pandas as pd
import pytest

from compositional.papers import rules
from compositional.papers.li2024 import claims
from compositional.papers.li2024.evidence import Compared
from compositional.papers.recordings import Evidence

STORED_AS = {"intervention": "pushes", "locating": "patches"}


def judged(table, rows, by="variant"):
    """Each bridge has one chain, and the first ten are for validation."""
    rows = pd.DataFrame(rows)
    rows = rows.assign(chain=rows["bridge_id"], steady=True, validation=rows["bridge_id"] < 10)
    run = Evidence({STORED_AS.get(table, table): rows}, {"description": ""})
    return claims.live(claims.judged(Compared(table, {"a run": run})), by)


def readings(at=4, written=1.0, short_cut=0.0, same_answer=1.0, right=lambda bridge: bridge % 2):
    """The lens reads a written name at every layer, and any other at layer `at` alone."""
    first = {"written": written, "short-cut": short_cut, "composed": 1.0}
    prompts = ("written", "shuffled", "composed", "short-cut", "other relation")
    return [
        {
            "bridge_id": bridge,
            "relations": "r",
            "reader": "names",
            "prompt": prompt,
            "layer": layer,
            "first": first.get(prompt, 0.0) if layer == at or prompt == "written" else 0.0,
            "chance": 0.1,
            "strength": bridge % 2 + bridge / 100,
            "same_answer": same_answer,
            "right": right(bridge),
        }
        for bridge, layer, prompt in product(range(30), range(8), prompts)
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
def test_the_claims_on_the_lenses(change, unlike):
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
    moved = {
        ("composed", "remove"): treatment,
        ("composed", "swap"): treatment,
        ("written", "swap"): written,
    }
    rows = [
        {
            "bridge_id": bridge,
            "prompt": prompt,
            "arm": arm,
            "direction": "names",
            "layer": layer,
            "treatment": moved[prompt, arm],
            "control": control,
        }
        for bridge, layer, (prompt, arm) in product(range(20), range(4), moved)
    ]
    assert judged("intervention", rows).to_dict() == {"remove": remove, "swap": swap}


@pytest.mark.parametrize(
    ("random_at", "written", "verdict"),
    [(None, True, "reproduced"), (3, True, "not reproduced"), (None, False, "not tested")],
)
def test_back_patchings_control_chooses_its_own_layers(random_at, written, verdict):
    rows = []
    for bridge, late in product(range(20), (2, 3)):
        fixed = {"back-patch": late == 2, "random": late == random_at, "written": written}
        setting = {"bridge_id": bridge, "position": "last", "early": 0, "late": late}
        rows += [setting | {"arm": arm, "mended": fixed[arm]} for arm in fixed]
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
    gains = {"attn_out": attention, "mlp_out": mlp, "resid_post": stream}
    rows = [
        {
            "bridge_id": bridge,
            "guide": "own",
            "position": "last",
            "site": site,
            "layer": layer,
            "gain": gains[site],
        }
        for bridge, layer, site in product(range(20), range(4), gains)
    ]
    verdicts = judged("locating", rows).to_dict()
    assert verdicts == {"description": "not tested", "last token": verdict}


@pytest.mark.parametrize(("wrong", "verdict"), [(False, "reproduced"), (True, "not reproduced")])
def test_the_repair_claim_needs_to_beat_a_wrong_bridge(wrong, verdict):
    scores = {"creme": True, "unedited": False, "wrong_bridge": wrong, "answer_injection": True}
    rows = [
        {"bridge_id": b, "test": "correction", "method": method, "correct": correct}
        for b in range(10)
        for method, correct in scores.items()
    ]
    assert judged("repairs", rows)["correction"] == verdict


def test_a_new_rule_is_judged_with_those_on_its_table(monkeypatch):
    @rules.rule(
        name="new", label="L", statement="S.", statistic="s", table="lens", threshold=rules.below(3)
    )
    def new(run):
        [rank] = run.where(position="last").rows["rank"]
        yield rules.Finding(rules.Interval(rank, rank - 1, rank + 1, 1), "A note.")

    monkeypatch.setitem(claims.RULES, "new", new)
    rows = {"bridge_id": [1, 2], "position": ["subject", "last"], "rank": [9, 1]}
    assert judged("lens", rows, "name").to_dict() == {"new": "reproduced"}
