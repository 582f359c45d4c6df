"""The verdicts on Kumon and Yanaka's claims, on made-up scores where the right one is plain."""

from itertools import product

import pandas as pd
import pytest

from compositional import InputError
from compositional.data.pairs.labels import ERASURES
from compositional.experiments.seq2seq.tallies import tally
from compositional.papers.kumon2025.claims import judged, slices
from compositional.papers.kumon2025.transfer import TESTS
from compositional.papers.recordings import Evidence
from compositional.papers.rules import overall


def evidence(table):
    about = {"models": {"mt": "made up"}, "seeds": sorted(set(table["seed"]))}
    return Evidence({"made up": table}, about)


def made_up(columns, scores, pattern="pp-iobj"):
    """`scores` maps each condition to its accuracy in percent, or to a list of them by seed."""
    rows = [
        ("mt", pattern, seed, *condition, item, item < 10 * percent)
        for condition, some in scores.items()
        for seed, percent in enumerate(some if isinstance(some, list) else [some])
        for item in range(1000)
    ]
    items = pd.DataFrame(rows, columns=["task", "pattern", "seed", *columns, "item", "correct"])
    return evidence(tally(items).assign(weights_kept=0.7))


def verdict(claims, name):
    """The one verdict that all of the claim's cases have."""
    [only] = set(claims[claims["name"] == name]["verdict"])
    return only


@pytest.mark.parametrize(
    ("change", "name", "expected"),
    [
        ({}, "gap", "reproduced"),
        ({}, "subnetwork", "reproduced"),
        ({}, "ninety", "reproduced"),
        ({("base", "gen"): 97}, "gap", "not reproduced"),
        ({("base", "test"): 60}, "gap", "not tested"),
        ({("subnetwork", "gen"): 40}, "subnetwork", "not reproduced"),
        ({("subnetwork", "test"): 70}, "subnetwork", "not reproduced"),
        ({("in_distribution_mask", "gen"): 95}, "subnetwork", "inconclusive"),
        ({("subnetwork", "gen"): 91}, "ninety", "inconclusive"),
        ({("subnetwork", "gen"): 80}, "ninety", "not reproduced"),
    ],
)
def test_a_claim_about_generalization_follows_the_scores(change, name, expected):
    scores = {("base", "test"): 99, ("base", "gen"): 40, ("in_distribution_mask", "gen"): 40}
    scores |= {("subnetwork", "test"): 97, ("subnetwork", "gen"): 95} | change
    claims = judged("accuracy", made_up(["model", "split"], scores))
    assert verdict(claims, name) == expected


def erased(pattern, change):
    """A calibration table in which the eraser works, and the held-out PP is needed."""
    own, splits = pattern.removeprefix("pp-") + "mod", ("test", "no PP", "dobj PP", "gen")
    scores = {}
    for model, split in product(("base", "subnetwork"), splits):
        scores[model, "none", "none", "none", split] = 80 if split == "gen" else 99
        for erasure, scope, control in product(ERASURES, (own, "dobjmod", ""), ("none", "matched")):
            hit = control == "none" and (scope, split) in ((own, "gen"), ("dobjmod", "dobj PP"))
            intact = scores[model, "none", "none", "none", split]
            scores[model, erasure, scope, control, split] = intact / 4 if hit else intact
    for (model, *rest), percent in change.items():
        scores[model, "conditional", *rest] = percent
    named = {
        (model, erasure, "none" if scope == "none" else f"{kind}_{scope}".strip("_"), *rest): p
        for (model, erasure, scope, *rest), p in scores.items()
        for kind in ("constituency", "dependency")
    }
    found = made_up(["model", "erasure", "concept", "control", "split"], named, pattern)
    before = found.table["split"].map({"gen": 800}).fillna(990).astype(int)
    return evidence(
        found.table.assign(before=before, kept=found.table["correct"].clip(upper=before))
    )


SUB = "subnetwork"
SURVIVES = {(SUB, "iobjmod", "none", "gen"): 60}


