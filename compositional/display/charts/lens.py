"""The charts of a lens's ranks and scores."""

from collections.abc import Sequence

import altair as alt
import pandas as pd

from compositional.data.chains.columns import ENTITIES
from compositional.display.charts.panels import (
    LAYER,
    LAYER_CELLS,
    Figure,
    by_source,
    colours,
    inline,
    printable,
    token_rows,
)
from compositional.display.charts.patching import centred_colour, small_title
from compositional.display.theme import BLUE, GREEN, ORANGE, PURPLE
from compositional.experiments.twohop.error_types import TOP_K

TOKENS = {"subject": "subject", "description": "description", "last": "last token"}
TARGETS = {"bridge": BLUE, "second bridge": GREEN, "third bridge": PURPLE, "answer": ORANGE}
_DISTRACTORS = {"rival_bridge": "bridge", "rival_answer": "answer"}  # What each is a control for.


def median_ranks(rows: pd.DataFrame) -> Figure:
    """Many chains, by layer. If the rows have `n`, each panel gives it."""
    panel = rows["position"].map(TOKENS).astype(str) + ": " + rows["outcome"].astype(str)
    if "n" in rows:
        panel += ", n = " + rows["n"].astype(str)
    rows = rows.drop(columns=["position", "outcome"]).assign(
        panel=panel,
        whose=["distractor" if target in _DISTRACTORS else "own" for target in rows["target"]],
        target=[_DISTRACTORS.get(target, target).replace("_", " ") for target in rows["target"]],
    )
    if "hops" in rows:
        rows["source"] += ", " + rows["hops"].astype(str) + " hops"

    drawn = {"bridge", "answer", *rows["target"]}
    lines = (
        alt.Chart(width=150 if "n" in rows else 128, height=130)
        .mark_line()
        .encode(
            LAYER,
            alt.Y("rank:Q").title("median rank").scale(type="log", reverse=True).axis(tickCount=5),
            colours("target", {name: colour for name, colour in TARGETS.items() if name in drawn}),
            alt.StrokeDash("whose:N").scale(domain=["own", "distractor"]),
            tooltip=["layer:Q", "rank:Q"],
        )
    )
    subtitle = "Higher is nearer the top of the vocabulary."
    return by_source([lines], rows, "panel", "The bridge and the answer, by layer", subtitle)


def failure(rows: pd.DataFrame, worst: int) -> alt.FacetChart:
    """One chain, with marks on the `counted` tokens, and where a bridge is in the top k there.

    Each target has its `panel`. The colours end at the rank `worst`, so that chains compare.
    """
    shown = rows.assign(token=marked_tokens(rows), target=rows["target"].str.replace("_", " "))
    shown["order"] = rows["target"].factorize()[0]
    dots = (
        alt.Chart()
        .mark_circle(size=12, color="black", opacity=1)
        .encode(LAYER_CELLS, alt.Y("token:N").sort(None))
        .transform_filter(f"datum.counted && datum.target != 'answer' && datum.rank <= {TOP_K}")
    )
    note = [
        "► A token that counts toward the best rank.",
        f"• The bridge is in the top {TOP_K} there.",
    ]
    cells = _rank_cells(label_limit=110, worst=worst)
    return (
        alt.layer(cells, dots, data=inline(shown.drop(columns="position")))
        .facet(alt.Facet("panel:N", sort=alt.EncodingSortField("order"), title=None), columns=2)
        .properties(
            title=alt.Title(note, orient="bottom", fontSize=11, fontWeight="normal"),
            description="The rank of each bridge and the answer, at each token and layer.",
        )
    )


def panel_name(target: str, name: str) -> str:
    """As "second bridge: Prague"."""
    return printable(f"{target.replace('_', ' ')}: {name}")


def worst_rank(pictures: pd.DataFrame) -> int:
    """In any of a diagnosis's pictures, whose cells are lists of ranks by layer."""
    ranks = pictures.filter(ENTITIES).stack().dropna()
    return max(2, *map(max, ranks))


