"""Pieces that the charts of both parts share."""

from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt
import pandas as pd

from compositional.display.rich import Markdown

Figure = alt.TopLevelMixin | Markdown

_CONTROL_PICTURES: dict[int, int | str] = {code: 0x2400 + code for code in range(32)}
_CONTROL_PICTURES |= {0xFFFE: "?", 0xFFFF: "?"}

LAYER = alt.X("layer:Q").scale(nice=False).axis(tickCount=4)
LAYER_CELLS = alt.X("layer:O").axis(labelAngle=0, labelOverlap=True, labelSeparation=8)


def colours(field: str, by_value: Mapping[str, str]) -> alt.Color:
    return alt.Color(f"{field}:N").scale(domain=list(by_value), range=list(by_value.values()))


def grid(
    layers: Sequence[alt.Chart], rows: pd.DataFrame, row: str, column: str
) -> alt.VConcatChart:
    """Panels in which each row has its own axes. Rows and columns keep the table's order."""
    columns = alt.Column(f"{column}:N", sort=list(rows[column].unique()))
    panels = []
    for name, part in rows.groupby(row, sort=False):
        layered = alt.layer(*layers, data=part.drop(columns=row))
        title = alt.Title(name, fontSize=12, color="#555555")
        panels.append(layered.facet(column=columns, spacing=26).properties(title=title))
    return alt.vconcat(*panels)


def by_source(
    layers: Sequence[alt.Chart], rows: pd.DataFrame, column: str, title: str, subtitle: str
) -> Figure:
    """A row of panels for each `source`. Rounding keeps the page small."""
    if rows.empty:
        return Markdown(f"*{title}: there are no items to draw.*")
    return grid(layers, rows.round(4), "source", column).properties(
        title=alt.Title(title, subtitle=subtitle), description=f"{title}. {subtitle}"
    )


def share(field: str, title: str) -> alt.X:
    return alt.X(f"{field}:Q").title(title).scale(domain=[0, 1]).axis(format="%", tickCount=2)


def inline(rows: pd.DataFrame) -> dict[str, object]:
    """The rows as a chart's data. Altair refuses a DataFrame of over 5,000."""
    values = rows.round(4).map(printable).astype(object)
    return {"values": values.where(rows.notna(), None).to_dict("records")}


def printable(value: Any) -> Any:
    """Text with a picture for each control character, which SVG cannot hold. A token may be one."""
    return value.translate(_CONTROL_PICTURES) if isinstance(value, str) else value


def token_rows(rows: pd.DataFrame) -> pd.Series:
    """A label for each token. Its position keeps two that read alike apart."""
    shown = rows["token"].str.replace("\n", "↵").str.strip()
    return rows["position"].astype(str) + " " + shown
