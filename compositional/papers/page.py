"""What every chapter puts on its page: where it ran, its tables, and its verdicts."""

from collections.abc import Callable, Iterable
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from compositional.core import formatting
from compositional.core.arguments import scale_name
from compositional.core.hardware import choose
from compositional.display import tables, theme
from compositional.display.rich import HTML, Markdown
from compositional.papers.names import readable
from compositional.papers.recordings import Evidence

if TYPE_CHECKING:
    from compositional.models.pretrained.model import Model

UNSOLVED = "Write the function above, and run both cells again."

_CLAIMS = tables.template(
    """<div class="scroll">{% for statement, rows in claims.groupby("statement", sort=False) %}
<table><caption><strong>{{ statement }}</strong><br>
Statistic: {{ rows.statistic.iloc[0] }}, in {{ rows.unit.iloc[0] }},
with its {{ rows.interval.iloc[0] }}.
</caption>
<thead><tr><th>Case</th>{% if "authors" in rows %}<th>The authors</th>{% endif %}
<th>Statistic</th><th>Verdict</th><th>Beside it</th></tr></thead>
<tbody>{% for claim in rows.itertuples() %}
<tr><td>{{ claim.case }}</td>{% if "authors" in rows %}<td>{{ claim.authors }}</td>{% endif %}
<td class="tight">{{ claim.figure }}<br>n = {{ claim.n }}</td>
<td><span class="verdict {{ claim.verdict | replace(" ", "-") }}">{{ claim.verdict }}</span>
</td><td>{{ claim.note }}</td></tr>
{% endfor %}</tbody></table>{% endfor %}
{% for task, model in claims[["task", "model"]].drop_duplicates().values %}
<div><small>{{ task }}: {{ model }}.</small></div>
{% endfor %}</div>"""
)
_FOLDED = tables.template("<details><summary>{{ summary }}</summary>{{ table }}</details>")


def begin(model: "Model | None" = None, *, recorded: bool = False) -> Markdown:
    """Give charts the book's look, and say at what scale and on what hardware the page runs.

    A page is `recorded` if at some scale its tables are read from records.
    """
    theme.enable()
    scale = scale_name()
    hardware = model.hardware if model else choose()
    text = f"*This page was built with the book's `{scale}` settings, on {hardware}.*"
    if recorded:
        text += " *Each table and chart says whether it was computed then, or recorded before.*"
    if model:
        whose = "Part I's" if recorded else "The"
        text += f" *{whose} model is {escape(model.describe())}.*"
    if scale == "quick":
        text += (
            "\n\n**A `quick` build only shows that every cell runs. It uses small models and"
            " few items, so its figures say nothing about the paper.**"
        )
    return Markdown(text)


def say(*paragraphs: str) -> Markdown:
    """Prose with computed values in it. An empty paragraph is dropped."""
    return Markdown("\n\n".join(paragraph for paragraph in paragraphs if paragraph))


def share(row: Any) -> str:
    """A row's `estimate`, `low` and `high`, as "38% (95% interval 20% to 55%)"."""
    return "not measured" if pd.isna(row.estimate) else formatting.percent(row)


def effect(row: Any, unit: str = "points") -> str:
    """The same for a change, as "+12 points (95% interval +8 to +16)". Nats keep a decimal."""

    def number(value: float) -> str:
        text = f"{100 * value:+.0f}" if unit == "points" else f"{value:+.1f}"
        return text.replace("-", "−") if float(text) else "0"

    if pd.isna(row.estimate):
        return "not measured"
    estimate = number(row.estimate)
    size = f"{estimate} point" if estimate in ("+1", "−1") else f"{estimate} {unit}"
    if pd.isna(row.low):
        return size
    return f"{size} (95% interval {number(row.low)} to {number(row.high)})"


def exercise(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Let an exercise's check be run on a stub. What the check returns is shown."""

    def attempt(function: Any) -> Any:
        try:
            shown = check(function)
        except NotImplementedError:
            return Markdown(UNSOLVED)
        return Markdown("The check passes.") if shown is None else shown

    return attempt


def table(rows: pd.DataFrame, caption: str = "") -> HTML:
    """With its codes written out, as all the tables here are."""
    return tables.table(readable(rows), caption)


def intervals(rows: pd.DataFrame, name: str) -> HTML:
    return tables.intervals(readable(rows), name)


def searchable(rows: pd.DataFrame) -> HTML:
    return tables.searchable(readable(rows))


def recorded_runs(runs: Iterable[Evidence]) -> HTML:
    """What made each of Part I's runs that is recorded."""
    rows = [run.about for run in runs if run.how == "recorded"]
    return table(pd.DataFrame(rows, columns=["model", "command", "commit", "seed", "hardware"]))


def sources(found: Evidence) -> HTML:
    """What made each of the runs that a table pools."""
    names = {"data": "Data", "command": "Command", "commit": "Commit", "hardware": "Hardware"}
    rows = pd.DataFrame(found.about["runs"]).reindex(columns=[*names, "seeds"])
    rows["seeds"] = [", ".join(map(str, seeds)) for seeds in rows["seeds"]]
    rows = rows.fillna({"command": "computed in this build", "commit": ""})
    summary = f"The {len(rows)} runs behind this, with their commands"
    if len(rows) == 1:
        summary = "The run behind this, with its command"
    shown = tables.table(rows.rename(columns=names | {"seeds": "Seeds"}))
    return folded(summary, shown)


def folded(summary: str, shown: HTML) -> HTML:
    """A table that the reader opens."""
    return HTML(_FOLDED.render(summary=summary, table=shown))


def verdicts(claims: pd.DataFrame) -> HTML:
    """Each claim, with a row for each case in which it was judged."""
    rows = readable(claims)
    if "data" in rows:
        rows["task"] = rows["data"] + ", " + rows["task"]
    detail = (rows["pattern"] + ", " + rows["variant"]).str.strip(", ")
    cases = (rows["task"] + ", " + detail).str.rstrip(", ")
    figures = [tables.interval_text(row, row.unit == "points") for row in claims.itertuples()]
    return HTML(_CLAIMS.render(claims=rows.assign(case=cases, figure=figures)))
