"""The charts of the compositionality gap, and of an edit's tests. Each fits a phone."""

import textwrap

import altair as alt
import pandas as pd

from compositional.display.charts.panels import colours, inline, share
from compositional.display.theme import BLUE, GREY

_INTERVAL = [alt.Tooltip(f"{name}:Q", format=".1%") for name in ("estimate", "low", "high")]


def by_hops(rows: pd.DataFrame) -> alt.LayerChart:
    labels = [f"{row.hops} hops, n = {row.n:,}" for row in rows.itertuples()]
    return _bars(rows.assign(label=labels), "Of the chains whose hops the model knows.")


def by_model(rows: pd.DataFrame) -> alt.LayerChart:
    """With `hops`, a model has a bar for each number of them."""
    if "hops" in rows:
        labels = [f"{r.model}, {r.hops} hops, n = {r.n:,}" for r in rows.itertuples()]
        return _bars(rows.assign(label=labels), "Of the chains that every model knows.")
    subtitle = f"Of the chains that every model knows, n = {rows['n'].iloc[0]:,}."
    return _bars(rows.assign(label=rows["model"]), subtitle)


def differences(rows: pd.DataFrame) -> alt.LayerChart:
    """Each model's gap less that of the first row."""
    ends = {"estimate": "difference", "low": "difference_low", "high": "difference_high"}
    later = rows[1:].assign(label=rows["model"], **{a: 100 * rows[b] for a, b in ends.items()})
    base = _labelled(later[["label", *ends]])
    reach = max(5.0, 1.1 * later[list(ends)].abs().max(axis=None))
    x = alt.X("estimate:Q").title("points; a smaller gap is to the left")
    layers = [
        base.mark_rule(color=GREY).encode(x=alt.datum(0), y=alt.value(0), y2=alt.value("height")),
        base.mark_rule().encode(x="low:Q", x2="high:Q"),
        base.mark_point(filled=True, color=BLUE, size=70, opacity=1).encode(
            x.scale(domain=[-reach, reach]).axis(tickCount=5),
            tooltip=[alt.Tooltip(f"{name}:Q", format="+.1f") for name in ends],
        ),
    ]
    subtitle = f"Against {rows['model'].iloc[0]}, n = {rows['n'].iloc[0]:,}."
    return _titled(layers, "The change in the gap", subtitle, later, "paired 95%")


def before_and_after(rows: pd.DataFrame) -> alt.LayerChart:
    """An edit's tests."""
    names = (rows["test"] + ", " + rows["kind"]).str.removesuffix(", ")
    rows = rows.assign(label=names + ", n = " + rows["n"].astype(str))
    both = pd.concat(
        [
            rows.assign(
                when="before", estimate=rows["before"], low=float("nan"), high=float("nan")
            ),
            rows.assign(when="after"),
        ]
    )
    base = _labelled(both[["label", "when", "estimate", "low", "high"]], alt.Step(16))
    base = base.encode(alt.YOffset("when:N").scale(domain=["before", "after"]))
    bars = base.mark_bar().encode(
        share("estimate", "answered rightly"),
        colours("when", {"before": GREY, "after": BLUE}),
        tooltip=["when:N", *_INTERVAL],
    )
    lines = base.mark_rule().encode(share("low", "answered rightly"), x2="high:Q")
    return _titled(
        [bars, lines], "The tests of the edit", "Without the adapter, and with it.", rows
    )


def _bars(rows: pd.DataFrame, subtitle: str) -> alt.LayerChart:
    base = _labelled(rows[["label", "estimate", "low", "high"]])
    title = "composed prompts answered wrongly"
    bars = base.mark_bar(color=BLUE, size=18).encode(share("estimate", title), tooltip=_INTERVAL)
    lines = base.mark_rule().encode(share("low", title), x2="high:Q")
    return _titled([bars, lines], "The compositionality gap", subtitle, rows)


def _labelled(rows: pd.DataFrame, height: alt.Step | None = None) -> alt.Chart:
    """A row for each label. A long one is wrapped, since models' names often differ at the end."""
    wrapped = [textwrap.wrap(label.replace(" = ", "\xa0=\xa0"), 22) for label in rows["label"]]
    step = max(30, 13 * max(map(len, wrapped)) + 6)
    rows = rows.assign(label=[" ␞ ".join(lines) for lines in wrapped])
    lines = "split(datum.label, ' ␞ ')"
    axis = alt.Axis(labelExpr=lines, labelOffset=alt.ExprRef(f"-6.5 * (length({lines}) - 1)"))
    y = alt.Y("label:N", axis=axis).sort(list(rows["label"].unique())).title(None)
    return alt.Chart(inline(rows), width=200, height=height or alt.Step(step)).encode(y)


def _titled(
    layers: list[alt.Chart], title: str, subtitle: str, rows: pd.DataFrame, level: str = "95%"
) -> alt.LayerChart:
    lines = textwrap.wrap(subtitle, 56)
    if rows["low"].notna().any():
        lines.append(f"A line is a {level} interval.")
    description = " ".join([f"{title}.", *lines])
    return alt.LayerChart(
        layer=layers, title=alt.Title(title, subtitle=lines), description=description
    )