@pytest.mark.parametrize(
    ("pattern", "change", "name", "expected"),
    [
        ("pp-iobj", {}, "subnetwork needs syntax", "reproduced"),
        (
            "pp-iobj",
            {(SUB, "iobjmod", "matched", "gen"): 22},
            f"{SUB} needs syntax",
            "not reproduced",
        ),
        ("pp-iobj", {}, "shortcut", "not reproduced"),
        ("pp-iobj", SURVIVES, "shortcut", "reproduced"),
        (
            "pp-iobj",
            SURVIVES | {("taught", "iobjmod", "none", "gen"): 60},
            "shortcut",
            "inconclusive",
        ),
        ("pp-iobj", {(SUB, "iobjmod", "none", "test"): 85}, "shortcut", "not tested"),
        ("pp-iobj", {(SUB, "dobjmod", "none", "no PP"): 85}, "shortcut", "not tested"),
        ("pp-iobj", {(SUB, "dobjmod", "matched", "dobj PP"): 50}, "shortcut", "not tested"),
        ("pp-iobj", {(SUB, "iobjmod", "none", "test"): 85}, "base needs syntax", "reproduced"),
        ("pp-subj", {}, "subj-mod", "reproduced"),
        ("pp-subj", {(SUB, "subjmod", "none", "gen"): 60}, "subj-mod", "not reproduced"),
        ("pp-subj", {}, "dobj-mod", "not reproduced"),
        ("pp-subj", {(SUB, "dobjmod", "none", "gen"): 95}, "dobj-mod", "reproduced"),
    ],
)
def test_a_claim_about_syntax_follows_the_scores_if_the_eraser_works(
    pattern, change, name, expected
):
    assert verdict(judged("calibration", erased(pattern, change)), name) == expected


def test_a_seed_on_which_the_eraser_fails_is_left_out():
    failed = erased("pp-iobj", SURVIVES | {(SUB, "iobjmod", "none", "test"): 50}).table
    both = evidence(pd.concat([erased("pp-iobj", {}).table, failed.assign(seed=1)]))
    claims = judged("calibration", both)
    assert verdict(claims, "shortcut") == "not reproduced"
    assert claims.query("name == 'shortcut'")["note"].str.contains("1 of 2 seeds").all()


def test_a_seed_that_had_too_little_to_lose_is_counted_in_the_note():
    scrubbed = erased("pp-subj", {}).table
    spared = scrubbed.query("erasure == 'none'").assign(seed=1)
    spared.loc[spared["split"] == "gen", ["accuracy", "correct", "before", "kept"]] = 0
    claims = judged("calibration", evidence(pd.concat([scrubbed, spared])))
    [note] = claims.query("name == 'subj-mod'")["note"]
    assert verdict(claims, "subj-mod") == "reproduced"
    assert "on the 1 of 2 seeds that calibrated. There was too little to lose on 1 of" in note


@pytest.mark.parametrize(
    ("own", "control", "expected"),
    [(93, 95, "reproduced"), (40, 95, "not reproduced"), (5, 30, "not tested")],
)
def test_a_solution_carries_over_if_it_loses_no_more_than_the_control(own, control, expected):
    arms = {"held out": own, "control": control}
    scores = {(m, a, t): p for m, t in product(("base", SUB), TESTS) for a, p in arms.items()}
    table = made_up(["model", "arm", "split"], scores).table
    claims = judged("transfer", evidence(table.assign(before=1000, kept=table["correct"])))
    assert list(claims["verdict"]) == [expected] * len(TESTS)


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        (["reproduced", "not tested"], "reproduced"),
        (["not reproduced"] * 2, "not reproduced"),
        (["reproduced", "inconclusive"], "inconclusive"),
        (["reproduced", "not reproduced"], "inconclusive"),
        (["not tested"], "not tested"),
    ],
)
def test_a_claims_one_verdict_is_that_of_every_tested_case(cases, expected):
    assert overall(cases)[0] == expected


def test_the_reason_lists_each_outcome():
    cases = ["inconclusive", "reproduced", "not reproduced"]
    assert overall(cases[:1])[1].endswith("it is undecided in 1.")
    assert overall(cases[:2])[1].endswith("it holds in 1 and is undecided in 1.")
    assert overall(cases)[1].endswith("it holds in 1, fails in 1 and is undecided in 1.")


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
    assert verdict(judged("accuracy", made_up(["model", "split"], scores)), "ninety") == expected


