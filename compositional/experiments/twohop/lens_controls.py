"""Where each reader can see, and what it then sees. This reads tables, and needs no torch."""

import pandas as pd

from compositional.experiments.twohop.names import LENSES
from compositional.experiments.twohop.statistics import summarise

SLACK = 0.05  # How far above chance the interval for shuffled names may begin.
_CELL = ["reader", "layer"]


def accuracy(readings: pd.DataFrame) -> pd.DataFrame:
    """For each reader, prompt and layer, how often the bridge is first, and if it is `blind`."""
    keys = ["reader", "prompt", "layer"]
    rows = summarise(readings, keys, "first").join(readings.groupby(keys)["chance"].mean(), on=keys)
    return rows.assign(blind=~_among(rows, sighted(readings)), name=rows["reader"].map(LENSES))


def sighted(readings: pd.DataFrame) -> list[tuple[str, int]]:
    """The readers and layers that pass calibration. With too few bridges for an interval, none do.

    A written name must come first at least half way from chance to always, and a shuffled one no
    more often than by chance.
    """
    written, shuffled = (readings[readings["prompt"] == name] for name in ("written", "shuffled"))
    rows = summarise(shuffled, _CELL, "first").set_index(_CELL)
    rows = rows.join(written.groupby(_CELL)[["first", "chance"]].mean())
    passes = (rows["first"] >= (1 + rows["chance"]) / 2) & (rows["low"] <= rows["chance"] + SLACK)
    return list(rows.index[passes])


def middle(rows: pd.DataFrame) -> pd.DataFrame:
    """The middle half of the layers. The table must reach the model's last few."""
    layers = sorted(set(rows["layer"]))
    depth = 2 * layers[-1] - layers[-2] if len(layers) > 1 else 0
    return rows[(rows["layer"] >= depth / 4) & (rows["layer"] < depth * 3 / 4)]


def in_sight(readings: pd.DataFrame, cells: list[tuple[str, int]]) -> pd.DataFrame:
    """The rows of those readers and layers, in the middle half."""
    rows = middle(readings)
    return rows[_among(rows, cells)]


def seen(readings: pd.DataFrame) -> pd.DataFrame:
    """By chain, whether its composed prompt holds the bridge: `bridge_seen`, and by which `reader`.

    That is the reader that best reads written names in the middle layers. The bridge must come
    first in most of those where it can see, since among so many, one would pass by chance.
    """
    rows = in_sight(readings, sighted(readings))
    best = rows[rows["prompt"] == "written"].groupby("reader")["first"].mean().astype(float)
    rows = rows[rows["reader"].isin(best.nlargest(1).index) & (rows["prompt"] == "composed")]
    found = rows.groupby("chain").agg(reader=("reader", "first"), bridge_seen=("first", "median"))
    return found.assign(bridge_seen=(found["bridge_seen"] >= 0.5).astype("boolean"))


def _among(rows: pd.DataFrame, cells: list[tuple[str, int]]) -> pd.Series:
    return pd.Series(pd.MultiIndex.from_frame(rows[_CELL]).isin(cells), rows.index, dtype=bool)
