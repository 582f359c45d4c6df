"""From an interval to a verdict, and from several verdicts to one."""

import pandas as pd
import pytest

from compositional.papers import rules


@pytest.mark.parametrize(
    ("threshold", "low", "high", "verdict"),
    [
        (rules.positive(), 0.01, 0.02, "reproduced"),
        (rules.positive(), -0.1, 0.04, "not reproduced"),
        (rules.positive(), -0.1, 0.06, "inconclusive"),
        (rules.above(0.5), 0.4, 0.6, "inconclusive"),
        (rules.below(0.5), 0.6, 0.7, "not reproduced"),
        (rules.within(0.1), -0.05, 0.05, "reproduced"),
        (rules.within(0.1), -0.3, -0.2, "not reproduced"),
        (rules.within(0.1), -0.3, 0.0, "inconclusive"),
    ],
)
def test_a_threshold_judges_the_whole_interval(threshold, low, high, verdict):
    assert threshold.judge(rules.Interval((low + high) / 2, low, high, 10)) == verdict


def test_a_claims_first_row_decides_it():
    cases = {"name": ["b", "a", "b", "b"], "verdict": ["inconclusive", *["reproduced"] * 3]}
    found = rules.deciding(pd.DataFrame(cases))["verdict"]
    assert found.to_dict() == {"b": "inconclusive", "a": "reproduced"}
