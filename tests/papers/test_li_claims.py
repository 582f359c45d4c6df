"""The verdicts on Li et al.'s claims, on tables in which the truth is known."""

from itertools import product

import pandas as pd
import pytest

from compositional.experiments.twohop.names import LENSES
from compositional.papers import rules
from compositional.papers.li2024 import claims
from compositional.papers.li2024.evidence import Compared
from compositional.papers.planted import scores
from compositional.papers.recordings import Evidence

STORED_AS = {"locating": "patches"}


def table_of(rows):
    """Each bridge has one chain, and the first ten are for validation."""
    rows = pd.DataFrame(rows)
    return rows.assign(chain=rows["bridge_id"], steady=True, validation=rows["bridge_id"] < 10)


def judged(table, rows, by="variant"):
    run = Evidence({STORED_AS.get(table, table): table_of(rows)}, {"description": ""})
    return claims.live(claims.judged(Compared(table, {"a run": run})), by)["verdict"]


@pytest.mark.parametrize(("failing", "verdict"), [(20, "reproduced"), (1, "not reproduced")])
def test_the_gap_counts_only_chains_whose_hops_are_known(failing, verdict):
    outcomes = ["failure"] * failing + ["success"] * 60 + ["a hop unknown"] * 400
    rows = [{"bridge_id": bridge, "outcome": each} for bridge, each in enumerate(outcomes)]
    assert list(judged("hops", rows)) == [verdict]


def readings(at=4, written=1.0, short_cut=0.0, position="description"):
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
            "position": position,
            "shortcut_from": "neither",
        }
        for bridge, layer, prompt in product(range(30), range(8), prompts)
    ]


@pytest.mark.parametrize(
    ("change", "unlike"),
    [
        ({}, {}),
        ({"at": 7}, {"surfaces": "not reproduced", "hop": "not reproduced"}),
        ({"short_cut": 0.95}, {"hop": "not reproduced"}),
        ({"written": 0.3}, {"surfaces": "not tested", "hop": "not tested"}),
    ],
)
@pytest.mark.parametrize(("changed", "other"), [("description", "last"), ("last", "description")])
def test_the_claims_on_the_lenses_are_judged_at_each_position_apart(change, unlike, changed, other):
    rows = readings(position=changed, **change) + readings(position=other)
    found = judged("readings", rows, "name")
    expected = {f"{name}_{changed}": verdict for name, verdict in unlike.items()}
    assert found[found != "reproduced"].to_dict() == expected


def test_chains_that_a_shortcut_answers_are_not_judged():
    shortcuts = [row | {"shortcut_from": "subject"} for row in readings()]
    shortcuts = [row | {"bridge_id": row["bridge_id"] + 100} for row in shortcuts]
    found = judged("readings", readings(at=7) + shortcuts, "name")
    assert found["surfaces_description"] == "not reproduced"


def test_a_setting_is_chosen_on_the_validation_bridges_alone():
    rows = [r for r in readings(at=3) if r["bridge_id"] < 10]
    rows += [r for r in readings(at=4) if r["bridge_id"] >= 10]
    assert judged("readings", rows, "name")["surfaces_description"] == "not reproduced"


@pytest.mark.parametrize(
    ("following", "by_chance", "verdict"),
    [
        ({"any", "no short-cut", "written"}, False, "reproduced"),
        ({"any", "written"}, False, "not reproduced"),  # The donor's subject gave the answer.
        ({"any", "no short-cut", "written"}, True, "not reproduced"),
        ({"any", "no short-cut"}, False, "not tested"),
    ],
)
def test_the_causal_claim_needs_a_donor_with_no_short_cut(following, by_chance, verdict):
    rows = [
        {
            "bridge_id": bridge,
            "donors": donors,
            "same_first_relation": False,
            "layer": layer,
            "follows": donors in following,
            "by_chance": by_chance and donors != "written",
        }
        for bridge, layer, donors in product(
            range(20), range(4), ("any", "no short-cut", "written")
        )
    ]
    assert list(judged("interchange", rows)) == [verdict]
    same_relation = [row | {"same_first_relation": True} for row in rows]
    assert list(judged("interchange", same_relation)) == ["not tested"]


@pytest.mark.parametrize(
    ("losing", "verdict"),
    [
        ({"chosen", "all"}, "reproduced"),
        ({"chosen", "random", "all"}, "not reproduced"),
        ({"chosen"}, "not tested"),
    ],
)
def test_the_chosen_heads_must_beat_random_ones(losing, verdict):
    rows = [
        {"bridge_id": b, "relations": "r", "outcome": "success", "heads": h, "lost": h in losing}
        for b, h in product(range(12), ("chosen", "random", "random", "all"))
    ]
    assert list(judged("heads", rows)) == [verdict]


@pytest.mark.parametrize(
    ("attention", "mlp", "stream", "verdict"),
    [
        (0.3, 0.1, 0.5, "reproduced"),
        (0.3, 0.25, 0.5, "not reproduced"),
        (0.0, -0.2, 0.5, "not reproduced"),
        (0.3, 0.1, 0.0, "reproduced"),
        (0.0, 0.0, 0.0, "not tested"),
    ],
)
def test_the_locating_claim_needs_attention_to_help_most(attention, mlp, stream, verdict):
    gains = {"attn_out": attention, "mlp_out": mlp, "resid_post": stream}
    rows = [
        {
            "bridge_id": bridge,
            "guide": "sibling",
            "position": "last",
            "site": site,
            "layer": layer,
            "gain": gains[site],
        }
        for bridge, layer, site in product(range(20), range(4), gains)
    ]
    verdicts = judged("locating", rows, "name").to_dict()
    assert verdicts == {"attention_description": "not tested", "attention_last": verdict}
    own_guide = [row | {"guide": "own"} for row in rows]
    assert set(judged("locating", own_guide, "name")) == {"not tested"}


@pytest.mark.parametrize(("wrong", "verdict"), [(False, "reproduced"), (True, "not reproduced")])
def test_the_repair_claim_needs_to_beat_a_wrong_bridge(wrong, verdict):
    scores = {"creme": True, "unedited": False, "wrong_bridge": wrong, "answer_injection": True}
    rows = [
        {"bridge_id": b, "test": "correction", "method": method, "correct": correct}
        for b in range(10)
        for method, correct in scores.items()
    ]
    assert judged("repairs", rows, "name")["repair"] == verdict


def test_a_new_rule_is_judged_with_those_on_its_table(monkeypatch):
    @rules.rule(name="new", statement="S.", statistic="s", table="lens", threshold=rules.below(3))
    def new(run):
        [rank] = run.where(position="last").rows["rank"]
        yield rules.Finding(rules.Interval(rank, rank - 1, rank + 1, 1), "A note.")

    monkeypatch.setitem(claims.RULES, "new", new)
    rows = {"bridge_id": [1, 2], "position": ["subject", "last"], "rank": [9, 1]}
    assert judged("lens", rows, "name").to_dict() == {"new": "reproduced"}


def test_each_verdict_rests_on_an_instrument_that_passed_on_the_planted_models():
    passes = scores.passes(scores.recorded())
    needs = {
        "hops": [],  # It reads the outputs alone.
        "readings": [(lens, "there") for lens in LENSES.values()],
        "interchange": [("interchange", "used")],
        "locating": [("patching, sibling guide", "where")],
        "heads": [("interchange", "used")],  # It chooses them. test_heads.py plants the rest.
        "repairs": [],  # An edit is judged by its outputs alone.
    }
    for rule in claims.RULES.values():
        assert all(passes.loc[need] for need in needs[rule.table])
