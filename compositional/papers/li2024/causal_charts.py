"""The charts of chapters 3 and 4. Each is of the held-out bridges, and rings what is judged."""

import altair as alt
import pandas as pd

from compositional.display.charts.panels import LAYER, Figure, by_source, colours
from compositional.display.charts.patching import SITES
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE
from compositional.experiments.twohop.lens_controls import middle
from compositional.experiments.twohop.statistics import summarise
from compositional.papers.li2024 import effects, summaries
from compositional.papers.li2024.claims import DIRECTIONS, POSITIONS
from compositional.papers.li2024.evidence import Compared

_INTERVAL = [alt.Tooltip(f"{name}:Q", format=".3~f") for name in ("estimate", "low", "high", "n")]
_NOTE = "Shaded: the middle layers. Whiskers: 95% intervals."


def pushes(found: Compared, prompt: str) -> Figure:
    """`prompt` is "written" or "composed"."""
    keys = ["source", "prompt", "arm", "direction", "layer"]
    rows = effects.held_out(effects.pushed(found.live))
    rows = summarise(rows[rows["prompt"] == prompt], [*keys, "blind"], "effect")
    judged = pd.concat(effects.pushing(found.live, arm) for arm in ("remove", "swap"))
    rows = summaries.marked(rows, judged, keys).replace({"direction": DIRECTIONS})
    colour = colours("direction", dict(zip(DIRECTIONS.values(), (GREY, BLUE, GREEN), strict=True)))
    subtitle = f"{_NOTE} Hollow: fails calibration."
    title = f"Pushing the bridge in the {prompt} prompt"
    return _by_layer(rows, "arm", colour, "effect, in nats", title, subtitle)


def patches(found: Compared) -> Figure:
    keys = ["source", "guide", "position", "site", "layer"]
    rows = effects.held_out(effects.steady(found.live))
    rows = summarise(rows.assign(points=100 * rows["gain"]), keys, "points")
    judged = pd.concat(part for at in POSITIONS for part in effects.attending(found.live, at))
    rows = summaries.marked(rows, judged, keys).assign(blind=False).replace({"site": SITES})
    places = zip(rows.pop("guide"), rows.pop("position"), strict=True)
    rows["patch"] = [f"{guide} guide, {POSITIONS[at]}" for guide, at in places]
    colour = colours("site", dict(zip(SITES.values(), (GREY, BLUE, ORANGE), strict=True)))
    return _by_layer(rows, "patch", colour, "gain, in points", "Patching from a guide", _NOTE)


def back_patches(found: Compared) -> Figure:
    keys = ["source", "position", "arm", "early", "late"]
    rows = summarise(effects.held_out(effects.steady(found.live)), keys, "mended")
    rows = summaries.marked(rows, pd.concat(effects.mending(found.live)), keys)
    rows["source"] = [f"At the {POSITIONS[at]}" for at in rows.pop("position")]
    base = alt.Chart(width=128, height=110).encode(
        alt.X("late:O").title("from layer").axis(labelAngle=0), alt.Y("early:O").title("into layer")
    )
    share = alt.Color("estimate:Q").scale(scheme="blues", domain=[0, 2]).legend(None)
    layers = [
        base.mark_rect().encode(share, tooltip=["arm:N", "late:O", "early:O", *_INTERVAL]),
        base.mark_rect(filled=False, stroke="black").transform_filter("datum.judged"),
        base.mark_text().encode(alt.Text("estimate:Q", format=".0%")),
    ]
    subtitle = "The share of steady failures that are mended. Boxes: what is judged."
    return by_source(layers, rows, "arm", "Back-patching", subtitle)


def released_intervention(found: Compared) -> Figure:
    rows = summaries.arms(found.rows, ["prompt"])
    base = alt.Chart(width=280, height=110).encode(
        LAYER, colours("condition", {"treatment": BLUE, "control": ORANGE})
    )
    title = "change in probability"
    bands = base.mark_area(opacity=0.2).encode(alt.Y("low:Q").title(title), y2="high:Q")
    lines = base.mark_line(point=True).encode(alt.Y("estimate:Q").title(title), tooltip=_INTERVAL)
    subtitle = (
        "The answer's probability after the bridge's logits are lowered. Bands: 95% intervals."
    )
    return by_source([bands, lines], rows, "prompt", "The release's intervention", subtitle)


def _by_layer(
    rows: pd.DataFrame, panel: str, colour: alt.Color, measure: str, title: str, subtitle: str
) -> Figure:
    layers = middle(rows)["layer"] if len(rows) else rows["layer"]
    rows = rows.assign(start=layers.min() - 0.5, end=layers.max() + 0.5)
    base = alt.Chart(width=560 // max(rows[panel].nunique(), 2) - 12, height=140)
    y = alt.Y("estimate:Q").title(measure)
    shade = base.mark_rect(color="#f0f0f0").encode(
        alt.X("min(start):Q").title("layer"), x2="max(end):Q"
    )
    points = base.mark_point(size=25, opacity=1).encode(LAYER, y, colour, tooltip=_INTERVAL)
    marks = [
        shade,
        base.mark_line().encode(LAYER, y, colour),
        base.mark_rule().encode(LAYER, alt.Y("low:Q").title(measure), alt.Y2("high:Q"), colour),
        points.mark_point(size=25, opacity=1, fill="white").transform_filter("datum.blind"),
        points.mark_circle(size=25, opacity=1).transform_filter("!datum.blind"),
        base.mark_point(color="black", size=120).encode(LAYER, y).transform_filter("datum.judged"),
    ]
    subtitle += " Rings: what is judged." * bool(rows["judged"].any())
    return by_source(marks, rows, panel, title, subtitle)
