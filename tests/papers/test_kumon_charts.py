"""Part II's charts, rendered: each row of a recorded table gets its mark."""

import functools
from types import SimpleNamespace

import pytest
import vl_convert

from compositional import parse
from compositional.papers.kumon2025 import evidence, learning, published
from compositional.papers.kumon2025.charts import appendix, erasure, generalization, mechanism
from compositional.papers.kumon2025.charts.translations import translations
from compositional.papers.kumon2025.origins import LIVE, OURS, pooled
from compositional.papers.names import CONSTRUCTIONS, LABELS


def marks(chart, kind, **picks):
    """The data marks of one kind, with these choices in the menus."""

    def inside(node):
        if node.get("role") == "mark" and node["marktype"] == kind:  # Axes have other roles.
            yield from node["items"]
        else:
            for child in node.get("items", ()):
                yield from inside(child)

    # Vega-Lite refuses a bad spec itself, and Altair's own check of one is slow.
    spec = chart.to_dict(validate=False)
    for column, choice in picks.items():
        [menu] = [each for each in spec["params"] if each["name"] == f"picked_{column}"]
        assert choice in menu["bind"]["options"]
        menu["value"] = choice
    return list(inside(vl_convert.vegalite_to_scenegraph(spec)["scenegraph"]))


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


def drawn_by_construction(table):
    """The test set once, pp-iobj by construction, and pp-subj as a whole."""
    table = table.query("model in ('base', 'subnetwork')")
    is_whole = table["construction"] == "all"
    is_test = table["split"] == "test"
    return table[(is_test | ~is_whole).where(table["pattern"] == "pp-iobj", is_whole & ~is_test)]


def test_a_bar_is_this_builds_and_the_recorded_seeds_are_its_dots():
    table = recorded("accuracy")
    is_first = (table["data"] == OURS) & (table["task"] == "mt")
    table = table.assign(origin=table["origin"].mask(is_first & (table["seed"] == 1), LIVE))
    chart = generalization.by_construction(table, "A title")
    drawn = drawn_by_construction(table[is_first])
    live = drawn.query("origin == @LIVE")["accuracy"]
    assert_lengths(marks(chart, "rect"), live)
    assert len(marks(chart, "symbol")) == len(drawn) - len(live)
    assert sorted(each["text"] for each in marks(chart, "text")) == sorted(
        f"{int(100 * share + 0.5)}%" for share in live
    )


def test_a_picked_case_with_no_run_of_this_build_has_the_mean_of_its_seeds():
    table = recorded("accuracy")
    theirs = drawn_by_construction(table[(table["data"] != OURS) & (table["task"] == "sp")])
    means = theirs.groupby(["pattern", "construction", "model"])["accuracy"].mean()
    chart = generalization.by_construction(table, "A title")
    assert_lengths(marks(chart, "rect", case="parser, the authors' sentences (recorded)"), means)


def test_each_kind_of_error_has_a_bar_for_its_share():
    table = one_run("errors")
    first = table.query("task == 'mt' and construction == 'double object'")
    shares = first["count"] / first.groupby("model")["count"].transform("sum")
    chart = appendix.mistakes(table, "A title")
    assert_lengths(marks(chart, "rect"), shares[first["attachment"] != "correct"])


def test_each_masks_path_has_a_mark_for_each_rule():
    table = recorded("pruning")
    seeds = table.query("data == @OURS and task == 'mt'")["seed"].nunique()
    assert len(marks(generalization.trade_off(table, "A title"), "symbol")) == 2 * seeds


def test_each_learner_has_a_point_for_each_size_and_set():
    table = one_run("learning").query("task == 'mt'")
    chart = generalization.learning_curves(table, "A title")
    assert len(marks(chart, "symbol")) == len(learning.METHODS) * len(learning.SIZES) * 2


