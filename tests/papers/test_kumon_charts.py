"""Part II's charts, rendered: each row of a recorded table gets its mark."""

import functools

import pytest
import vl_convert

from compositional.papers.kumon2025 import evidence, learning, published
from compositional.papers.kumon2025.charts import appendix, erasure, generalization, mechanism
from compositional.papers.kumon2025.origins import LIVE, OURS, pooled


def marks(chart, kind):
    """The data marks of one kind. Axes, legends and titles have other roles."""

    def inside(node):
        if node.get("role") == "mark" and node["marktype"] == kind:
            yield from node["items"]
        else:
            for child in node.get("items", ()):
                yield from inside(child)

    # Vega-Lite refuses a bad spec itself, and Altair's own check of one is slow.
    scene = vl_convert.vegalite_to_scenegraph(chart.to_dict(validate=False))
    return list(inside(scene["scenegraph"]))


def assert_lengths(bars, values):
    """There is a bar for each value, and their lengths are in proportion."""
    lengths = sorted(bar["width"] for bar in bars)
    expected = sorted(value * lengths[-1] / max(values) for value in values)
    assert lengths == pytest.approx(expected, abs=0.1)


@functools.cache
def recorded(name):
    return pooled(evidence.recorded(name)).table


def one_run(name):
    return evidence.leading(recorded(name))


def test_a_bar_is_this_builds_and_the_recorded_seeds_are_its_dots():
    table = recorded("accuracy").query("pattern == 'pp-iobj' and task == 'mt'")
    table = table[table["data"] == OURS]
    table = table.query("split == 'gen' and construction == 'double object'")
    table = table.assign(origin=table["origin"].mask(table["seed"] == 1, LIVE))
    chart = generalization.by_construction(table, "A title")
    live = table.query("origin == @LIVE")["accuracy"]
    assert_lengths(marks(chart, "rect"), [*live] * table["seed"].nunique())
    assert len(marks(chart, "symbol")) == len(table) - len(live)


def test_with_no_run_of_this_build_a_bar_is_the_mean_of_the_seeds():
    table = recorded("accuracy").query("pattern == 'pp-iobj' and task == 'sp'")
    table = table[table["data"] != OURS]
    table = table.query("split == 'gen' and construction != 'all'")
    means = table.groupby(["construction", "model"])["accuracy"].transform("mean")
    assert_lengths(marks(generalization.by_construction(table, "A title"), "rect"), means)


def test_each_kind_of_error_has_a_bar_for_its_share():
    table = one_run("errors")
    shares = table["count"] / table.groupby(["task", "model", "construction"])["count"].transform(
        "sum"
    )
    chart = generalization.attachments(table, "A title", "Recorded")
    assert_lengths(marks(chart, "rect"), shares[table["attachment"] != "correct"])


def test_each_masks_path_has_a_mark_for_each_rule():
    table = recorded("pruning")
    runs = table.groupby(["data", "task", "seed"]).ngroups
    assert len(marks(generalization.trade_off(table, "A title"), "symbol")) == 2 * runs


def test_each_learner_has_a_point_for_each_size_and_set():
    table = one_run("learning").query("task == 'mt'")
    chart = generalization.learning_curves(table, "A title")
    points = len(learning.METHODS) * len(learning.SIZES) * 2
    assert len(marks(chart, "symbol")) == 2 * points  # A recorded seed has a ring too.
    assert len(marks(generalization.across_constructions(table, "A title"), "rect")) == 3 * 3 * 3


def test_each_minimal_pair_has_a_bar_for_syntax_and_one_for_its_shortcut():
    table = one_run("mechanism").query("model == 'both' and construction == 'double object'")
    expected = [*table.eval("syntax / n"), *table.eval("shortcut / n")]
    assert_lengths(marks(mechanism.minimal_pairs(table, "A title"), "rect"), expected)


def test_each_test_has_a_bar_for_each_planted_model():
    models = ["syntax", "shortcut"]
    table = one_run("mechanism").query("construction == 'double object'")
    expected = table[table["model"].isin(models)].eval("syntax / n")
    assert_lengths(marks(mechanism.finds_syntax(table, "A title", models), "rect"), expected)


def test_each_erasure_and_its_control_has_a_bar():
    table = one_run("hints").query("split == 'gen' and construction != 'all'")
    chart = erasure.scrubbing(table.astype({"hinted": str}), "A title", row="hinted")
    assert_lengths(marks(chart, "rect"), table.query("concept != 'none'")["accuracy"])


def test_each_layer_has_a_point_for_each_block_and_for_both():
    ours, theirs = recorded("weights"), published.tables_4_and_5()
    layers = ours.groupby(["task", "pattern", "side", "layer"]).ngroups
    assert len(marks(appendix.weights(ours, theirs), "symbol")) == 3 * layers + len(theirs)


def test_each_stage_of_training_has_a_point_for_each_construction():
    table = one_run("stages").query("task == 'mt'")
    held_out = table.query("split == 'gen' and construction != 'all'")
    intact = held_out.query("concept == 'none'")
    assert len(marks(appendix.training(table), "symbol")) == 2 * len(intact) > 0
    of_subnetworks = held_out.query("model == 'subnetwork'")
    assert len(marks(appendix.scrubbed_training(table), "symbol")) == len(of_subnetworks)
    # Axes and legends are not taken for marks.
    assert marks(appendix.training(table.assign(accuracy=float("nan"))), "symbol") == []


def test_the_intact_model_is_drawn_beside_both_erasers():
    table = recorded("erasers")
    rows = table.query("split == 'gen'")
    accuracies = [*rows["accuracy"], *rows.query("eraser == 'none'")["accuracy"]]
    assert_lengths(marks(appendix.erasers(table), "rect"), accuracies)
    probes = 2
    assert len(marks(appendix.probes_by_eraser(table), "symbol")) == probes * len(accuracies)
