"""Tables as HTML. Every value is escaped, so a model's output stays text."""

from typing import Any

import pandas as pd
from jinja2 import Environment

from compositional.display.rich import HTML

template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string

_TABLE = template("""<div class="scroll"><table>
{% if caption %}<caption>{{ caption }}</caption>{% endif %}
<thead><tr>{% for name in rows.columns %}<th>{{ name }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in rows.values %}
<tr>{% for value in row %}<td>{{ value }} </td>{% endfor %}</tr>
{% endfor %}</tbody></table></div>""")

_SEARCH = template("""<div><label>Filter these {{ count }} rows: <input type="search" oninput="
const words = this.value.toLowerCase().split(' ');
for (const row of this.closest('div').querySelectorAll('tbody tr'))
  row.hidden = !words.every(word => row.textContent.toLowerCase().includes(word));
"></label><div style="max-height: 28em; overflow-y: auto">{{ table }}</div></div>""")


def table(rows: pd.DataFrame, caption: str = "") -> HTML:
    return HTML(_TABLE.render(rows=rows.round(4), caption=caption))


def intervals(rows: pd.DataFrame, name: str) -> HTML:
    """A table of shares, with `estimate`, `low` and `high` joined in one column, in points."""
    joined = rows.assign(**{name: [interval_text(row, True) for row in rows.itertuples()]})
    return table(joined.drop(columns=["estimate", "low", "high"]))


def searchable(rows: pd.DataFrame) -> HTML:
    """A table that shows only the rows with all the words that the reader types."""
    return HTML(_SEARCH.render(table=table(rows), count=len(rows)))


def interval_text(row: Any, points: bool) -> str:
    estimate, low, high = (
        "–" if pd.isna(value) else f"{100 * value:.1f}" if points else f"{value:.2f}"
        for value in (row.estimate, row.low, row.high)
    )
    return f"{estimate} [{low},\xa0{high}]"
