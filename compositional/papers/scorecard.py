"""Every verdict on the two papers' claims, beside the authors' figures."""

from collections.abc import Sequence

import altair as alt
import pandas as pd

from compositional.display.charts.panels import colours
from compositional.display.theme import VERDICTS
from compositional.papers.kumon2025 import cases
from compositional.papers.kumon2025 import claims as kumon_claims
from compositional.papers.kumon2025 import evidence as kumon_evidence
from compositional.papers.li2024 import claims as li_claims
from compositional.papers.li2024 import evidence as li_evidence
from compositional.papers.names import readable
from compositional.papers.recordings import Evidence
from compositional.papers.rules import Rule
from compositional.twohop.experiments.study import Study

_LABELS = [rule.label for part in (li_claims, kumon_claims) for rule in part.RULES.values()]


def part_one(study: Study) -> dict[str, pd.DataFrame]:
    """By table, the verdicts on Li et al.'s claims."""
    verdicts = {}
    for table in _tables(li_claims.RULES):
        found = li_evidence.gather(study, table)
        rows = li_claims.judged(found)
        verdicts[table] = _described(rows, li_claims.RULES, [found.runs[t] for t in rows["task"]])
    return verdicts


def part_two() -> dict[str, pd.DataFrame]:
    """By table, the verdicts on Kumon and Yanaka's claims."""
    verdicts = {}
    for table in _tables(kumon_claims.RULES):
        if table in cases.TABLES:  # These pool many runs, which their chapter lists.
            rows = kumon_claims.judged(table, cases.gather(table))
            verdicts[table] = _described(rows, kumon_claims.RULES)
        else:
            rows = kumon_claims.judged(table, found := kumon_evidence.gather(table))
            verdicts[table] = _described(rows, kumon_claims.RULES, [found] * len(rows))
    return verdicts


def chart(papers: dict[str, dict[str, pd.DataFrame]]) -> alt.HConcatChart:
    """A square for each case in which a claim was judged."""
    panels = []
    for title, by_table in papers.items():
        rows = readable(pd.concat(by_table.values()))
        rows["claim"] = rows["label"]
        parts = rows.reindex(columns=["data", "task", "pattern", "variant"]).fillna("")
        rows["case"] = [", ".join(filter(None, each)) for each in parts.values]
        rows["sign"] = [VERDICTS[verdict][0] for verdict in rows["verdict"]]
        rows = rows.sort_values("verdict", key=lambda v: v.map(list(VERDICTS).index), kind="stable")
        rows["place"] = rows.groupby("claim").cumcount()
        shown = ["claim", "case", "verdict", "note"]
        base = alt.Chart(rows[[*shown, "sign", "place"]], width=alt.Step(14), height=alt.Step(16))
        base = base.encode(
            alt.X("place:O").title("a square for each case").axis(labels=False, ticks=False),
            alt.Y("claim:N").sort(_LABELS).title(None).axis(ticks=False),
            tooltip=[f"{name}:N" for name in shown],
        )
        fills = colours("verdict", {verdict: colour for verdict, (_, colour) in VERDICTS.items()})
        layers = base.mark_rect(stroke="white").encode(fills), base.mark_text().encode(text="sign")
        panels.append(alt.layer(*layers, title=alt.Title(title, fontSize=12)))
    return alt.hconcat(*panels).properties(
        description="For each claim of the two papers, its verdict in each case."
    )


def _tables(rules: dict[str, Rule]) -> list[str]:
    return list(dict.fromkeys(rule.table for rule in rules.values() if not rule.ours))


def _described(
    rows: pd.DataFrame, rules: dict[str, Rule], runs: Sequence[Evidence] = ()
) -> pd.DataFrame:
    """The paper's own claims, each with the authors' figure, and with where its model ran."""
    where = [
        f". Scale {r.about['settings']['name']}, on {r.about['hardware']} ({r.how})" for r in runs
    ]
    authors = [rules[claim["name"]].published(claim) for _, claim in rows.iterrows()]
    rows = rows.assign(authors=authors, model=rows["model"] + (where or ""))
    return rows[[not rules[name].ours for name in rows["name"]]]
