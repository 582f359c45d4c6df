"""The charts of Kumon and Yanaka's paper, rendered: each row of a recorded table gets its mark."""

import pytest
import vl_convert

from compositional.papers.kumon2025 import cases, evidence, published
from compositional.papers.kumon2025.charts import accuracy, answer, controls, erasure, training
from compositional.papers.kumon2025.claims import calibrated

GEN = "split == 'gen'"
SUBNETWORK = f"{GEN} and task == 'mt' and model == 'subnetwork'"


def marks(chart, kind):
    """The data marks of one kind. Axes, legends and titles have other roles."""

    def inside(node):
        if node.get("role") == "mark" and node["marktype"] == kind:
            yield from node["items"]
        else:
            for child in node.get("items", ()):
                yield from inside(child)

    return list(inside(vl_convert.vegalite_to_scenegraph(chart.to_dict())["scenegraph"]))


def count(table, query):
    return len(table.query(query))


def repeating(table, query, intact, times):
    """The rows of a chart that draws those with nothing erased in several places."""
    return count(table, query) + (times - 1) * count(table, f"{query} and {intact} == 'none'")


# For each chart: its table, how it is drawn, a kind of mark, and how many of them a table needs.
IOBJ = "pattern == 'pp-iobj'"
CHARTS = {
    "accuracy": (
        "accuracy",
        lambda table: accuracy.beside_the_paper({"ours": table}, published.table_2()),
        "rect",
        lambda table: count(table, GEN) + count(published.table_2(), GEN),
    ),
    "weights": (
        "weights",
        lambda table: accuracy.weights(table, published.tables_4_and_5()),
        "symbol",
        lambda table: count(table, "seed == 0") * 3 // 2 + len(published.tables_4_and_5()),
    ),
    "scrubbing": (
        "scrubbing",
        lambda table: erasure.scrubbing(table, "mt"),
        "symbol",
        # On pp-subj there is nothing to lose, so its panels are left out.
        lambda t: count(t, f"{GEN} and task == 'mt' and concept != 'none' and {IOBJ}"),
    ),
    "training": ("stages", training.accuracy, "symbol", lambda t: count(t, "concept == 'none'")),
    "scrubbed training": (
        "stages",
        lambda table: training.scrubbed(table, "mt"),
        "symbol",
        lambda table: repeating(table, SUBNETWORK, "concept", 2),
    ),
    "masks": ("masks", controls.masks, "rect", len),
    "attachments": (
        "decoding",
        controls.attachments,
        "rect",
        lambda t: t.query("not greedy").groupby(["task", "pattern", "model", "attachment"]).ngroups,
    ),
    "erasers": ("erasers", controls.erasers, "rect", lambda t: repeating(t, GEN, "eraser", 2)),
    "left over": (
        "erasers",
        controls.left_over,
        "symbol",
        lambda table: 2 * repeating(table, GEN, "eraser", 2),  # There are two probes.
    ),
    "widths": ("widths", controls.widths, "symbol", lambda t: repeating(t, GEN, "concept", 4)),
}


@pytest.mark.parametrize(("name", "draw", "kind", "needed"), CHARTS.values(), ids=CHARTS)
def test_a_chart_draws_a_mark_for_each_of_its_rows(name, draw, kind, needed):
    table = evidence.recorded(name).table
    assert len(marks(draw(table), kind)) == needed(table) > 0


def test_axes_and_legends_are_not_taken_for_marks():
    chart = training.accuracy(evidence.recorded("stages").table.assign(accuracy=float("nan")))
    assert "role-mark" in vl_convert.vegalite_to_svg(chart.to_dict())
    assert marks(chart, "symbol") == []


def test_an_empty_table_gives_no_marks():
    assert marks(training.accuracy(evidence.recorded("stages").table[:0]), "symbol") == []


def test_a_bar_is_as_long_as_its_accuracy():
    table = evidence.recorded("masks").table
    lengths = sorted(bar["width"] for bar in marks(controls.masks(table), "rect"))
    shares = sorted(table["accuracy"] / table["accuracy"].max())
    assert [length / lengths[-1] for length in lengths] == pytest.approx(shares, abs=1e-3)


def test_the_answers_charts_draw_each_case():
    found, moved = cases.gather("calibration"), cases.gather("transfer").table
    checked = calibrated(found)
    assert len(marks(answer.calibration(checked), "symbol")) == 2 * len(checked) > 0
    shares = count(moved, "split != 'plain' and before > 0")
    assert len(marks(answer.transfer(moved), "rect")) == shares > 0
    rows = found.table.query("erasure == 'conditional' and split == 'gen'")
    bars = count(rows, "model == 'subnetwork'") + count(rows, "model == 'taught'") // 2
    assert len(marks(answer.survival(found.table), "rect")) == bars > 0