@pytest.mark.parametrize(("taught", "expected"), [(2, "reproduced"), (60, "not reproduced")])
def test_a_mask_that_learns_wrong_targets_is_teaching(taught, expected):
    scores = {(t, m, "test"): 99 for t in ("right", "wrong") for m in ("base", "subnetwork")}
    scores |= {("right", "base", "gen"): 40, ("right", "subnetwork", "gen"): 90}
    scores |= {("wrong", "base", "gen"): 1, ("wrong", "subnetwork", "gen"): taught}
    found = made_up(["targets", "model", "split"], scores)
    assert verdict(judged("masks", found), "found") == expected


def test_hints_are_judged_and_their_plain_erasure_is_not():
    scores = {(False, "base", "none", "none", "gen"): 40, (True, "base", "none", "none", "gen"): 80}
    for concept in ("constituency_iobjmod", "dependency_iobjmod"):
        scores[False, "base", concept, "none", "gen"] = 5
        scores[True, "base", concept, "none", "gen"] = 10
        scores[True, "base", concept, "shuffled", "gen"] = 75
    found = made_up(["hinted", "model", "concept", "control", "split"], scores)
    assert verdict(judged("hints", found), "hints") == "reproduced"
    assert verdict(judged("hints", found), "hints need syntax") == "not tested"


@pytest.mark.parametrize(
    ("change", "name", "expected"),
    [
        ({}, "slow", "reproduced"),
        ({(0.4, "base", "none", "test"): 20}, "slow", "not reproduced"),
        ({}, "growth, mt", "reproduced"),
        ({(1.0, "base", "none", "gen"): 95}, "growth, mt", "not reproduced"),
        ({}, "early", "not tested"),
    ],
)
def test_a_claim_about_training_follows_the_stages(change, name, expected):
    scores = {(0.4, "subnetwork", "none", "gen"): 50, (1.0, "subnetwork", "none", "gen"): 90}
    for stage in (0.4, 1.0):
        scores |= {(stage, "base", "none", "test"): 99, (stage, "base", "none", "gen"): 40}
        for kind in ("constituency", "dependency"):
            scores[stage, "subnetwork", f"{kind}_iobjmod", "gen"] = 30
    found = made_up(["stage", "model", "concept", "split"], scores | change)
    assert verdict(judged("stages", found).query("variant != 'dependency'"), name) == expected


def test_a_claim_about_weights_follows_the_counts():
    """Deeper layers and the MLPs keep more, and the decoder less."""
    rows = [
        ("mt", "pp-iobj", 0, side, layer, block, 55 + 2 * layer + more + less, 100)
        for side, less in {"encoder": 0, "decoder": -3}.items()
        for layer in range(3)
        for block, more in {"attention": 0, "MLP": 4}.items()
    ]
    columns = ["task", "pattern", "seed", "side", "layer", "block", "kept", "total"]
    found = evidence(pd.DataFrame(rows, columns=columns))
    claims = judged("weights", found).set_index("name")
    assert list(claims.query("verdict == 'reproduced'").index) == ["kept", "deeper", "mlp"]
    assert claims["estimate"][["deeper", "decoder"]].tolist() == pytest.approx([0.04, -0.03])


@pytest.fixture(scope="module")
def two_widths():
    """The narrow model generalizes badly, and the wide one well."""
    models = ("base", "subnetwork")
    scores = {(width, model, "test"): 99 for width in (16, 32) for model in models}
    scores |= {
        (width, model, "gen"): p for width, p in {16: 40, 32: 98}.items() for model in models
    }
    return made_up(["width", "model", "split"], scores)


def test_a_filter_keeps_only_the_rows_with_its_values(two_widths):
    [counts] = slices(two_widths)
    assert set(counts.where(width=16).rows["width"]) == {16}
    assert counts.share("base", width=32).mean == 0.98
    assert verdict(judged("accuracy", two_widths, width=16), "gap") == "reproduced"
    assert verdict(judged("accuracy", two_widths, width=32), "gap") == "not reproduced"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda found: next(slices(found)).where(widht=16), "no column 'widht'"),
        (lambda found: next(slices(found)).share("base", widht=16), "no column 'widht'"),
        (lambda found: judged("accuracy", found, widht=16), "no column 'widht'"),
        (lambda found: judged("acuracy", found), "no table 'acuracy'"),
    ],
    ids=["where", "share", "judged", "table"],
)
def test_an_unknown_name_is_refused(two_widths, call, message):
    with pytest.raises(InputError, match=message):
        call(two_widths)
