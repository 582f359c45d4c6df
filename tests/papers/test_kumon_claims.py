"""The verdicts on Kumon and Yanaka's claims, on made-up scores where the right one is plain."""

import functools
from itertools import product

import pandas as pd
import pytest

from compositional import InputError
from compositional.core.intervals import of_count
from compositional.data.grammar.constructions import DOUBLE_OBJECT
from compositional.papers.kumon2025.claims import RULES, calibration, judged
from compositional.papers.kumon2025.claims.judging import KINDS
from compositional.papers.recordings import Evidence

MODELS = ("base", "subnetwork")
TOTAL = 1000  # Sentences in each condition.
interval_of = functools.cache(of_count)  # The tables repeat a few counts many times.


def evidence(table):
    about = {"data": "made up", "models": {"mt": "made up"}, "settings": {"name": "standard"}}
    return Evidence({"made up": table}, about)


def made_up(columns, scores, pattern="pp-iobj"):
    """`scores` maps each condition to its accuracy in percent, or to a list of them by seed."""
    rows = []
    for condition, percents in scores.items():
        for seed, percent in enumerate(percents if isinstance(percents, list) else [percents]):
            correct = round(TOTAL * percent / 100)
            accuracy, low, high, _ = interval_of(correct, TOTAL)
            counts = {"correct": correct, "accuracy": accuracy, "low": low, "high": high}
            rows.append({"seed": seed, **dict(zip(columns, condition, strict=True)), **counts})
    return pd.DataFrame(rows).assign(task="mt", pattern=pattern, total=TOTAL, weights_kept=0.7)


def cases(name, table):
    """The rows of one claim."""
    verdicts = judged(RULES[name].table, evidence(table))
    return verdicts[verdicts["name"] == name]


def verdict(name, table):
    """The one verdict that all of the claim's cases have."""
    [only] = set(cases(name, table)["verdict"])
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
        ({("subnetwork", "gen"): 91}, "ninety", "inconclusive"),
        ({("subnetwork", "gen"): 80}, "ninety", "not reproduced"),
    ],
)
def test_a_claim_about_generalization_follows_the_scores(change, name, expected):
    scores = {
        ("base", "test"): 99,
        ("base", "gen"): 40,
        ("subnetwork", "test"): 97,
        ("subnetwork", "gen"): 95,
    }
    assert verdict(name, made_up(["model", "split"], scores | change)) == expected


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [
        ([97, 96, 98], "reproduced"),
        ([99, 99, 80], "inconclusive"),
        ([70, 80, 60], "not reproduced"),
    ],
)
def test_a_firm_verdict_is_every_seeds(seeds, expected):
    scores = {(model, "test"): [99] * 3 for model in MODELS}
    scores |= {("base", "gen"): [40] * 3, ("subnetwork", "gen"): seeds}
    assert verdict("ninety", made_up(["model", "split"], scores)) == expected


@pytest.mark.parametrize(("pattern", "name"), [("pp-iobj", "subnetwork"), ("pp-subj", "subject")])
def test_each_pattern_has_its_own_claim_of_a_gain(pattern, name):
    scores = {(model, "test"): 99 for model in MODELS}
    scores |= {("base", "gen"): 0, ("subnetwork", "gen"): 60}
    claims = judged("accuracy", evidence(made_up(["model", "split"], scores, pattern)))
    gains = claims.query("name in ('subnetwork', 'subject')")
    assert gains[["name", "verdict"]].values.tolist() == [[name, "reproduced"]]


def test_a_claim_on_the_whole_set_reads_no_single_construction():
    scores = {("base", "test", "all"): 99, ("base", "gen", "all"): 40, ("base", "gen", "easy"): 99}
    scores |= {("subnetwork", *rest): percent for (_, *rest), percent in scores.items()}
    [case] = cases("gap", made_up(["model", "split", "construction"], scores)).itertuples()
    assert (case.estimate, case.verdict) == (pytest.approx(0.59), "reproduced")
    assert "99% for “easy”" in case.note


