"""Part II's charts, rendered: each row of a recorded table gets its mark."""

import functools

import pytest
import vl_convert

from compositional.papers.kumon2025 import claims, evidence, published
from compositional.papers.kumon2025.charts import appendix, erasure, generalization
from compositional.papers.recordings import Evidence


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
    return evidence.recorded(name).table


def one_run(name):
    """The rows of a pooled table for one data set, task, pattern and seed."""
    found = evidence.gather(name, "standard")
    table = found.table[found.table["data"] == evidence.OURS]
    table = table.query("task == 'mt' and pattern == 'pp-iobj' and seed == 3")
    return Evidence({name: table}, found.about)


def test_each_accuracy_has_a_bar_beside_the_papers():
    ours = recorded("accuracy").query("seed == 0 and split == 'gen'")
    theirs = published.table_2()
    chart = generalization.beside_the_paper({"ours": ours}, theirs)
    expected = [*ours["accuracy"], *theirs.query("split == 'gen'")["accuracy"]]
    assert_lengths(marks(chart, "rect"), expected)


def test_each_layer_has_a_point_for_each_block_and_for_both():
    ours, theirs = recorded("weights"), published.tables_4_and_5()
    layers = ours.groupby(["task", "pattern", "side", "layer"]).ngroups
    assert len(marks(generalization.weights(ours, theirs), "symbol")) == 3 * layers + len(theirs)


def test_each_mask_has_a_bar():
    table = recorded("masks")
    assert_lengths(marks(generalization.masks(table), "rect"), table["accuracy"])


def test_scrubbing_has_a_dot_for_each_seed_of_a_pattern_with_accuracy_to_lose():
    table = recorded("scrubbing")
    drawn = table.query("split == 'gen' and task == 'mt' and pattern == 'pp-iobj'")
    erased = drawn[drawn["concept"] != "none"]
    assert len(marks(erasure.scrubbing(table, "mt"), "symbol")) == len(erased) > 0


def test_each_erasers_check_has_a_point_for_each_control():
    checks = claims.checked_erasers(one_run("calibration"))
    assert len(marks(erasure.eraser_checks(checks), "symbol")) == 2 * len(checks) > 0


def test_survival_has_bars_for_the_subnetwork_and_both_baselines():
    table = one_run("calibration").table
    rows = table.query("erasure == 'conditional' and model != 'base'")
    held_out = rows.query("split == 'gen' and concept.str.endswith('_iobjmod')")
    familiar = rows.query(
        "split == 'dobj PP' and concept.str.endswith('_dobjmod') and model == 'subnetwork'"
    )
    assert set(held_out["model"]) == {"subnetwork", "taught"}
    expected = [*held_out.eval("kept / before"), *familiar.eval("kept / before")]
    assert_lengths(marks(erasure.survival(table), "rect"), expected)


def test_each_test_of_transfer_has_a_bar():
    table = one_run("transfer").table
    expected = table.query("split != 'plain' and before > 0").eval("kept / before")
    assert_lengths(marks(erasure.transfer(table), "rect"), expected)


def test_each_stage_of_training_has_a_point():
    table = recorded("stages")
    intact = table.query("concept == 'none'")
    assert len(marks(appendix.training(table), "symbol")) == len(intact) > 0
    # Axes and legends are not taken for marks.
    assert marks(appendix.training(table.assign(accuracy=float("nan"))), "symbol") == []


def test_scrubbed_training_repeats_the_intact_model_for_both_kinds_of_syntax():
    table = recorded("stages")
    rows = table.query("split == 'gen' and task == 'mt' and model == 'subnetwork'")
    intact = rows.query("concept == 'none'")
    assert len(marks(appendix.scrubbed_training(table, "mt"), "symbol")) == len(rows) + len(intact)


def test_each_kind_of_error_has_a_bar_for_its_count():
    table = recorded("decoding")
    counts = table.query("not greedy").value_counts(["task", "pattern", "model", "attachment"])
    assert_lengths(marks(appendix.attachments(table), "rect"), counts)


def test_the_intact_model_is_drawn_beside_both_erasers():
    table = recorded("erasers")
    rows = table.query("split == 'gen'")
    accuracies = [*rows["accuracy"], *rows.query("eraser == 'none'")["accuracy"]]
    assert_lengths(marks(appendix.erasers(table), "rect"), accuracies)
    probes = 2
    assert len(marks(appendix.probes_by_eraser(table), "symbol")) == probes * len(accuracies)


def test_widths_repeat_the_intact_model_in_all_four_panels():
    table = recorded("widths")
    intact = table.query("split == 'gen' and concept == 'none'")
    erased = table.query("split == 'gen' and concept != 'none'")
    assert len(marks(appendix.widths(table), "symbol")) == len(erased) + 4 * len(intact)
