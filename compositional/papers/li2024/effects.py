"""Each claim's effect on each item, at a setting that the validation bridges chose.

A function takes one run's table, and gives its rows on the *other* bridges at that setting, with
the column `effect`. Only settings that pass calibration are open, and with none there are no rows.
The rules and the charts both call these, so a verdict's figure is the one that its chart rings.
"""

import math

import numpy as np
import pandas as pd

from compositional.experiments.twohop import lens_controls as calibration
from compositional.experiments.twohop.lens_controls import middle
from compositional.experiments.twohop.names import READING_AHEAD

DOUBLING = math.log(2)  # The smallest change in a log-probability that matters.
TEN_POINTS = 0.1  # The same, for a share.
CONTROLS = ["short-cut", "other relation"]
CELL = ["reader", "layer"]
PAIR = ["position", "early", "late"]


def held_out(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[~rows["validation"].astype(bool)]


def chosen(rows: pd.DataFrame, settings: list[str], column: str = "effect") -> pd.DataFrame:
    """The held-out rows, at the setting where the validation bridges score highest."""
    rows = rows.dropna(subset=column)
    scores = rows[rows["validation"].astype(bool)].groupby(settings)[column].mean().astype(float)
    return held_out(rows).merge(scores.nlargest(1).reset_index()[settings])


def surfacing(readings: pd.DataFrame) -> pd.DataFrame:
    rows = _held(readings)
    return chosen(rows.assign(effect=rows["first"] - rows["chance"]), CELL)


def itself(readings: pd.DataFrame) -> pd.DataFrame:
    rows = _held(readings)
    return chosen(rows.assign(effect=rows["same_answer"] - 0.5), CELL)


def hopping(readings: pd.DataFrame) -> pd.DataFrame:
    """Against the stronger of the two controls. Each prompt's `first` is in a column."""
    keys = ["chain", "bridge_id", "validation", *CELL]
    rows = _in_sight(readings).pivot(index=keys, columns="prompt", values="first")
    rows = rows.reindex(columns=["composed", *CONTROLS]).astype(float).dropna().reset_index()
    means = rows.groupby(["validation", *CELL])[CONTROLS].transform("mean")
    control = rows[CONTROLS[0]].where(means[CONTROLS[0]] >= means[CONTROLS[1]], rows[CONTROLS[1]])
    return chosen(rows.assign(effect=rows["composed"] - control), CELL)


def predicting(readings: pd.DataFrame) -> pd.DataFrame:
    """The mean is how much more often the `stronger` half of a pair of relations is `right`."""
    rows = _composed(readings)
    pairs = rows.groupby(["validation", *CELL, "relations"])
    side = np.sign((rows["strength"] - pairs["strength"].transform("median")).astype(float))
    above = rows["right"] - pairs["right"].transform("mean")
    rows = rows.assign(effect=2 * side * above, stronger=side > 0)
    return chosen(rows[side != 0], CELL)  # A middle chain is in neither half.


def pushed(pushes: pd.DataFrame) -> pd.DataFrame:
    """Every push, with its `effect`, and whether its direction is `blind` at that layer.

    A control that moves the wrong way counts as no push, so it cannot make an effect by falling.
    """
    sign = np.where(pushes["arm"] == "swap", 1, -1)
    rows = pushes.assign(moved=sign * pushes["treatment"], too=sign * pushes["control"])
    mean = rows.groupby(["validation", "prompt", "arm", "direction", "layer"])["too"]
    rows["effect"] = rows["moved"] - rows["too"] * (mean.transform("mean") > 0)
    written = held_out(rows[rows["prompt"] == "written"]).groupby(["direction", "layer"])["effect"]
    rows = rows.join(written.mean().rename("calibration"), on=["direction", "layer"])
    return rows.assign(blind=~(rows["calibration"] >= DOUBLING)).drop(columns=["moved", "too"])


def pushing(pushes: pd.DataFrame, arm: str) -> pd.DataFrame:
    rows = middle(pushed(pushes))
    rows = rows[(rows["prompt"] == "composed") & (rows["arm"] == arm) & ~rows["blind"]]
    return chosen(rows, ["direction", "layer"])


def mending(back_patches: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The back-patch, and its control, each at its own best place and pair of layers."""
    rows = steady(back_patches).assign(mended=lambda rows: rows["mended"].astype(float))
    written = held_out(rows[rows["arm"] == "written"]).groupby(PAIR)["mended"].mean()
    rows = rows.merge(written[written >= 2 * TEN_POINTS].reset_index()[PAIR])
    patch, control = (
        chosen(rows[rows["arm"] == arm], PAIR, "mended") for arm in ("back-patch", "random")
    )
    by_chain = control.set_index("chain")["mended"]
    return patch.assign(effect=patch["mended"] - patch["chain"].map(by_chain)), control


def attending(patches: pd.DataFrame, position: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Attention and the MLP, each at its own best middle layer, from the chain's own guide."""
    rows = steady(patches)
    rows = rows[(rows["guide"] == "own") & (rows["position"] == position)]
    stream = held_out(rows[rows["site"] == "resid_post"]).groupby("layer")["gain"].mean()
    rows = middle(rows) if (stream >= TEN_POINTS).any() else rows[:0]
    attention, mlp = (
        chosen(rows[rows["site"] == site], ["layer"], "gain") for site in ("attn_out", "mlp_out")
    )
    # Attention must help, and help more than the MLP: beating a harmful patch is no sign.
    helps = attention["chain"].map(mlp.set_index("chain")["gain"]) * (mlp["gain"].mean() > 0)
    return attention.assign(effect=attention["gain"] - helps), mlp


def steady(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["steady"].astype(bool)]


def _in_sight(readings: pd.DataFrame) -> pd.DataFrame:
    return calibration.in_sight(readings, calibration.sighted(held_out(readings)))


def _composed(readings: pd.DataFrame) -> pd.DataFrame:
    rows = _in_sight(readings)
    return rows[rows["prompt"] == "composed"]


def _held(readings: pd.DataFrame) -> pd.DataFrame:
    """By the readers that show what a state holds already."""
    rows = _composed(readings)
    return rows[~rows["reader"].isin(READING_AHEAD)]
