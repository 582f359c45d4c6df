"""The claims of the paper's Appendix C, on the weights that a subnetwork keeps.

A mask's counts are exact, so each interval is only the range over seeds.
"""

import functools
from collections.abc import Iterator

import pandas as pd

from compositional.core.intervals import Interval
from compositional.papers.kumon2025 import published
from compositional.papers.kumon2025.claims.judging import (
    Counts,
    Share,
)
from compositional.papers.rules import Finding, above, rule

_weights_rule = functools.partial(
    rule,
    table="weights",
    interval="range over seeds",
    conditions=("It is **not tested** if a mask prunes nothing.",),
)


def _theirs(claim: pd.Series) -> pd.Series:
    return published.own(published.tables_4_and_5(), claim, "block", "side", "layer")


def _their_rise(claim: pd.Series, level: str) -> str:
    """The last layers less the first, or the decoder less the encoder."""
    means = _theirs(claim)["all"].groupby(level, sort=False).mean()
    return f"{means.iloc[-1] - means.iloc[0]:.1f}"


def _their_mlps(claim: pd.Series) -> str:
    if "MLP" not in (blocks := _theirs(claim)):
        return "no figure"
    return f"{100 * (blocks['MLP'] > blocks['attention']).mean():.1f}"


@_weights_rule(
    name="kept",
    label="Layers keep 50 to 70%",
    statement="Each layer keeps about 50 to 70% of its weights.",
    statistic="the share of layers that keep from 45 to 75%",
    bar=above(0.99),
    published=lambda claim: f"{100 * _theirs(claim)['all'].between(45, 75).mean():.1f}",
)
def kept(counts: Counts) -> Iterator[Finding]:
    inside = _kept(counts, "side", "layer").between(0.45, 0.75)
    yield _finding(counts, inside.groupby("seed").mean())


@_weights_rule(
    name="deeper",
    label="Deeper layers keep more",
    statement="Deeper layers keep more.",
    statistic="the last layers' share less the first's",
    bar=above(0),
    published=lambda claim: _their_rise(claim, "layer"),
)
def deeper(counts: Counts) -> Iterator[Finding]:
    depths = _kept(counts, "layer")
    yield _finding(counts, depths[counts.rows["layer"].max()] - depths[0])


@_weights_rule(
    name="decoder",
    label="The decoder keeps more",
    statement="The decoder keeps more than the encoder.",
    statistic="the difference",
    bar=above(0),
    published=lambda claim: _their_rise(claim, "side"),
)
def decoder(counts: Counts) -> Iterator[Finding]:
    sides = _kept(counts, "side")
    yield _finding(counts, sides["decoder"] - sides["encoder"])


@_weights_rule(
    name="mlp",
    label="MLPs keep more",
    statement="In most layers the MLP keeps more than attention.",
    statistic="the share of layers in which it does",
    bar=above(0.51),
    published=_their_mlps,
)
def mlp(counts: Counts) -> Iterator[Finding]:
    blocks = _kept(counts, "block", "side", "layer")
    yield _finding(counts, (blocks["MLP"] > blocks["attention"]).groupby("seed").mean())


def _kept(counts: Counts, *by: str) -> pd.Series:
    sums = counts.rows.groupby([*by, "seed"])[["kept", "total"]].sum()
    return sums["kept"] / sums["total"]


def _finding(counts: Counts, by_seed: pd.Series) -> Finding:
    exact = Share(tuple(Interval(value, value, value, len(by_seed)) for value in by_seed))
    if (_kept(counts) == 1).any():
        return counts.finding(exact, "A mask prunes nothing.", overruled="not tested")
    layers = _kept(counts, "side", "layer")
    return counts.finding(exact, f"The layers keep from {layers.min():.0%} to {layers.max():.0%}.")
