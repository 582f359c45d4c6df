"""Tables as HTML. Every value is escaped, so a model's output stays text."""

from typing import Any

import pandas as pd
from jinja2 import Environment

from compositional.core.formatting import counted
from compositional.display.rich import HTML

template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string

_TABLE = template("""<div class="scroll"><table>
{% if caption %}<caption>{{ caption }}</caption>{% endif %}
<thead><tr>{% for name in rows.columns %}<th>{{ name }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in rows.values %}
<tr>{% for value in row %}<td>{{ value }} </td>{% endfor %}</tr>
{% endfor %}</tbody></table></div>""")

# The script is in an attribute, which runs wherever the HTML is put. With autocomplete off, Back
# does not bring the words back over rows that are no longer filtered. It ignores accents, quotes
# and hyphens, and takes "chain 3" as one word, which "chain 31" does not hold.
_FILTER = template(r"""<div><label>Filter {{ what }}: <input type="search" autocomplete="off"
placeholder="" oninput="
const strokes = { ø: 'o', ł: 'l', đ: 'd', ħ: 'h', ı: 'i', ß: 'ss', æ: 'ae', œ: 'oe' };
const plain = text => text.normalize('NFKD').toLowerCase()
  .replace(/[\u0300-\u036f\u2010-\u2015\u2018-\u201f\u00ab\u00bb\u0022'-]/g, '')
  .replace(/[øłđħıßæœ]/g, letter => strokes[letter]).replace(/chain\s+(\d+)/g, 'chain#$1#');
const words = plain(this.value).split(/\s+/).filter(Boolean), box = this.closest('div');
const rows = [...box.querySelectorAll('tbody tr, details')];
for (const row of rows) {
  row.plain ??= plain([...row.querySelectorAll('td, summary, dd, p')]
    .map(each => each.textContent).join());
  row.hidden = !words.every(word => row.plain.includes(word));
}
const shown = rows.filter(row => !row.hidden).length;
box.querySelector('output').value = !words.length ? '' : !shown ? 'Nothing matches.'
  : `${shown} of ${rows.length} ${shown > 1 ? 'match' : 'matches'}.`;
"></label> <output></output>{{ content }}</div>""")
_SCROLLING = template("""<div style="max-height: 28em; overflow-y: auto">{{ content }}</div>""")


def table(rows: pd.DataFrame, caption: str = "") -> HTML:
    return HTML(_TABLE.render(rows=rows.round(4), caption=caption))


def intervals(rows: pd.DataFrame, name: str) -> HTML:
    """A table of shares, with `estimate`, `low` and `high` joined in one column, in points."""
    shown = rows.copy()
    shown[name] = [interval_text(row, points=True) for row in rows.itertuples()]
    return table(shown.drop(columns=["estimate", "low", "high"]))


def searchable(rows: pd.DataFrame) -> HTML:
    """A long table in a box that scrolls, with a filter."""
    return filtered(HTML(_SCROLLING.render(content=table(rows))), len(rows), "row")


def filtered(content: Any, count: int, noun: str) -> HTML:
    """Rows or folded entries, of which only those with all the words that the reader types show."""
    what = f"these {counted(count, noun)}" if count != 1 else f"this {noun}"
    return HTML(_FILTER.render(content=content, what=what))


def interval_text(row: Any, points: bool) -> str:
    """A row's `estimate`, with its `low` and `high` if it has them, as "34.8 [20.1, 55.0]"."""
    digits = 1 if points else 2
    factor = 100 if points else 1

    def number(value: float) -> str:
        if pd.isna(value):
            return "–"
        rounded = round(float(factor * value), digits) + 0.0  # Adding zero makes -0.0 into 0.0.
        return f"{rounded:.{digits}f}"

    if pd.isna(row.low) and pd.isna(row.high):
        return number(row.estimate)
    return f"{number(row.estimate)} [{number(row.low)},\xa0{number(row.high)}]"