@pytest.mark.parametrize(("tuned", "expected"), [(40, "reproduced"), (90, "not reproduced")])
def test_a_mask_finds_only_what_fine_tuning_does_not_learn(tuned, expected):
    scores = {("none", "base", 0): 40}
    for size in (10, 2500):
        scores |= {("mask", "subnetwork", size): 90, ("fine-tuning", "base", size): tuned}
    table = made_up(["method", "model", "sentences"], scores)
    assert verdict("found", table.assign(split="gen", trained_on="all")) == expected


def test_a_claim_about_weights_follows_the_counts():
    """Deeper layers and the MLPs keep more, and the decoder less."""
    places = product(("encoder", "decoder"), range(3), ("attention", "MLP"))
    table = pd.DataFrame(places, columns=["side", "layer", "block"])
    kept = (
        55 + 2 * table["layer"] + 4 * (table["block"] == "MLP") - 3 * (table["side"] == "decoder")
    )
    table = table.assign(task="mt", pattern="pp-iobj", seed=0, kept=kept, total=100)
    claims = judged("weights", evidence(table)).set_index("name")
    assert list(claims.query("verdict == 'reproduced'").index) == ["kept", "deeper", "mlp"]
    assert claims["estimate"][["deeper", "decoder"]].tolist() == pytest.approx([0.04, -0.03])


SYNTAX, SHORTCUT, NEITHER = (100, 0), (0, 100), (5, 0)  # Of 100 minimal pairs.


def mechanism(moved, swapped, *, seeds=3, blind=()):
    """The subnetwork's counts, and the planted models'. On a `blind` seed, no test sees a thing."""
    rows = []
    for seed in range(seeds):
        counts = {
            "syntax": (SYNTAX, SYNTAX),
            "shortcut": (SYNTAX, SYNTAX) if seed in blind else (SHORTCUT, SHORTCUT),
            "subnetwork": (moved, swapped),
        }
        for model, own in counts.items():
            for test, (syntax, shortcut) in zip(("moved", "swapped"), own, strict=True):
                rows.append((seed, model, test, syntax, shortcut))
            # An eraser that harms every model finds "syntax" in them all.
            rows.append((seed, model, "plain erasure, dependency", 100, None))
    table = pd.DataFrame(rows, columns=["seed", "model", "test", "syntax", "shortcut"])
    return table.assign(task="mt", pattern="pp-iobj", construction=DOUBLE_OBJECT, n=100)


@pytest.mark.parametrize(
    ("table", "finds", "needs_syntax", "shortcut"),
    [
        (mechanism(SYNTAX, SYNTAX), "syntax", "reproduced", "not reproduced"),
        (mechanism(SHORTCUT, SHORTCUT), "shortcut", "not reproduced", "reproduced"),
        (mechanism(SYNTAX, SHORTCUT), "both", "reproduced", "reproduced"),
        (mechanism(NEITHER, NEITHER), "neither", "not reproduced", "not reproduced"),
        (mechanism(SYNTAX, SHORTCUT, blind=[2]), "not tested", "not tested", "not tested"),
        (mechanism(SYNTAX, SHORTCUT, seeds=2), "not tested", "not tested", "not tested"),
    ],
)
def test_only_a_test_that_tells_the_planted_models_apart_is_read(
    table, finds, needs_syntax, shortcut
):
    readings = calibration.readings(table.assign(data="made up", origin="recorded"))
    assert set(readings.query("model == 'subnetwork'")["finds"]) == {finds}
    assert verdict("subnetwork needs syntax", table) == needs_syntax
    assert verdict("shortcut", table) == shortcut


def test_a_model_with_few_right_answers_is_not_tested():
    table = mechanism((10, 0), (0, 10))
    table.loc[table["model"] == "subnetwork", "n"] = 10
    table = table[table["test"].isin(["moved", "swapped"])]
    assert verdict("shortcut", table) == "not tested"


@pytest.mark.parametrize(
    ("change", "name", "expected"),
    [
        ({}, "subj-mod", "reproduced"),
        ({("constituency_subjmod", "none"): 50}, "subj-mod", "not reproduced"),
        ({("none", "none"): 5}, "subj-mod", "not tested"),
        ({}, "dobj-mod", "not reproduced"),
        ({("constituency_dobjmod", "none"): 90}, "dobj-mod", "reproduced"),
    ],
)
def test_a_claim_about_pp_subj_follows_the_erasures(change, name, expected):
    concepts = ("constituency", "constituency_subjmod", "constituency_dobjmod")
    erased = {("none", "none"): 60} | dict.fromkeys(product(concepts, ("none", "shuffled")), 2)
    scores = {("subnetwork", "gen", *key): percent for key, percent in (erased | change).items()}
    scores["base", "test", "none", "none"] = 99
    for on_test, then in {95: expected, 50: "not tested"}.items():
        scores["subnetwork", "test", "none", "none"] = on_test
        table = made_up(["model", "split", "concept", "control"], scores, "pp-subj")
        assert verdict(name, table) == then