def test_training_on_each_construction_is_scored_on_the_picked_one():
    table = one_run("learning").query("task == 'mt'")
    scored = table.query("construction == 'to then by'")
    untouched = scored.query("method == 'none'")["accuracy"]
    expected = [*untouched, *untouched, *scored.query("trained_on != 'all'")["accuracy"]]
    chart = generalization.across_constructions(table, "A title")
    assert_lengths(marks(chart, "rect", scored=CONSTRUCTIONS["to then by"]), expected)


def test_each_minimal_pair_has_a_bar_for_syntax_and_one_for_its_shortcut():
    table = one_run("mechanism").query("model == 'both' and construction == 'double object'")
    first = table.query("task == 'mt'")
    expected = [*first.eval("syntax / n"), *first.eval("shortcut / n")]
    assert_lengths(marks(mechanism.minimal_pairs(table, "A title"), "rect"), expected)


def test_each_test_has_a_bar_for_each_planted_model():
    models = ["syntax", "shortcut"]
    table = one_run("mechanism").query("construction == 'double object'")
    expected = table.query("model in @models and task == 'mt'").eval("syntax / n")
    assert_lengths(marks(mechanism.finds_syntax(table, "A title", models), "rect"), expected)


def test_each_erasure_and_its_control_has_a_bar():
    table = one_run("hints").query("split == 'gen' and construction == 'all'")
    chart = erasure.by_concept(table.astype({"hinted": str}), "A title", {"hinted": "Hints"})
    assert_lengths(marks(chart, "rect", hinted="True"), table.query("hinted")["accuracy"])


def test_the_picked_erasure_is_drawn_on_both_sets_beside_the_intact_model():
    table = one_run("protocol")
    rows = table.query("construction == 'all' and concept in ('none', 'dependency')")
    chart = erasure.on_both_sets(table, "A title")
    assert_lengths(marks(chart, "rect", labels=LABELS["dependency"]), rows["accuracy"])


def test_each_layer_has_a_point_for_each_block_and_for_both():
    chart = appendix.weights(recorded("weights"), published.tables_4_and_5(), "A title")
    layers, blocks, sources = 6, 3, 2
    assert len(marks(chart, "symbol")) == layers * blocks * sources


def test_each_stage_of_training_has_a_point_for_each_model_and_erasure():
    table = one_run("stages").query("task == 'mt'")
    first = table.query("pattern == 'pp-iobj' and construction == 'all'")
    intact = first.query("concept == 'none'")
    assert len(marks(appendix.training(table, "A title"), "symbol")) == len(intact) > 0
    erased = first.query("model == 'subnetwork' and split == 'gen'")
    assert len(marks(appendix.scrubbed_training(table, "A title"), "symbol")) == len(erased)
    # Axes and legends are not taken for marks.
    assert marks(appendix.training(table.assign(accuracy=float("nan")), "A title"), "symbol") == []


def test_the_intact_model_is_drawn_beside_both_erasers():
    table = recorded("erasers")
    rows = table.query("split == 'gen' and concept == 'dependency_iobjmod'")
    accuracies = [*rows["accuracy"], *rows.query("eraser == 'none'")["accuracy"]]
    assert_lengths(marks(appendix.erasers(table, "A title"), "rect"), accuracies)
    probes = 2
    points = marks(appendix.probes_by_eraser(table, "A title"), "symbol")
    assert len(points) == probes * len(accuracies)


def test_the_picked_sentences_wrong_parts_are_named():
    texts = {"short": "Emma ran.", "gift": "Emma gave the girl in the room a hat."}
    sentences = {name: parse(text) for name, text in texts.items()}
    outputs = {each.english: each.japanese for each in sentences.values()}

    def output(english, model):
        return outputs[english].replace(
            "部屋 の 中 の ", "" if model == "base" else "部屋 の 中 の "
        )

    chart = translations(SimpleNamespace(output=output), sentences, ["base", "subnetwork"], "A")
    lines = {each["text"] for each in marks(chart, "text", sentence="gift")}
    assert {"recipient: girl in room", "recipient: girl (wrong)", "left out: room, in"} <= lines
    assert "The subnetwork gives the right translation" in lines
    assert not any("wrong" in each["text"] for each in marks(chart, "text"))
