"""Chapter 5's scores, tables and charts of adapters."""

import pandas as pd
import pytest

from compositional.papers.li2024 import editing, editing_charts


@pytest.fixture
def scores():
    rows = [
        ("correction", "", False, True),
        ("paraphrase", "", False, True),
        ("format", "bare cloze", True, False),
        ("specificity", "same relations", True, True),
        ("specificity", "other relations", True, False),
        ("specificity", "other relations", False, True),
        ("harm", "first hop", True, True),
        ("planting", "other second hops", True, False),
        ("planting", "other first hops", True, True),
    ]
    prompts = pd.DataFrame(rows, columns=["test", "kind", "correct_before", "correct_after"])
    return editing.adapter_scores(prompts.assign(method="lora", bridge_id=0, tokens_read=None))


def test_what_is_kept_is_a_share_of_what_was_right_before(scores):
    assert editing.of(scores, "lora")["estimate"].to_dict() == {
        "fixed": 1,
        "right in other words": 1,
        "right as a sentence with no examples": 0,
        "other two-hop questions kept": 0.5,
        "first hop kept": 1,
        editing.PLANTED: 1,
    }
    unedited = editing.of(scores, "unedited")["estimate"]
    assert list(unedited[["fixed", editing.PLANTED, "other two-hop questions kept"]]) == [0, 0, 1]


def test_a_table_omits_what_was_not_measured(scores):
    shown = editing.table(scores, ["lora", "distill"], "A caption").data
    assert "first hop kept" in shown
    assert "chat" not in shown
    assert editing.LABELS["distill"] not in shown


def test_each_method_has_a_point_for_each_kind_of_harm(scores):
    scores = scores.assign(low=0.0, high=1.0)
    chart = editing_charts.fixes_and_breaks({"a run": scores}, ["lora", "creme"], "A title")
    points = [(row["fixed"], row["broken"]) for row in chart.data["values"]]
    assert points == [(1, 0), (1, 0.5)]
