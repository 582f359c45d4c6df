"""The charts of the compositionality gap, and of an edit's tests. Each fits a phone."""

import math
import textwrap
from collections.abc import Sequence

import altair as alt
import pandas as pd

from compositional.display.charts.bars import bars
from compositional.display.charts.panels import inline
from compositional.display.theme import BLUE, GREY

_INTERVAL = ["estimate", "low", "high"]
_TOOLTIP = [alt.Tooltip(f"{name}:Q", format=".1%") for name in _INTERVAL]
_BREAK = " ␞ "  # A label is one string in the data, and the axis breaks it into lines here.
_LINE_HEIGHT = 13


def by_hops(rows: pd.DataFrame) -> alt.LayerChart:
    labels = [f"{row.hops} hops, n = {row.n:,}" for row in rows.itertuples()]
    return _gaps(rows, labels, "Of the chains whose hops the model knows.")


def by_model(rows: pd.DataFrame, known_by: str) -> alt.LayerChart:
    """With `hops`, a model has a bar for each number of them."""
    if "hops" in rows:
        labels = [f"{row.model}, {row.hops} hops, n = {row.n:,}" for row in rows.itertuples()]
        return _gaps(rows, labels, f"Of the chains that {known_by} knows.")
    subtitle = f"Of the chains that {known_by} knows, n = {rows['n'].iloc[0]:,}."
    return _gaps(rows, list(rows["model"]), subtitle)


def without_shortcuts(rows: pd.DataFrame) -> alt.LayerChart:
    subtitle = f"Of the chains that no shortcut answers, n = {rows['n'].iloc[0]:,}."
    return _gaps(rows, list(rows["model"]), subtitle)


def differences(rows: pd.DataFrame) -> alt.LayerChart:
    """Each model's gap less that of the first row, in points."""
    first, later = rows.iloc[0], rows[1:]
    shown = pd.DataFrame(
        {
            "label": [_wrapped(model) for model in later["model"]],
            "estimate": 100 * later["difference"],
            "low": 100 * later["difference_low"],
            "high": 100 * later["difference_high"],
        }
    )
    reach = max(5.0, 1.1 * shown[_INTERVAL].abs().max(axis=None))
    x = alt.X("estimate:Q").title("points; a smaller gap is to the left")
    base = alt.Chart(width=200, height=alt.Step(_row_height(shown))).encode(_label_axis(shown))
    zero = base.mark_rule(color=GREY).encode(x=alt.datum(0), y=alt.value(0), y2=alt.value("height"))
    whiskers = base.mark_rule().encode(x="low:Q", x2="high:Q")
    dots = base.mark_point(filled=True, color=BLUE, size=70, opacity=1).encode(
        x.scale(domain=[-reach, reach]).axis(tickCount=5),
        tooltip=[alt.Tooltip(f"{name}:Q", format="+.1f") for name in _INTERVAL],
    )
    return _chart(
        [zero, whiskers, dots],
        shown,
        title="The change in the gap",
        subtitle=f"Against {first['model']}, n = {first['n']:,}.",
        interval="paired 95%",
    )


def before_and_after(rows: pd.DataFrame) -> alt.LayerChart:
    """An edit's tests."""
    names = names_of_tests(rows)
    labels = [_wrapped(f"{name}, n = {n}") for name, n in zip(names, rows["n"], strict=True)]
    after = rows.assign(label=labels, when="after")
    before = after.assign(when="before", estimate=rows["before"], low=math.nan, high=math.nan)
    shown = pd.concat([before, after])[["label", "when", *_INTERVAL]]
    layers = bars(
        "estimate",
        by=_label_axis(shown),
        title="answered rightly",
        colour="when",
        palette={"before": GREY, "after": BLUE},
        grouped=True,
        whiskers=True,
        tooltip=["when:N", *_TOOLTIP],
        step=16,
    )
    subtitle = "Without the adapter, and with it."
    return _chart(layers, shown, title="The tests of the edit", subtitle=subtitle)


def names_of_tests(rows: pd.DataFrame) -> list[str]:
    """Each row's test of an edit, with its kind if it has one."""
    return [f"{row.test}, {row.kind}" if row.kind else row.test for row in rows.itertuples()]


def _gaps(rows: pd.DataFrame, labels: Sequence[str], subtitle: str) -> alt.LayerChart:
    shown = rows.assign(label=[_wrapped(label) for label in labels])[["label", *_INTERVAL]]
    layers = bars(
        "estimate",
        by=_label_axis(shown),
        title="composed prompts answered wrongly",
        whiskers=True,
        tooltip=_TOOLTIP,
        step=_row_height(shown),
        thickness=18,
    )
    return _chart(layers, shown, title="The compositionality gap", subtitle=subtitle)


def _wrapped(label: str) -> str:
    """A long label is wrapped and not cut short, since models' names often differ at the end."""
    return _BREAK.join(textwrap.wrap(label.replace(" = ", "\xa0=\xa0"), 22))


def _row_height(rows: pd.DataFrame) -> int:
    most_lines = 1 + max(label.count(_BREAK) for label in rows["label"])
    return max(30, _LINE_HEIGHT * most_lines + 6)


def _label_axis(rows: pd.DataFrame) -> alt.Y:
    """A row for each wrapped `label`, with its lines centred on the row."""
    lines = f"split(datum.label, '{_BREAK}')"
    offset = alt.ExprRef(f"-{_LINE_HEIGHT / 2} * (length({lines}) - 1)")
    axis = alt.Axis(labelExpr=lines, labelOffset=offset)
    return alt.Y("label:N", axis=axis).sort(list(rows["label"].unique())).title(None)


def _chart(
    layers: list[alt.Chart], rows: pd.DataFrame, *, title: str, subtitle: str, interval: str = "95%"
) -> alt.LayerChart:
    lines = textwrap.wrap(subtitle, 56)
    if rows["low"].notna().any():
        lines.append(f"A line is a {interval} interval.")
    return alt.LayerChart(
        layer=layers,
        data=inline(rows),
        title=alt.Title(title, subtitle=lines),
        description=" ".join([f"{title}.", *lines]),
    )
