"""Chapter 5's table and charts of many edits in one adapter, from `summaries.editors`."""

import altair as alt
import pandas as pd

from compositional.display import tables
from compositional.display.charts.panels import colours
from compositional.display.rich import HTML
from compositional.display.theme import BLUE, GREY, ORANGE
from compositional.twohop.experiments.editors import MAIN, TOGETHER

MEASURES = {
    "correction": "corrected",
    "paraphrase": "paraphrases right",
    "generalization": "gain on siblings",
    "others kept": "other chains kept",
    "first hop kept": "first hop kept",
    "perplexity": "rise in perplexity",
}
_LABELS = {name: editor.label for name, editor in TOGETHER.items()}
_TOOLTIP = [
    "method:N",
    *(alt.Tooltip(f"{name}:Q", format=".1%") for name in ("estimate", "low", "high")),
    "n:Q",
]
_PANELS = alt.Facet("measure:N", sort=list(MEASURES.values()))


def comparison(rows: pd.DataFrame) -> HTML:
    """A table for each source, with the main methods, one edit at a time and all together."""
    rows = rows[rows["method"].isin(MAIN) & (_largest(rows) | (rows["edits"] == 1))]

    def cell(row: pd.Series) -> str:
        if row["measure"] == "perplexity":
            return f"{100 * row['estimate']:+.1f}"
        ends = (
            "" if pd.isna(row["low"]) else f" [{100 * row['low']:.0f},\xa0{100 * row['high']:.0f}]"
        )
        return f"{100 * row['estimate']:.{int('kept' in row['measure'])}f}{ends}"

    parts = []
    for source, some in rows.groupby("source", sort=False):
        cells = some.assign(cell=some.apply(cell, axis=1)).sort_values("edits", kind="stable")
        wide = cells.pivot_table("cell", ["edits", "method"], "measure", "first", sort=False)
        wide = wide.reindex(columns=list(MEASURES)).fillna("–").rename(columns=MEASURES)
        counts = some.groupby("measure")["n"].agg(
            lambda n: "–".join(map(str, sorted({n.min(), n.max()})))
        )
        wide.loc[("", "n"), :] = counts.reindex(list(MEASURES), fill_value="0").to_numpy()
        parts.append(
            tables.table(wide.reset_index().replace({"method": _LABELS}), str(source)).data
        )
    return HTML("".join(parts))


def ablation(rows: pd.DataFrame) -> alt.FacetChart:
    """Every method of one source, with all the failures in one adapter."""
    roles = {"CREME+": BLUE, "a variant": GREY, "a control": ORANGE}
    role = {n: "a control" if e.role == "control" else "a variant" for n, e in TOGETHER.items()}
    rows = rows[_largest(rows)].assign(role=rows["method"].map(role | {"creme_plus": "CREME+"}))
    base = alt.Chart(width=165, height=alt.Step(15)).encode(
        alt.Y("method:N").sort(list(_LABELS.values())).title(None), colours("role", roles)
    )
    points = base.mark_point(filled=True, size=55).encode(
        _share(alt.X, "estimate"), tooltip=_TOOLTIP
    )
    whiskers = base.mark_rule().encode(_share(alt.X, "low"), x2="high:Q")
    title = f"What each part does, with {rows['edits'].max()} edits in one adapter"
    return _facets([whiskers, points], rows, title).resolve_scale(x="independent")


def by_edits(rows: pd.DataFrame) -> alt.FacetChart:
    """CREME and CREME+, of one source."""
    rows = rows[rows["method"].isin(["creme", "creme_plus"])]
    sizes = sorted(map(int, set(rows["edits"])))
    base = alt.Chart(width=185, height=120).encode(
        alt.X("edits:Q").title("edits in one adapter").axis(values=sizes).scale(nice=False),
        colours("method", {_LABELS["creme"]: GREY, _LABELS["creme_plus"]: BLUE}),
    )
    lines = base.mark_line(point=True).encode(_share(alt.Y, "estimate"), tooltip=_TOOLTIP)
    bands = base.mark_area(opacity=0.2).encode(_share(alt.Y, "low"), y2="high:Q")
    title = "Quality against the number of edits"
    return _facets([bands, lines], rows, title).resolve_scale(y="independent")


def _largest(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby("source")["edits"].transform("max") == rows["edits"]


def _share(channel: type[alt.X] | type[alt.Y], field: str) -> alt.X | alt.Y:
    return channel(f"{field}:Q").title(None).axis(format="~%", tickCount=3).scale(zero=False)


def _facets(layers: list[alt.Chart], rows: pd.DataFrame, title: str) -> alt.FacetChart:
    subtitle = f"{rows['source'].iloc[0]}. The 95% intervals resample bridges."
    shown = rows.drop(columns="source").replace({"measure": MEASURES, "method": _LABELS}).round(4)
    return (
        alt.layer(*layers, data=shown)
        .facet(_PANELS, columns=3, spacing=22)
        .properties(title=alt.Title(title, subtitle=subtitle), description=f"{title}. {subtitle}")
    )
