"""The figures in Part II's sentences and tables, on rows that can be summed by hand."""

import pandas as pd
import pytest
from scipy.stats import binomtest

from compositional.papers.kumon2025 import published, summaries, tables
from compositional.papers.recordings import Evidence


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([0.48, 0.371, 0.4], "37–48%"),
        ([0.499, 0.501], "50%"),
        ([-0.02, 0.1], "−2 to 10%"),
        ([float("nan")], "no figure"),
    ],
)
def test_a_span_runs_from_the_least_share_to_the_most(shares, expected):
    assert summaries.span(pd.Series(shares)) == expected


def test_spans_average_over_seeds_and_range_over_kinds_of_syntax():
    rows = pd.DataFrame(
        {
            "concept": ["none", "dependency_mod", "dependency_mod", "constituency_mod"],
            "seed": [0, 0, 1, 0],
            "accuracy": [0.9, 0.1, 0.3, 0.5],
        }
    )
    assert summaries.spans(rows, by="scope") == {"none": "90%", "mod": "20–50%"}


def test_a_matched_control_is_compared_with_its_own_eraser():
    table = pd.DataFrame(
        {
            "seed": [3, 4, 4, 3],
            "control": ["none", "none", "matched", "matched"],
            "rank": [2, 5, 5, 3],
            "variance_removed": [0.1, 0.4, 0.2, 0.2],
        }
    )
    table[["data", "task", "pattern", "model", "concept", "erasure"]] = "the same"
    controls = summaries.matched_controls(table.assign(split="gen", labels_true=0))
    assert list(controls["same_rank"]) == [True, False]
    assert list(controls["variance_ratio"]) == [0.5, 2]


def test_a_table_is_labelled_by_where_its_runs_came_from():
    found = Evidence({}, {"runs": [{"data": "ours"}, {"data": "theirs", "commit": "abc"}]})
    assert summaries.origin(found, "ours") == "computed in this build"
    assert summaries.origin(found, "theirs") == "recorded"
    assert summaries.origin(found).startswith("partly recorded")


def test_our_seeds_stand_beside_the_papers_figure():
    ours = pd.DataFrame({"split": ["gen", "gen", "test"], "accuracy": [0.4, 0.6, 0.9]})
    ours = ours.assign(task="mt", pattern="pp-iobj", model="base", low=0.8, high=1.0)
    shown = tables.beside_the_paper(ours, published.table_2(), origin="recorded").data
    cells = ["90.0 [80.0,\xa0100.0]", "99.9\xa0±\xa00.0", "50.0\xa0±\xa014.1", "47.0\xa0±\xa02.2"]
    assert "".join(f"<td>{cell} </td>" for cell in cells) in shown


def test_an_ablation_has_its_mean_and_its_span_over_seeds():
    seeds = pd.DataFrame({"seed": [3, 4], "kept": [10, 25], "before": [100, 50]})
    table = pd.concat(seeds.assign(change=change) for change in ("unmodified", "cut off"))
    table = table.assign(task="mt", data="ours", model="base", concept="none")
    low = 100 * binomtest(10, 100).proportion_ci(method="wilson").low
    high = 100 * binomtest(25, 50).proportion_ci(method="wilson").high
    shown = tables.ablations(table, origin="recorded").data
    assert shown.count(f"30.0 [{low:.1f},\xa0{high:.1f}]") == 2
