"""The verdicts on Kumon and Yanaka's claims, on made-up scores where the right one is plain."""

import pandas as pd
import pytest

from compositional import InputError
from compositional.grammar.folders import concepts
from compositional.papers.kumon2025.claims import judged, slices
from compositional.papers.recordings import Evidence
from compositional.seq2seq.experiments.tallies import tally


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


@pytest.mark.parametrize(
    ("pattern", "change", "name", "expected"),
    [
        ("pp-iobj", {}, "subnetwork needs syntax", "reproduced"),
        ("pp-iobj", {("", "none"): 70}, "subnetwork needs syntax", "not reproduced"),
        ("pp-iobj", {}, "shortcut", "not reproduced"),
        ("pp-iobj", {("_iobjmod", "none"): 30}, "shortcut", "reproduced"),
        ("pp-iobj", {("_iobjmod", "none"): 30, ("", "shuffled"): 39}, "shortcut", "inconclusive"),
        ("pp-iobj", {("_iobjmod", "shuffled"): 39}, "shortcut", "inconclusive"),
        ("pp-subj", {}, "subj-mod", "reproduced"),
        ("pp-subj", {("_subjmod", "none"): 50}, "subj-mod", "not reproduced"),
        ("pp-subj", {}, "dobj-mod", "not reproduced"),
        ("pp-subj", {("_dobjmod", "none"): 90}, "dobj-mod", "reproduced"),
        (
            "pp-subj",
            {("_dobjmod", "none"): 90, ("_dobjmod", "shuffled"): 90},
            "dobj-mod",
            "inconclusive",
        ),
    ],
)
def test_a_claim_about_scrubbing_follows_the_scores(pattern, change, name, expected):
    scores = {(model, "none", "none", "test"): 99 for model in ("base", "subnetwork")}
    for model in ("base", "subnetwork"):
        scores[model, "none", "none", "gen"] = 80
        for concept in concepts(pattern):
            scores |= {(model, concept, "none", "gen"): 0, (model, concept, "shuffled", "gen"): 70}
    for (scope, control), percent in change.items():
        scores["subnetwork", f"constituency{scope}", control, "gen"] = percent
    found = made_up(["model", "concept", "control", "split"], scores, pattern)
    claims = judged("scrubbing", found).query("variant == 'constituency'")
    assert verdict(claims, name) == expected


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


@pytest.mark.parametrize(("placed", "expected"), [(70, "reproduced"), (1, "not reproduced")])
def test_a_loss_that_position_explains_is_not_syntax(placed, expected):
    scores = {("subnetwork", "none", "none", "gen"): 80}
    for concept in ("constituency", "dependency"):
        for name in (concept, f"{concept}_iobjmod"):
            arms = {"none": 1, "shuffled": 75, "position": placed}
            scores |= {("subnetwork", name, arm, "gen"): percent for arm, percent in arms.items()}
    found = made_up(["model", "concept", "control", "split"], scores)
    assert set(judged("position", found)["verdict"]) == {expected}


@pytest.mark.parametrize(("erased", "expected"), [(10, "reproduced"), (60, "not reproduced")])
def test_hints_need_syntax_if_erasure_takes_their_gain(erased, expected):
    scores = {(False, "base", "none", "none", "gen"): 40, (True, "base", "none", "none", "gen"): 80}
    for concept in ("constituency_iobjmod", "dependency_iobjmod"):
        scores[False, "base", concept, "none", "gen"] = 5
        scores[True, "base", concept, "none", "gen"] = erased
        scores[True, "base", concept, "shuffled", "gen"] = 75
    found = made_up(["hinted", "model", "concept", "control", "split"], scores)
    assert verdict(judged("hints", found), "hints") == "reproduced"
    assert verdict(judged("hints", found), "hints need syntax") == expected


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
        (lambda found: judged("accuracy", found, "shufled"), "no control 'shufled'"),
        (lambda found: judged("accuracy", found, "position"), "no control 'position'"),
    ],
    ids=["where", "share", "judged", "table", "control", "a control that was not run"],
)
def test_an_unknown_name_is_refused(two_widths, call, message):
    with pytest.raises(InputError, match=message):
        call(two_widths)
