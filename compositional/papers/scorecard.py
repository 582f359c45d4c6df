"""Every verdict on the two papers' claims, beside the authors' figures."""

from collections.abc import Sequence

import pandas as pd

from compositional.core.formatting import counted
from compositional.display.rich import HTML
from compositional.display.tables import template
from compositional.display.theme import VERDICTS
from compositional.experiments.twohop.study import Study
from compositional.papers.kumon2025 import cases
from compositional.papers.kumon2025 import claims as kumon_claims
from compositional.papers.kumon2025 import evidence as kumon_evidence
from compositional.papers.li2024 import claims as li_claims
from compositional.papers.li2024 import evidence as li_evidence
from compositional.papers.names import readable
from compositional.papers.recordings import Evidence
from compositional.papers.rules import Rule, overall

Papers = dict[str, dict[str, pd.DataFrame]]  # By paper and then by table, the verdicts.

EVIDENCE = {  # By table, the page of the site that shows it.
    "readings": "02_lens.html#what-was-found",
    "pushes": "03_intervention.html#what-was-found",
    "patches": "04_locating.html#what-was-found",
    "back_patches": "04_locating.html#what-was-found",
    "repairs": "05_creme.html#what-was-found",
    "accuracy": "06b_subnetworks.html#table-2-over-seeds",
    "masks": "06b_subnetworks.html#can-a-mask-teach-anything",
    "stages": "06b_subnetworks.html#across-training",
    "weights": "06b_subnetworks.html#what-the-mask-keeps",
    "calibration": "07_leace.html#what-was-found",
    "words": "07b_more_scrubbing.html#are-the-words-still-there",
    "hints": "07b_more_scrubbing.html#with-hints",
}
_ELSEWHERE = {"early": "07b_more_scrubbing.html#across-training"}  # Than the rest of its table.
_GROUPS = {
    "reproduced": "What holds",
    "not reproduced": "What does not hold",
    "inconclusive": "What is mixed or undecided",
    "not tested": "What could not be tested",
}
_SUMMARY = template("""<div class="scroll summary">
<p>Each claim has a square for each case in which it was judged:
{% for verdict, (sign, _) in looks.items() %}
<span class="tight">{{ square(verdict) }} {{ verdict }}{{ "." if loop.last else "," }}</span>
{% endfor %}</p>
{% for paper, claims in papers.items() %}
{% for verdict, heading in groups.items() if verdict in claims.verdict.values %}
<p><strong>{{ paper }}: {{ heading | lower }}</strong></p>
<ul data-verdict="{{ verdict }}">
{% for claim in claims[claims.verdict == verdict].itertuples() %}
<li>{% if claim.central %}<strong>★ Central claim:</strong> {% endif %}
<a class="claim" href="{{ claim.evidence }}">{{ claim.statement }}</a>
<span role="img" aria-label="{{ claim.why }}">
{%- for case, each in claim.cases %}{{ square(each, case) }}{% endfor %}</span></li>
{% endfor %}</ul>{% endfor %}{% endfor %}</div>""")
_SQUARE = template(
    '<span class="square" style="background: {{ colour }}" title="{{ title }}">{{ sign }}</span>'
)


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


def summary(papers: Papers) -> HTML:
    """Each claim under its one verdict, with a square for each case and a link to its evidence."""

    def square(verdict: str, case: str = "") -> HTML:
        sign, colour = VERDICTS[verdict]
        title = f"{case}: {verdict}".removeprefix(": ")
        return HTML(_SQUARE.render(sign=sign, colour=colour, title=title))

    claims = {paper: _claims(by_table) for paper, by_table in papers.items()}
    return HTML(_SUMMARY.render(papers=claims, groups=_GROUPS, looks=VERDICTS, square=square))


def in_words(papers: Papers) -> str:
    """How many of each paper's claims have each verdict."""
    outcomes = ["holds", "fails", "is mixed or undecided", "could not be tested"]
    plural = ["hold", "fail", "are mixed or undecided", "could not be tested"]
    sentences = []
    for paper, by_table in papers.items():
        counts = _claims(by_table)["verdict"].value_counts().reindex(_GROUPS, fill_value=0)
        *parts, last = [
            f"{count} {one if count == 1 else many}"
            for count, one, many in zip(counts, outcomes, plural, strict=True)
            if count
        ]
        listed = f"{', '.join(parts)} and {last}".removeprefix(" and ")
        sentences.append(f"Of {counted(counts.sum(), 'claim')} by {paper}, {listed}.")
    return " ".join(sentences)


def _claims(by_table: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each claim, with the central ones first."""
    rules = {r.statement: r for part in (li_claims, kumon_claims) for r in part.RULES.values()}
    found = []
    for statement, rows in readable(pd.concat(by_table.values())).groupby("statement", sort=False):
        rows = rows.sort_values("verdict", key=lambda v: v.map(list(VERDICTS).index), kind="stable")
        parts = rows.reindex(columns=["data", "task", "pattern", "variant"]).fillna("")
        names = [", ".join(filter(None, each)) for each in parts.values]
        rule, cases = rules[statement], list(zip(names, rows["verdict"], strict=True))
        evidence = _ELSEWHERE.get(rule.name, EVIDENCE[rule.table])
        found.append((statement, rule.central, evidence, cases, *overall(rows["verdict"])))
    columns = ["statement", "central", "evidence", "cases", "verdict", "why"]
    claims = pd.DataFrame(found, columns=columns)
    return claims.sort_values("central", ascending=False, kind="stable")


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
