"""The one bar chart."""

from collections.abc import Mapping, Sequence

import altair as alt

from compositional.display.charts.panels import colours, share
from compositional.display.theme import BLUE


def bars(
    value: str,
    *,
    by: str | alt.Y,
    title: str,
    order: Sequence[str] | None = None,
    colour: str | None = None,
    palette: Mapping[str, str] | None = None,
    grouped: bool = False,
    whiskers: bool = False,
    labels: str | None = None,
    dots: str | None = None,
    tooltip: Sequence[str | alt.Tooltip] = (),
    width: int = 200,
    step: int = 20,
    thickness: int | None = None,
) -> list[alt.Chart]:
    """Layers of horizontal bars, with no data yet: for `alt.layer`, `grid` or `by_source`.

    value      The column of the bars' lengths, which are shares.
    by         The column that names the rows, in `order`, or else in the table's order.
    title      The title of the value's axis.
    colour     The column whose values `palette` colours. With `grouped`, each row has a bar for
               each of those values.
    whiskers   Whether to draw a line from the column `low` to the column `high`.
    labels     A column of numbers to write beside the bars.
    dots       A column of values to draw as dots, such as each seed's.
    step       The pixels that each bar has to itself, of which it fills `thickness`.

    The layers are the bars, and then those of the whiskers, labels and dots that were asked for.
    """
    if isinstance(by, str):
        by = alt.Y(f"{by}:N").sort(None if order is None else list(order)).title(None)
    base = alt.Chart(width=width, height=alt.Step(step)).encode(by)
    if grouped:
        base = base.encode(alt.YOffset(f"{colour}:N").sort(list(palette or ())))

    size = alt.Undefined if thickness is None else thickness
    bar = base.mark_bar(color=BLUE, size=size).encode(share(value, title).stack(None))
    if colour and palette:
        bar = bar.encode(colours(colour, palette))
    if tooltip:
        bar = bar.encode(tooltip=list(tooltip))

    layers = [bar]
    if whiskers:
        layers.append(base.mark_rule().encode(share("low", title), x2="high:Q"))
    if labels:
        layers.append(
            base.mark_text(align="left", dx=3).encode(share(value, title), text=f"{labels}:Q")
        )
    if dots:
        point = base.mark_point(size=14, fill="white", stroke="black", strokeWidth=1, opacity=1)
        layers.append(point.encode(share(dots, title)))
    return layers
