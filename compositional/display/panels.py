"""Pieces that the charts of both parts share."""

from collections.abc import Sequence

import altair as alt
import pandas as pd


def colours(field: str, by_value: dict[str, str]) -> alt.Color:
    return alt.Color(f"{field}:N").scale(domain=list(by_value), range=list(by_value.values()))


def grid(
    layers: Sequence[alt.Chart], rows: pd.DataFrame, row: str, column: str
) -> alt.VConcatChart:
    """Panels in which each row has its own axes. Rows and columns keep the table's order."""
    columns = alt.Column(f"{column}:N", sort=list(rows[column].unique()))
    return alt.vconcat(
        *(
            alt.layer(*layers, data=part.drop(columns=row))
            .facet(column=columns, spacing=26)
            .properties(title=alt.Title(name, fontSize=12, color="#555555"))
            for name, part in rows.groupby(row, sort=False)
        )
    )