@pytest.mark.parametrize(
    ("change", "name", "expected"),
    [
        ({}, "slow", "reproduced"),
        (
            {(0.4, "subnetwork", "gen"): 95, (0.7, "subnetwork", "gen"): 90},
            "slow",
            "not reproduced",
        ),
        ({(0.4, "base", "test"): 80}, "slow", "not tested"),
        ({}, "growth, mt", "reproduced"),
        ({(1.0, "subnetwork", "test"): 30}, "growth, mt", "not tested"),
        ({(0.7, "subnetwork", "gen"): 20}, "growth, mt", "inconclusive"),
        ({(1.0, "base", "gen"): 95}, "growth, mt", "not reproduced"),
    ],
)
def test_a_claim_about_training_follows_the_stages_of_a_long_enough_run(change, name, expected):
    scores = {(0.4, "subnetwork", "gen"): 50, (1.0, "subnetwork", "gen"): 90}
    scores[0.7, "subnetwork", "gen"] = 70
    for stage in (0.4, 0.7, 1.0):
        scores |= {(stage, model, "test"): 99 for model in MODELS} | {(stage, "base", "gen"): 40}
    assert verdict(name, made_up(["stage", "model", "split"], scores | change)) == expected


def pairs_table(**columns):
    table = pd.DataFrame(columns)
    return table.assign(task="mt", pattern="pp-iobj", seed=0, construction=DOUBLE_OBJECT)


@pytest.mark.parametrize(
    ("taken", "expected"),
    [([900, 910], "reproduced"), ([100, 900], "not reproduced"), ([0, 10], "not tested")],
)
def test_a_shortcut_is_early_if_its_share_stays_level(taken, expected):
    table = pairs_table(stage=[0.4, 1.0], shortcut=taken, test="swapped", n=TOTAL)
    assert verdict("early", table) == expected


@pytest.mark.parametrize(("right", "expected"), [(600, "reproduced"), (100, "not reproduced")])
def test_the_gain_from_hints_must_hold_with_the_pp_moved(right, expected):
    table = pairs_table(hinted=[False, True], syntax=[100, right], test="moved", items=TOTAL)
    assert verdict("hints need syntax", table) == expected


@pytest.mark.parametrize(("control", "expected"), [(5, "reproduced"), (100, "not tested")])
def test_the_word_probe_must_notice_that_the_verbs_are_erased(control, expected):
    scores = {(concept,): 100 for concept in ("none", *KINDS)} | {("verbs",): control}
    table = made_up(["concept"], scores).assign(model="subnetwork", split="probe")
    assert verdict("words", table) == expected


@pytest.fixture(scope="module")
def two_widths():
    """The narrow model generalizes badly, and the wide one well."""
    scores = dict.fromkeys(product((16, 32), MODELS, ["test"]), 99)
    for model in MODELS:
        scores |= {(16, model, "gen"): 40, (32, model, "gen"): 98}
    return evidence(made_up(["width", "model", "split"], scores))


@pytest.mark.parametrize(("width", "expected"), [(16, "reproduced"), (32, "not reproduced")])
def test_a_filter_keeps_only_the_rows_with_its_values(two_widths, width, expected):
    claims = judged("accuracy", two_widths, width=width).set_index("name")
    assert claims["verdict"]["gap"] == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda found: judged("accuracy", found, widht=16), "no column 'widht'"),
        (lambda found: judged("accuracy", found, width=64), "No row has width = 64"),
        (lambda found: judged("acuracy", found), "no table 'acuracy'"),
    ],
    ids=["column", "value", "table"],
)
def test_an_unknown_name_is_refused(two_widths, call, message):
    with pytest.raises(InputError, match=message):
        call(two_widths)
