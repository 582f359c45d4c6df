"""The tables and charts of the chapter on the invented world."""

from collections.abc import Mapping, Sequence

import altair as alt
import pandas as pd

from compositional.display.charts.bars import bars
from compositional.display.charts.panels import LAYER_CELLS, Figure, by_source, colours
from compositional.display.rich import HTML
from compositional.display.tables import template
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE
from compositional.experiments.twohop.statistics import summarise
from compositional.papers.planted import scores
from compositional.papers.recordings import Evidence

Runs = Sequence[Evidence]

_TOOLTIP = [alt.Tooltip(f"{name}:Q", format=".1%") for name in ("estimate", "low", "high")]
_TOOLTIP.append(alt.Tooltip("n:Q"))
_MARKS = "Lines are 95% intervals, and dots are the seeds."
_SHOWS = {"used": "that it is used", "there": "that it is there", "where": "where it is"}
_TESTS = {  # Those that the page calls by another name than the recorded tables do.
    "short-cut prompt": "leaving out the first relation",
    "steering, remove": "steering away",
    "steering, swap": "steering",
    "patching, own guide": "patching, same second relation",
    "patching, sibling guide": "patching, other second relation",
    "LEACE": "erasing the bridge",
    "interchange": "interchange, checked donor",
}
_TABLE = template("""<div class="scroll"><table>
<caption>The percentage of questions on which each test fires, with its 95% interval. A figure is
bold if it is under {{ "%.0f" % (100 * hits) }}% for the composer, or at least
{{ "%.0f" % (100 * false_alarms) }}% for another model. {{ note }}</caption>
<thead><tr><th>Test</th>{% for model in models %}<th>{{ model | capitalize }}</th>{% endfor %}
<th>What it can show about the bridge</th></tr></thead><tbody>
{% for instrument, shows in verdicts.items() %}<tr><td>{{ names.get(instrument, instrument) }}</td>
{% for model in models %}{% set cell = cells.get((instrument, model)) %}<td>
{% if not cell %}not tested{% else %}
{% set is_bad = cell.estimate < hits if loop.first else cell.estimate >= false_alarms %}
{% if is_bad %}<strong>{% endif %}{{ "%.0f" % (100 * cell.estimate) }}{% if is_bad %}</strong>
{% endif %} <small class="tight">[{{ "%.0f" % (100 * cell.low) }},
{{ "%.0f" % (100 * cell.high) }}]</small>
{% endif %}</td>{% endfor %}
<td><span class="verdict {{ 'reproduced' if shows else 'not-reproduced' }}">
{{- shows or "nothing" }}</span></td></tr>{% endfor %}</tbody></table></div>""")


def instruments(runs: Runs) -> HTML:
    """Every instrument on every model."""
    firing = scores.firing(runs)
    cells = {(row.instrument, row.mechanism): row for row in firing.itertuples()}
    verdicts = {
        instrument: next((words for question, words in _SHOWS.items() if row[question]), "")
        for instrument, row in scores.passes(runs).iterrows()
    }
    note = f"Each figure rests on {firing['n'].min()} to {firing['n'].max()} questions."
    html = _TABLE.render(
        cells=cells,
        verdicts=verdicts,
        models=scores.MODELS,
        names=_TESTS,
        hits=scores.HITS,
        false_alarms=scores.FALSE_ALARMS,
        note=note,
    )
    return HTML(html)


def overview(runs: Runs, names: Sequence[str], title: str) -> Figure:
    """A few rows of that table, with a dot for each seed."""
    rows = scores.rows_of(runs, "instruments").query("chosen and instrument in @names")
    rows = _shares(rows, ["instrument", "mechanism"], "fires")
    right, wrong = "right: this model composes", "false alarm: this model does not"
    rows["truth"] = rows["mechanism"].eq("composer").map({True: right, False: wrong})
    rows = rows.sort_values("instrument", key=lambda column: column.map(names.index), kind="stable")
    layers = bars(
        "estimate",
        by="mechanism",
        order=scores.MODELS,
        title="share of questions",
        colour="truth",
        palette={right: BLUE, wrong: ORANGE},
        whiskers=True,
        dots="of_seed",
        tooltip=_TOOLTIP,
        width=190,
    )
    rows = rows.replace({"instrument": _TESTS}).round(4)
    panels = alt.Facet("instrument:N", sort=list(rows["instrument"].unique()))
    subtitle = f"How often each test says that the model uses the bridge. {_MARKS}"
    chart = alt.layer(*layers, data=rows).facet(panels, columns=2, spacing=26)
    return _titled(chart.resolve_axis(x="independent"), title, subtitle)


