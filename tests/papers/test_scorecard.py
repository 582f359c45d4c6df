"""The scorecard gives each claim the verdict of one case, and links to the cell that shows it."""

import json
import math
import re
from pathlib import Path

import pandas as pd
import pytest

from compositional.core.intervals import Interval
from compositional.display import chapters
from compositional.papers import rules, scorecard
from compositional.papers.kumon2025 import claims as kumon_claims
from compositional.papers.li2024 import claims as li_claims
from compositional.papers.rules import Finding

BOOK = Path(__file__).parents[2] / "book"
THEIR_RULES = [
    rule for paper in (li_claims, kumon_claims) for rule in paper.RULES.values() if not rule.ours
]


def cases(*findings, **fields):
    """One claim that needs over 10 points, with a case for each finding."""
    rule = rules.Rule(
        name="helps, much",
        statement="It helps.",
        statistic="the gain",
        table="accuracy",
        measure=lambda _: findings,
        threshold=rules.above(0.1),
        **{"central": True} | fields,
    )
    rows = rules.judge({rule.name: rule}, "accuracy", [rules.Slice("a", "", "b", pd.DataFrame())])
    return rows.assign(rule=[rule] * len(rows), published="7 points", case=rows["variant"])


def text(table):
    return " ".join(re.sub(r"<.*?>", " ", table.data).split())


def test_the_first_case_decides_however_many_others_disagree():
    failing = [Finding(Interval(0.0, -0.02, 0.02, 50), "", name) for name in ("second", "third")]
    first = Finding(Interval(0.3, 0.2, 0.4, 50), "", "first")
    table = scorecard.table(cases(first, *failing), "", central=True)
    assert re.findall(r'class="verdict [\w-]+">(.*?)<', table.data) == ["reproduced"]
    row = "+30.0 points (+20.0 to +40.0) reproduced The claim needs over +10 points."
    assert row in text(table)
    assert "Second: 0.0 points (−2.0 to +2.0), not reproduced" in text(table)
    assert "verdicts are not all the same" in text(table)
    assert 'href="06_sget_generalization.html#claim-helps-much"' in table.data


def test_a_verdict_that_the_interval_did_not_decide_gives_its_reason():
    unmeasured = Interval(math.nan, math.nan, math.nan, 0)
    found = cases(Finding(unmeasured, "It has no items.", "first", overruled="not tested"))
    assert "not tested A further check decides this. It has no items." in text(
        scorecard.table(found, "", central=True)
    )


def test_a_share_is_in_percent_and_our_own_claims_are_left_out():
    finding = Finding(Interval(0.3, 0.2, 0.4, 50), "", "first")
    minor = cases(finding, central=False, is_share=True)
    assert "30.0% (20.0% to 40.0%)" in text(scorecard.table(minor, "", central=False))
    assert scorecard.table(minor, "", central=True) is None
    assert scorecard.table(cases(finding, ours=True), "", central=True) is None


@pytest.mark.parametrize("rule", THEIR_RULES, ids=lambda rule: rule.name)
def test_a_claims_link_lands_on_one_cell(rule):
    page, anchor = scorecard.link(rule).split(".html#")
    notebook = json.loads((BOOK / f"{page}.ipynb").read_text(encoding="utf-8"))
    assert sum(anchor in chapters.anchors(cell) for cell in notebook["cells"]) == 1
