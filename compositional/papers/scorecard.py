"""Each claim of the two papers, with the authors' figure, ours, and its one verdict."""

from typing import Any

import pandas as pd

from compositional.display.chapters import claim_anchor
from compositional.display.rich import HTML
from compositional.display.tables import template
from compositional.experiments.twohop.study import Study
from compositional.papers.kumon2025 import claims as kumon_claims
from compositional.papers.kumon2025 import evidence as kumon_evidence
from compositional.papers.li2024 import claims as li_claims
from compositional.papers.li2024 import evidence as li_evidence
from compositional.papers.names import readable
from compositional.papers.rules import Rule, deciding

_CHAPTERS = {  # By table. The appendix shows the claims that read any other.
    "hops": "01_error_taxonomy",
    "readings": "02_lens",
    "interchange": "03_intervention",
    "locating": "04_locating",
    "repairs": "05_creme",
    "accuracy": "06_sget_generalization",
    "learning": "06_sget_generalization",
    "mechanism": "07_leace",
}
_TABLE = template("""<div class="scroll"><table><caption>{{ caption }}</caption>
<thead><tr><th>Claim</th><th>Published</th><th>Ours</th><th>Verdict</th></tr></thead><tbody>
{% for claim, others in claims %}
<tr data-claim="{{ claim.name }}">
<td><a class="claim" href="{{ link(claim.rule) }}"><strong>{{ claim.statement }}</strong></a>
<div style="font-weight: normal">Our measure: {{ claim.statistic }}
{%- if claim.variant %} ({{ claim.variant }}){% endif %}.
<details><summary>
{%- if not others %}Details
{%- elif others | rejectattr("verdict", "eq", claim.verdict) | list %}Details, and other cases
(their verdicts are not all the same)
{%- else %}Details, and other cases{% endif %}</summary>
<p>{{ claim.note }}</p>
<p>The deciding case: {{ claim.case }}, with n = {{ claim.n }}. Its brackets hold the
{{ claim.interval }}. Its model: {{ claim.model }}.</p>
{% if others %}<ul>{% for other in others %}
<li>{{ other.case[0] | upper }}{{ other.case[1:] }}
{%- if other.case == claim.case %} ({{ other.model }}){% endif %}:
{{ figure(other) }} {{ interval(other) }}, <em>{{ other.verdict }}</em>.
{% if other.published != claim.published %}Published: {{ other.published }}.{% endif %}</li>
{% endfor %}</ul>{% endif %}
</details></div></td>
<td>{{ claim.published }}</td>
<td><span class="tight">{{ figure(claim) }}</span>
<span class="tight">{{ interval(claim) }}</span></td>
<td><span class="verdict {{ claim.verdict | replace(" ", "-") }}">{{ claim.verdict }}</span>
<div>{{ reason(claim) }}</div></td></tr>
{% endfor %}</tbody></table></div>""")


def part_one(study: Study) -> pd.DataFrame:
    """A row for each case of each claim that reads the same tables as Li et al.'s claims."""
    tables = _tables(li_claims.RULES)
    rows = pd.concat(li_claims.judged(li_evidence.gather(study, table)) for table in tables)
    return _described(rows, li_claims.RULES, case=rows[["task", "variant"]])


def part_two() -> pd.DataFrame:
    """The same for Kumon and Yanaka."""
    tables = _tables(kumon_claims.RULES)
    rows = pd.concat(kumon_claims.judged(table, kumon_evidence.gather(table)) for table in tables)
    case = readable(rows[["task", "data", "pattern", "variant"]])
    return _described(rows, kumon_claims.RULES, case=case)


def table(cases: pd.DataFrame, caption: str, *, central: bool) -> HTML | None:
    """The paper's main claims, or else its minor ones, if it has any.

    Each has the figures of its deciding case, with its other cases folded beneath.
    """
    claims = []
    for claim in deciding(cases).itertuples():
        if claim.rule.central == central and not claim.rule.ours:
            _, *others = cases[cases["name"] == claim.name].itertuples()
            claims.append((claim, others))
    if not claims:
        return None
    helpers = {"link": link, "figure": _figure, "interval": _interval, "reason": _reason}
    return HTML(_TABLE.render(claims=claims, caption=caption, **helpers))


def link(rule: Rule) -> str:
    """To the cell of the site that shows the claim."""
    return f"{_CHAPTERS.get(rule.table, 'appendix')}.html#{claim_anchor(rule.name)}"


def _figure(case: Any) -> str:
    """A row's estimate, with its unit."""
    if pd.isna(case.estimate):
        return "not measured"
    return _amount(case.estimate, case.rule)


def _interval(case: Any) -> str:
    if pd.isna(case.low):
        return ""
    return f"({_number(case.low, case.rule)} to {_number(case.high, case.rule)})"


def _reason(case: Any) -> str:
    """What the claim needed, or the rule's own note where the interval did not decide."""
    rule = case.rule
    if pd.isna(case.low) or rule.threshold.judge(case) != case.verdict:
        return f"A further check decides this. {case.note}"
    low, high = rule.threshold.passes
    negligible, _ = rule.threshold.possible
    if case.verdict == "not reproduced" and negligible != low:
        return f"The interval rules out even {_amount(negligible, rule, 'g')}."
    if high is None:
        return f"The claim needs over {_amount(low, rule, 'g')}."
    if low is None:
        return f"The claim needs under {_amount(high, rule, 'g')}."
    return f"The claim needs from {_number(low, rule, 'g')} to {_amount(high, rule, 'g')}."


def _amount(value: float, rule: Rule, digits: str = ".1f") -> str:
    number = _number(value, rule, digits)
    return number if rule.is_share else f"{number} {rule.unit}"


def _number(value: float, rule: Rule, digits: str = ".1f") -> str:
    if rule.unit != "points":
        return f"{value:z.2f}".replace("-", "−")
    if rule.is_share:
        return f"{100 * value:z{digits}}%"
    sign = "+" if round(value, 3) else ""
    return f"{100 * value:{sign}z{digits}}".replace("-", "−")


def _tables(rules: dict[str, Rule]) -> list[str]:
    """Those that the paper's own claims read."""
    return list(dict.fromkeys(rule.table for rule in rules.values() if not rule.ours))


def _described(rows: pd.DataFrame, rules: dict[str, Rule], case: pd.DataFrame) -> pd.DataFrame:
    """Each row with its `rule`, the `published` figure, and its `case` in words."""
    return rows.assign(
        rule=[rules[name] for name in rows["name"]],
        published=[rules[row["name"]].published(row) for _, row in rows.iterrows()],
        case=[", ".join(filter(None, parts)) for parts in case.to_numpy()],
    ).reset_index(drop=True)
