"""The figures in Part II's sentences and tables, on rows that can be summed by hand."""

import re

import pandas as pd
import pytest
from scipy.stats import binomtest

from compositional.papers.kumon2025 import published, summaries, tables
from compositional.papers.kumon2025.origins import LIVE, OURS, RECORDED, THEIRS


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


def runs(*accuracies):
    """This build's seed, two recorded ones, and one on the authors' data."""
    return pd.DataFrame(
        {
            "data": [OURS, OURS, OURS, THEIRS],
            "origin": [LIVE, RECORDED, RECORDED, RECORDED],
            "seed": [0, 1, 2, 1],
            "accuracy": accuracies,
        }
    ).assign(low=0.1, high=0.9, total=10, model="base")


def test_this_builds_figure_leads_and_the_recorded_seeds_stand_beside_it():
    figure = summaries.reported(runs(0.5, 0.2, 0.3, 0.8), model="base")
    assert figure == ("50%", "50% (95% interval 10% to 90%)", "20–30%", (0.5, 0.1, 0.9, 10))


def test_a_recorded_seed_never_stands_in_for_a_missing_figure_of_this_build():
    table = runs(0.5, 0.2, 0.3, 0.8).assign(model=["other", "base", "base", "base"])
    assert summaries.reported(table, model="base").lead == "no figure"


def test_a_figure_that_would_pool_conditions_is_refused():
    with pytest.raises(ValueError, match="several rows"):
        summaries.reported(pd.concat([runs(0, 0, 0, 0)] * 2))


def test_a_count_becomes_a_share_with_wilsons_interval_if_there_are_enough():
    [row] = summaries.with_shares(pd.DataFrame({"n": [50, 5], "syntax": [10, 5]}), "syntax").iloc
    expected = binomtest(10, 50).proportion_ci(method="wilson")
    assert (row.accuracy, row.low, row.high) == pytest.approx((0.2, *expected))


def test_our_seeds_stand_beside_the_papers_figure():
    ours = pd.DataFrame({"split": ["gen", "gen", "test"], "accuracy": [0.4, 0.6, 0.9]})
    ours = ours.assign(task="mt", pattern="pp-iobj", model="base", low=0.8, high=1.0)
    shown = tables.beside_the_paper(ours, published.table_2()).data
    cells = ["90.0 [80.0,\xa0100.0]", "99.9\xa0±\xa00.0", "50.0\xa0±\xa014.1", "47.0\xa0±\xa02.2"]
    assert re.findall(r">([\d.]+\s[\[±].*?)\s*</td>", shown) == cells
