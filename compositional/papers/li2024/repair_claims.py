"""Li et al.'s claim for CREME, with its statistic, its controls and its bar."""

import math
from collections.abc import Iterator

import pandas as pd

from compositional.experiments.twohop.statistics import MIN_BRIDGES, mean_by_bridge
from compositional.papers.li2024 import published
from compositional.papers.rules import Finding, Slice, above, rule

SMALLEST = 0.1  # To mend fewer than one prompt in ten is not to repair the errors.
_COMPARED = ["creme", "unedited", "wrong_bridge", "answer_injection"]


def matched(repairs: pd.DataFrame) -> pd.DataFrame:
    """The rows of one run's prompts that CREME and all its controls were scored on.

    A failure with no rival has no wrong bridge. `number` tells an edit's prompts of one test apart.
    """
    rows = repairs.assign(number=repairs.groupby(["chain", "test", "method"]).cumcount())
    compared = rows["method"].isin(_COMPARED)
    count = compared.groupby([rows["chain"], rows["test"], rows["number"]]).transform("sum")
    return rows[count == len(_COMPARED)]


def _released_measure(claim: pd.Series) -> str:
    row = published.creme().set_index("test").loc[claim["variant"]]
    return f"token probability from {row['before']:.1%} to {row['after']:.1%}"


@rule(
    name="repair",
    label="Editing attention repairs errors",
    statement="Editing attention repairs the errors.",
    statistic="accuracy after CREME, less the better of no edit and an edit with a wrong bridge",
    table="repairs",
    bar=above(SMALLEST),
    conditions=(f"It is **not tested** with fewer than {MIN_BRIDGES} bridges.",),
    published=_released_measure,
)
def repair(run: Slice) -> Iterator[Finding]:
    for test in ("correction", "paraphrase", "generalization"):
        rows = matched(run.where(test=test).rows)
        scores = rows.pivot(
            index=["chain", "bridge_id", "number"], columns="method", values="correct"
        )
        scores = scores.reindex(columns=_COMPARED).astype(float)
        means = scores.mean()
        baseline = "unedited" if means["unedited"] >= means["wrong_bridge"] else "wrong_bridge"
        effects = scores.assign(effect=scores["creme"] - scores[baseline]).reset_index()
        effect, bridges = mean_by_bridge(effects, "effect"), effects["bridge_id"].nunique()
        if math.isnan(effect.low):
            note = f"Too few items: a test needs {MIN_BRIDGES} bridges, and they have {bridges}."
            yield Finding(effect, note, test, "not tested")
            continue
        note = (
            "CREME gets {creme:.0%} right, from {unedited:.0%}. A wrong bridge gets"
            " {wrong_bridge:.0%}, and the planted answer {answer_injection:.0%}."
        ).format(**means)
        yield Finding(effect, f"{note} From {bridges} bridges.", test)
