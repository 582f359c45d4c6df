"""From a row for each item to the figures that chapters 1 to 4 show."""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from compositional.core.intervals import Interval
from compositional.experiments.twohop import lens_controls as calibration
from compositional.experiments.twohop import summaries
from compositional.experiments.twohop.error_types import KINDS, UNTOLD
from compositional.experiments.twohop.names import LENSES
from compositional.experiments.twohop.prompt_variants import share_right
from compositional.experiments.twohop.statistics import (
    mean_by_bridge,
    summarise,
)
from compositional.papers.li2024 import effects, published

if TYPE_CHECKING:
    from compositional.papers.li2024.evidence import Compared

STEADINESS = ("always wrong", "sometimes wrong", "never wrong")


def gaps(errors: "Compared") -> pd.DataFrame:
    """The gap of each run and of the authors' release, with the `origin` of each."""
    rows = summaries.gap(errors.rows)
    rows["origin"] = [errors.runs[source].how for source in rows["source"]]
    share, count = published.FAILURES / published.BOTH_HOPS_KNOWN, published.BOTH_HOPS_KNOWN
    theirs = {"source": published.SOURCE, "estimate": share, "n": count}
    return pd.concat([rows, pd.DataFrame([theirs | {"origin": "the authors' release"}])])


def gap_by(hops: pd.DataFrame, column: str) -> pd.DataFrame:
    """The gap for each value of a column, such as "relations", widest first."""
    return summaries.gap(hops, column).sort_values("estimate", ascending=False, kind="stable")


def gap_by_asking(askings: pd.DataFrame) -> pd.DataFrame:
    ways = zip(askings["demonstrations"], askings["wording"], strict=True)
    names = [f"demonstrations {'ABC'[shown]}, wording {wording + 1}" for shown, wording in ways]
    rows = askings.assign(asking=names, failed=~askings["correct"].astype(bool))
    return summarise(rows, ["source", "asking"], "failed")


def steadiness(askings: pd.DataFrame) -> pd.Series:
    """By chain, one of `STEADINESS`."""
    ends = {0.0: STEADINESS[0], 1.0: STEADINESS[2]}
    return share_right(askings).map(lambda share: ends.get(share, STEADINESS[1]))


def steady_counts(askings: pd.DataFrame) -> pd.DataFrame:
    """For each run, its least and greatest gap, and how many of its chains have each steadiness."""
    found = []
    for source, rows in askings.groupby("source", sort=False):
        gaps = gap_by_asking(rows)["estimate"]
        counts = steadiness(rows).value_counts().reindex(STEADINESS, fill_value=0)
        found.append((source, f"{gaps.min():.0%} to {gaps.max():.0%}", *counts))
    return pd.DataFrame(found, columns=["source", "gap", *STEADINESS])


def signs(askings: pd.DataFrame) -> pd.DataFrame:
    """How many outputs, over all askings, need no reasoning to explain them."""
    correct = askings["correct"].astype(bool)
    usual = askings[(askings["demonstrations"] == 0) & (askings["wording"] == 0)]
    parts = {
        "wrong outputs that are copied from a demonstration": (askings[~correct], "copied"),
        "wrong outputs that are the stock guess": (askings[~correct], "stock_guess"),
        "right outputs that are the stock guess": (askings[correct], "stock_guess"),
        "successes whose short-cut prompt is right too": (usual, "short_cut_correct"),
    }
    rows = [(name, *mean_by_bridge(*part)) for name, part in parts.items()]
    return pd.DataFrame(rows, columns=["outputs", *Interval._fields])


def kinds(errors: pd.DataFrame, askings: pd.DataFrame) -> pd.DataFrame:
    """Each kind's count and share, by each of the two readers, for steady failures and the rest."""
    failures = errors[errors["outcome"] == "failure"]
    groups = failures.groupby(failures["chain"].map(steadiness(askings)))
    columns = {"calibrated reader": "calibrated_error_type", "logit lens": "error_type"}
    names = [*KINDS, *[UNTOLD] * int(failures["calibrated_error_type"].eq(UNTOLD).any())]
    found = []
    for (group, rows), (by, column), kind in product(groups, columns.items(), names):
        source, are = f"Failures that are {group}, n = {len(rows)}", rows[column] == kind
        found.append((source, by, kind, are.sum(), are.mean()))
    return pd.DataFrame(found, columns=["source", "by", "kind", "count", "share"])


def seen(errors: pd.DataFrame, askings: pd.DataFrame) -> pd.DataFrame:
    """How often the calibrated reader sees the bridge, by the chain's steadiness."""
    rows = errors.dropna(subset="bridge_seen")
    rows = rows.assign(chains=rows["chain"].map(steadiness(askings)))
    return summarise(rows, ["chains"], "bridge_seen").sort_values("chains", key=_in_order)


def readers(readings: pd.DataFrame) -> pd.DataFrame:
    """Each reader's accuracy on the held-out bridges, with the points that are `judged`."""
    rows = calibration.accuracy(effects.held_out(readings))
    hop = effects.hopping(readings)[effects.CELL].drop_duplicates()
    judged = [hop.assign(prompt=prompt) for prompt in ("composed", *effects.CONTROLS)]
    judged.append(effects.surfacing(readings))
    rows = marked(rows, pd.concat(judged), [*effects.CELL, "prompt"])
    return rows.assign(source=next(iter(readings["source"]), ""))


def in_the_middle(readings: pd.DataFrame) -> pd.DataFrame:
    """Each reader's mean accuracy on the held-out bridges, over the middle half of the layers."""
    keys = ["reader", "prompt", "bridge_id", "chain"]
    rows = calibration.middle(effects.held_out(readings))
    rows = rows.groupby(keys, sort=False)["first"].mean().reset_index()
    return summarise(rows.replace({"reader": LENSES}), keys[:2], "first")


def marked(rows: pd.DataFrame, judged: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The rows, with whether each has the keys of one that is `judged`."""
    chosen = set(judged[keys].itertuples(index=False))
    return rows.assign(judged=[key in chosen for key in rows[keys].itertuples(index=False)])


def best_of_all(back_patches: pd.DataFrame) -> pd.DataFrame:
    """Biran et al.'s measure: the failures that any one place and pair of layers mends."""
    rows = effects.held_out(back_patches).query("arm != 'written'")
    rows = rows.assign(failures=np.where(rows["steady"], *STEADINESS[:2]))
    rows = rows.groupby(["failures", "arm", "bridge_id", "chain"])["mended"].any().reset_index()
    return summarise(rows, ["failures", "arm"], "mended")


def with_the_rest(patches: pd.DataFrame) -> pd.DataFrame:
    """Each patch from the own guide, at the layer that validation chose, of any depth."""
    own = patches[patches["guide"] == "own"].groupby(["position", "site"])
    rows = pd.concat([effects.chosen(part, ["layer"], "gain") for _, part in own] or [patches])
    rows = rows.assign(failures=np.where(rows["steady"], *STEADINESS[:2]))
    return summarise(rows, ["position", "site", "layer", "failures"], "gain")


def _in_order(names: pd.Series) -> pd.Series:
    return names.map(STEADINESS.index)


def arms(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The mean and interval of an intervention's treatment, and of its control."""
    keys = ["source", *by, "layer"]
    both = rows.melt([*keys, "bridge_id"], ["treatment", "control"], var_name="condition")
    return summarise(both, [*keys, "condition"], "value")