def marked_tokens(rows: pd.DataFrame) -> pd.Series:
    """The mark comes first, where a label that is cut short keeps it."""
    return rows["counted"].map({True: "► ", False: ""}) + token_rows(rows)


def picture(rows: pd.DataFrame, targets: Sequence[str]) -> alt.FacetChart:
    """One prompt, with a panel for each target: its rank at each token and layer, or its score."""
    targets = [printable(target) for target in targets]
    cells = _rank_cells(label_limit=80)
    if "rank" in rows:
        measure, columns = "rank", ["token", "layer", "target", "top", "rank"]
    else:
        measure, columns = "score", ["token", "layer", "target", "score"]
        legend = alt.Legend(title="score, a cosine", orient="top", gradientLength=200)
        cells = cells.encode(
            alt.Color("score:Q", legend=legend).scale(scheme="viridis"),
            tooltip=["token:N", "layer:O", "score:Q"],
        )
    shown = rows.assign(token=token_rows(rows))[columns]
    description = f"The {measure} of {' and '.join(targets)} at each token and layer."
    return (
        cells.properties(data=inline(shown))
        .facet(alt.Facet("target:N", sort=targets, title=None), columns=1)
        .properties(description=description)
    )


def difference(rows: pd.DataFrame, first: str, second: str) -> alt.LayerChart | alt.FacetChart:
    """One prompt, and how far one target's score is above another's.

    Side by side, two panels would both brighten wherever any name of that type does.
    """
    cells = rows.assign(token=token_rows(rows)).set_index(["token", "layer"])
    one, other = (cells[cells["target"] == target] for target in (first, second))
    shown = pd.DataFrame({"difference": one["score"] - other["score"]})
    tooltip = [alt.Tooltip("token:N"), alt.Tooltip("layer:O"), alt.Tooltip("difference:Q")]
    notes = [f"Blue: {first} leads.", f"Orange: {second} leads."]
    is_ranked = "rank" in rows
    if is_ranked:
        shown = shown.assign(first=one["rank"], second=other["rank"], top=one["top"])
        tooltip += [
            alt.Tooltip("first:Q", title=printable(f"rank of {first}")),
            alt.Tooltip("second:Q", title=printable(f"rank of {second}")),
            alt.Tooltip("top:N", title="top token"),
        ]
        # One name may lead though the lens sees neither.
        notes.append(f"• The leader is in the vocabulary's top {TOP_K}.")

    place = alt.Chart(width=240, height=alt.Step(15)).encode(
        LAYER_CELLS, alt.Y("token:N").sort(None).title(None).axis(labelLimit=80)
    )
    measure = "difference in logits" if is_ranked else "difference in cosines"
    layers = [
        place.mark_rect().encode(centred_colour(shown, "difference", measure), tooltip=tooltip)
    ]
    if is_ranked:
        dots = place.mark_circle(size=14, color="black", stroke="white", strokeWidth=0.5, opacity=1)
        layers.append(dots.transform_filter(f"min(datum.first, datum.second) <= {TOP_K}"))
    return alt.layer(*layers, data=inline(shown.reset_index())).properties(
        title=small_title(f"{first} against {second}", *notes),
        description=printable(f"The score of {first} less that of {second}, by token and layer."),
    )


def _rank_cells(label_limit: int, worst: int | None = None) -> alt.Chart:
    domain = [1, worst] if worst else alt.Undefined
    return (
        alt.Chart(width=240, height=alt.Step(15))
        .mark_rect()
        .encode(
            LAYER_CELLS,
            alt.Y("token:N").sort(None).title(None).axis(labelLimit=label_limit),
            alt.Color("rank:Q")
            .scale(type="log", scheme="viridis", reverse=True, domain=domain)
            .legend(title="rank, where 1 is the top", orient="top", gradientLength=200),
            tooltip=["token:N", "layer:O", "rank:Q", alt.Tooltip("top:N", title="top token")],
        )
    )
