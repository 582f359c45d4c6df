"""Every verdict on the two papers' claims, beside the authors' figures."""

import pandas as pd

from compositional.display.rich import HTML
from compositional.display.tables import template
from compositional.display.theme import VERDICTS
from compositional.experiments.twohop.study import Study
from compositional.papers.kumon2025 import claims as kumon_claims
from compositional.papers.kumon2025 import evidence as kumon_evidence
from compositional.papers.li2024 import claims as li_claims
from compositional.papers.li2024 import evidence as li_evidence
from compositional.papers.names import readable
from compositional.papers.recordings import Evidence
from compositional.papers.rules import Rule, overall

Verdicts = dict[str, pd.DataFrame]  # On one paper's claims, by the table that they read.

EVIDENCE = {  # By table, the page of the site that shows it.
    "readings": "02_lens.html#what-was-found",
    "interchange": "03_intervention.html#what-was-found",
    "locating": "04_locating.html#what-was-found",
    "repairs": "05_creme.html#what-was-found",
    "accuracy": "06_sget_generalization.html#one-average-three-constructions",
    "learning": "06_sget_generalization.html#does-the-mask-find-a-solution-or-learn-one",
    "mechanism": "07_leace.html#what-was-found",
    "scrubbing": "appendix.html#all-of-figure-4",
    "stages": "appendix.html#across-training",
    "stage_pairs": "appendix.html#across-training",
    "weights": "appendix.html#what-the-mask-keeps",
    "words": "appendix.html#the-word-probe",
    "hints": "appendix.html#with-hints",
    "hint_pairs": "appendix.html#with-hints",
}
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
<span role="img" aria-label="It {{ claim.tally }}.">
{%- for case, each in claim.cases %}{{ square(each, case) }}{% endfor %}</span></li>
{% endfor %}</ul>{% endfor %}{% endfor %}</div>""")
_SQUARE = template(
    '<span class="square" style="background: {{ colour }}" title="{{ title }}">{{ sign }}</span>'
)


def part_one(study: Study) -> Verdicts:
    """The verdicts on Li et al.'s claims."""
    verdicts = {}
    for table in _tables(li_claims.RULES):
        found = li_evidence.gather(study, table)
        rows = li_claims.judged(found)
        rows["model"] += [_where_it_ran(found.runs[source]) for source in rows["task"]]
        verdicts[table] = _beside_published(rows, li_claims.RULES)
    return verdicts


def part_two() -> Verdicts:
    """The verdicts on Kumon and Yanaka's claims."""
    verdicts = {}
    for table in _tables(kumon_claims.RULES):
        rows = kumon_claims.judged(table, kumon_evidence.gather(table))
        verdicts[table] = _beside_published(rows, kumon_claims.RULES)
    return verdicts


def counts(verdicts: Verdicts) -> pd.Series:
    """How many of a paper's claims have each verdict."""
    return _claims(verdicts)["verdict"].value_counts().reindex(list(VERDICTS), fill_value=0)


def summary(papers: dict[str, Verdicts]) -> HTML:
    """Each claim under its one verdict, with a square for each case and a link to its evidence."""
    claims = {paper: _claims(verdicts) for paper, verdicts in papers.items()}
    return HTML(_SUMMARY.render(papers=claims, groups=_GROUPS, looks=VERDICTS, square=_square))


def _square(verdict: str, case: str = "") -> HTML:
    sign, colour = VERDICTS[verdict]
    title = f"{case}: {verdict}" if case else verdict
    return HTML(_SQUARE.render(sign=sign, colour=colour, title=title))


def _claims(verdicts: Verdicts) -> pd.DataFrame:
    """A row for each claim, with the central ones first."""
    all_rules = [*li_claims.RULES.values(), *kumon_claims.RULES.values()]
    rules = {rule.statement: rule for rule in all_rules}
    order = list(VERDICTS).index
    found = []
    for statement, rows in readable(pd.concat(verdicts.values())).groupby("statement", sort=False):
        rows = rows.sort_values("verdict", key=lambda column: column.map(order), kind="stable")
        verdict, tally = overall(rows["verdict"])
        found.append(
            {
                "statement": statement,
                "central": rules[statement].central,
                "evidence": EVIDENCE[rules[statement].table],
                "cases": list(zip(_case_names(rows), rows["verdict"], strict=True)),
                "verdict": verdict,
                "tally": tally,
            }
        )
    return pd.DataFrame(found).sort_values("central", ascending=False, kind="stable")


def _case_names(rows: pd.DataFrame) -> list[str]:
    parts = rows.reindex(columns=["data", "task", "pattern", "variant"]).fillna("")
    return [", ".join(filter(None, case)) for case in parts.values]


def _tables(rules: dict[str, Rule]) -> list[str]:
    """Those that the paper's own claims read."""
    return list(dict.fromkeys(rule.table for rule in rules.values() if not rule.ours))


def _where_it_ran(run: Evidence) -> str:
    return f". Scale {run.about['settings']['name']}, on {run.about['hardware']} ({run.how})"


def _beside_published(rows: pd.DataFrame, rules: dict[str, Rule]) -> pd.DataFrame:
    """The paper's own claims, each with the `authors`' figure."""
    rows = rows[[not rules[name].ours for name in rows["name"]]]
    return rows.assign(authors=[rules[row["name"]].published(row) for _, row in rows.iterrows()])
