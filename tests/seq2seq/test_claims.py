"""The verdicts, on made-up scores where the right one is plain."""

import pandas as pd
import pytest
from compositional.seq2seq.claims import generalization_claims, scrubbing_claims

from compositional.api.results import Results
from compositional.grammar.folders import concepts


def results(tiny, cpu, pattern, columns, scores):
    """`scores` maps each condition to its accuracy, in percent, on 1,000 items."""
    rows = [
        ("mt", pattern, 0, *condition, item, item < 10 * percent)
        for condition, percent in scores.items()
        for item in range(1000)
    ]
    items = pd.DataFrame(rows, columns=["task", "pattern", "seed", *columns, "item", "correct"])
    return Results(items.assign(weights_kept=0.7), tiny, cpu, {"seed": 0})


@pytest.mark.parametrize(
    ("change", "name", "verdict"),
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
def test_generalization(tiny, cpu, change, name, verdict):
    scores = {("base", "test"): 99, ("base", "gen"): 40, ("in_distribution_mask", "gen"): 40}
    scores |= {("subnetwork", "test"): 97, ("subnetwork", "gen"): 95} | change
    claims = generalization_claims(results(tiny, cpu, "pp-iobj", ["model", "split"], scores))
    assert claims.set_index("name")["verdict"][name] == verdict


@pytest.mark.parametrize(
    ("pattern", "change", "name", "verdict"),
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
def test_scrubbing(tiny, cpu, pattern, change, name, verdict):
    scores = {(model, "none", "none", "test"): 99 for model in ("base", "subnetwork")}
    for model in ("base", "subnetwork"):
        scores[model, "none", "none", "gen"] = 80
        for concept in concepts(pattern):
            scores |= {(model, concept, "none", "gen"): 0, (model, concept, "shuffled", "gen"): 70}
    for (scope, control), percent in change.items():
        scores["subnetwork", f"constituency{scope}", control, "gen"] = percent
    found = results(tiny, cpu, pattern, ["model", "concept", "control", "split"], scores)
    claims = scrubbing_claims(found).query("variant == 'constituency'")
    assert claims.set_index("name")["verdict"][name] == verdict
