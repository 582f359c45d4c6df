"""The charts of erasure and subnetworks in pretrained models. A chapter gives each its title."""

import altair as alt
import pandas as pd

from compositional.display.charts.bars import bars
from compositional.display.charts.erasure import CONDITIONS
from compositional.display.charts.panels import colours
from compositional.display.theme import BLUE, GREEN, GREY
from compositional.papers.pretrained.verdicts import accuracies

WIDTH = 280
MASKS = {"whole model": GREY, "subnetwork": BLUE, "random mask": GREEN}


def loss_increases(table: pd.DataFrame, title: str) -> alt.FacetChart:
    """A panel for each model."""

    def x(column: str) -> alt.X:
        return alt.X(f"{column}:Q").title("added loss, in nats a token").axis(tickCount=4)

    columns = ["model", "condition", "increase", "increase_low", "increase_high"]
    rows = table.loc[table["condition"] != "intact", columns].round(4)
    base = alt.Chart(width=WIDTH, height=alt.Step(20))
    base = base.encode(alt.Y("condition:N").sort(list(CONDITIONS)).title(None))
    layers = [
        base.mark_bar().encode(
            x("increase"), colours("condition", CONDITIONS).legend(None), tooltip=columns
        ),
        base.mark_rule().encode(x("increase_low"), x2="increase_high:Q"),
    ]
    return _panels(layers, rows, "model", title, "On held-out sentences, with 95% intervals.")


def erased_numbers(items: pd.DataFrame, title: str) -> alt.FacetChart:
    """A panel for each noun whose number is erased."""
    rows = accuracies(items)
    rows["panel"] = "Erasing the " + rows["noun"] + " noun's number"
    return _by_sentences(rows, CONDITIONS, title)


def masks(items: pd.DataFrame, title: str) -> alt.FacetChart:
    return _by_sentences(accuracies(items).assign(panel="Under each mask"), MASKS, title)


def _by_sentences(rows: pd.DataFrame, palette: dict[str, str], title: str) -> alt.FacetChart:
    tooltip = ["condition:N", "estimate:Q", "low:Q", "high:Q", "n:Q"]
    bar, whiskers = bars(
        "estimate",
        by="sentences",
        title="the right verb is the likelier",
        colour="condition",
        palette=palette,
        grouped=True,
        whiskers=True,
        tooltip=tooltip,
        width=WIDTH,
        step=13,
    )
    bar = bar.encode(colours("condition", palette).legend(columns=2))
    shown = rows[["panel", "sentences", "condition", "estimate", "low", "high", "n"]].round(4)
    return _panels([bar, whiskers], shown, "panel", title, "On held-out nouns, with 95% intervals.")


def _panels(
    layers: list[alt.Chart], rows: pd.DataFrame, by: str, title: str, subtitle: str
) -> alt.FacetChart:
    header = alt.Header(labelOrient="top", labelAnchor="start")
    row = alt.Row(f"{by}:N", sort=list(rows[by].unique()), header=header, title=None)
    return (
        alt.layer(*layers, data=rows)
        .facet(row=row, spacing=12)
        .properties(
            title=alt.Title(title, subtitle=subtitle),
            description=f"{title}. {subtitle}",
        )
    )