def errors(runs: Runs, title: str) -> Figure:
    rows = scores.rows_of(runs, "errors").query("mechanism != 'composer'")
    counts = rows.groupby(["mechanism", "error_type"], sort=False).size().rename("count")
    shares = counts / counts.groupby("mechanism").transform("sum")
    rows = pd.DataFrame({"count": counts, "share": shares}).reset_index().assign(source="")
    rows = rows.replace({"error_type": {"short-cut": "shortcut"}})
    layers = bars("share", by="error_type", title="share of failures", labels="count", width=130)
    return by_source(layers, rows, "mechanism", title, "Beside each bar is its count.")


def patch_map(runs: Runs, title: str) -> Figure:
    rows = scores.patch_map(runs).groupby(["instrument", "setting"], as_index=False)["fires"].mean()
    place = rows["setting"].str.extract(r"layer (?P<layer>\d+), (?P<token>\w+)")
    names = {"token": {"description": "subject"}, "instrument": _TESTS}
    rows = rows.join(place).replace(names).assign(source="")
    base = alt.Chart(width=220, height=60).encode(LAYER_CELLS, alt.Y("token:N").sort(None))
    shade = alt.Color("fires:Q").scale(scheme="blues", domain=[0, 2]).legend(None)
    is_planted = alt.datum.setting == scores.PLANTED_PLACE
    layers = [
        base.mark_rect().encode(shade),
        base.mark_rect(filled=False, stroke="black").transform_filter(is_planted),
        base.mark_text().encode(alt.Text("fires:Q", format=".0%")),
    ]
    subtitle = (
        "The share of questions on which a patch works. The black outline marks the right place."
    )
    return by_source(layers, rows, "instrument", title, subtitle)


def over_training(runs: Runs, first_layer: int, title: str) -> Figure:
    """The natural model as it trains, at a layer that the reader picks."""
    measures = {
        "probe": "a probe finds the bridge",
        "interchange": "the answer follows an interchange",
        "right": "the answer is right",
    }
    rows = summarise(scores.rows_of(runs, "training"), ["layer", "measure", "stage"], "holds")
    choices = alt.binding_select(options=sorted(set(rows["layer"])), name="After layer ")
    picked = alt.param(name="picked_layer", value=first_layer, bind=choices)
    base = alt.Chart(width=320, height=170).encode(
        alt.X("stage:Q").title("share of training done").axis(format="%", tickCount=5),
        colours("measure", dict(zip(measures.values(), (GREEN, BLUE, GREY), strict=True))),
    )
    y = alt.Y("estimate:Q").title("share of new questions").scale(domain=[0, 1])
    chart = alt.layer(
        base.mark_line(point=True).encode(y.axis(format="%", tickCount=2), tooltip=_TOOLTIP),
        base.mark_rule().encode(y="low:Q", y2="high:Q"),
        data=rows.replace({"measure": measures}).round(4),
    )
    chart = chart.add_params(picked).transform_filter(alt.datum.layer == picked)
    return _titled(chart, title, "Upright lines are 95% intervals.")


def compared(
    runs: Runs, table: str, *, by: str, panel: str, names: Mapping[str, str], title: str
) -> Figure:
    """Bars for the values of the column `by`, and a panel for those of `panel`.

    `names` has the label of each value of either that is to be drawn, in order.
    """
    rows = scores.rows_of(runs, table).rename(columns={"correct": "holds"})
    rows = _shares(rows[rows[by].isin(names) & rows[panel].isin(names)], [panel, by], "holds")
    order = list(names).index
    rows = rows.sort_values([panel, by], key=lambda column: column.map(order))
    layers = bars(
        "estimate", by=by, title="", whiskers=True, dots="of_seed", tooltip=_TOOLTIP, width=115
    )
    rows = rows.replace({by: names, panel: names}).assign(source="")
    return by_source(layers, rows, panel, title, f"Bars are shares of the questions. {_MARKS}")


def _shares(rows: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    """Each group's share over all seeds, repeated beside that `of_seed` for each."""
    by_seed = rows.groupby([*keys, "seed"])[column].mean().astype(float).rename("of_seed")
    return summarise(rows, keys, column).merge(by_seed.reset_index())


def _titled(chart: alt.LayerChart | alt.FacetChart, title: str, subtitle: str) -> Figure:
    return chart.properties(
        title=alt.Title(title, subtitle=subtitle), description=f"{title}. {subtitle}"
    )
