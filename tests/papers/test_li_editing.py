"""Chapter 5's scores and tables of adapters."""

import pandas as pd

from compositional.papers.li2024 import editing


def scores(*rows):
    """Each row is (method, edits, estimate), for the measure "corrected"."""
    table = pd.DataFrame(rows, columns=["method", "edits", "estimate"])
    low, high = table["estimate"] - 0.1, table["estimate"] + 0.1
    return table.assign(measure="corrected", low=low, high=high, n=50)


def test_what_is_kept_is_a_share_of_what_was_right_before():
    prompts = pd.DataFrame(
        {
            "test": ["correction", "format", "specificity", "specificity", "specificity"],
            "kind": ["", "bare cloze", "same relations", "other relations", "other relations"],
            "correct_before": [False, True, True, True, False],
            "correct_after": [True, False, True, False, True],
        }
    )
    prompts = prompts.assign(method="lora", edits=1, bridge_id=0, divergence=None, tokens_read=None)
    found = editing.estimates(editing.adapter_scores(prompts)).to_dict("index")
    assert found == {
        "lora": {"corrected": 1, "zero-shot cloze": 0, "zero-shot": 0, "other chains kept": 0.5},
        "unedited": {"corrected": 0, "zero-shot cloze": 1, "zero-shot": 1, "other chains kept": 1},
    }


def test_a_table_omits_what_was_not_measured():
    found = scores(("creme_plus", 50, 0.9), ("lora", 50, 0.1))
    shown = editing.table(found, ["lora", "creme_plus"], ["corrected", "chat"]).data
    assert shown.index("10 [0") < shown.index("90 [80")
    assert "chat" not in shown


def test_sizes_of_adapter_stand_side_by_side():
    found = scores(("creme_plus", 200, 0.5), ("creme_plus", 50, 0.9), ("lora", 50, 0.1))
    shown = editing.by_size(found, "creme_plus", ["corrected"]).data
    assert shown.index("50 in an adapter") < shown.index("200 in an adapter")
    assert shown.index("90 [80") < shown.index("50 [40")
    assert "10 [0" not in shown


def test_editors_are_ranked_by_the_largest_adapter():
    found = scores(("creme", 50, 0.9), ("memit", 50, 0.7), ("creme_plus", 50, 0.5), ("lora", 5, 1))
    assert editing.best_editor(found, ["creme_plus", "lora", "memit"])["corrected"] == "MEMIT"
    assert editing.best_two(found, ["creme_plus", "memit"], "corrected") == [
        "MEMIT: 70% [60,\xa080]",
        "CREME+: 50% [40,\xa060]",
    ]
