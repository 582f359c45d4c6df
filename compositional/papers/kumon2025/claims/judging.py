"""From a table of counts to a statistic over seeds."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from compositional.core.intervals import Interval, difference, of_count
from compositional.data.grammar.constructions import UNDIVIDED
from compositional.papers.rules import Finding, Slice, Verdict

KINDS = ("constituency", "dependency")
LEARNED = 0.90  # Test accuracy below which a model has not learned, or has not kept, the task.
MUCH = 0.10  # The threshold for "much worse", and for "almost as much".

NO_EFFECT = Interval(estimate=math.nan, low=math.nan, high=math.nan, n=0)

HAS_LEARNED = (
    f"It is **not tested** if every seed's base model is under {LEARNED:.0%} on the test set."
)


@dataclass(frozen=True)
class Share:
    """An estimate, with its interval, for each seed."""

    seeds: tuple[Interval, ...]

    def __sub__(self, other: "Share") -> "Share":
        pairs = zip(self.seeds, other.seeds, strict=True)
        return Share(tuple(difference(own, others) for own, others in pairs))

    @property
    def mean(self) -> float:
        return sum(seed.estimate for seed in self.seeds) / len(self.seeds)

    @property
    def span(self) -> Interval:
        """The mean, and the span of the seeds' intervals. So a firm verdict is every seed's."""
        return Interval(
            estimate=self.mean,
            low=min(seed.low for seed in self.seeds),
            high=max(seed.high for seed in self.seeds),
            n=min(seed.n for seed in self.seeds),
        )


def weights_kept(weights: pd.DataFrame, *, by: list[str]) -> pd.Series:
    """From a `weights` table, the share of its weights that each group keeps."""
    sums = weights.groupby(by)[["kept", "total"]].sum()
    return sums["kept"] / sums["total"]


def share_of(rows: pd.DataFrame, count: str, total: str = "n") -> Share:
    """One column of counts over another. A row is a seed."""
    counts = zip(rows[count].astype(int), rows[total].astype(int), strict=True)
    return Share(tuple(of_count(own, out_of) for own, out_of in counts))


@dataclass(frozen=True)
class Counts(Slice):
    """The rows of one data set, task and pattern."""

    def accuracy(self, model: str, split: str = "gen", **values: Any) -> Share:
        """Exact match. Unless `values` says otherwise, of the whole split, with nothing erased."""
        rows = self._by_seed(model, split, values).itertuples()
        return Share(tuple(Interval(row.accuracy, row.low, row.high, row.total) for row in rows))

    def finding(
        self,
        effect: Share,
        note: str,
        *,
        variant: str = "",
        overruled: Verdict | None = None,
        confounded: bool = False,
    ) -> Finding:
        """The finding, which is not tested if no seed's base model has learned the task."""
        on_test = self.accuracy("base", "test").seeds if "split" in self.rows else ()
        best = max((seed.estimate for seed in on_test), default=1.0)
        if best < LEARNED:
            overruled = "not tested"
            note = f"The model has not learned the task: {best:.0%}."
        return Finding(effect.span, note, variant, overruled=overruled, confounded=confounded)

    def _by_seed(self, model: str, split: str, values: dict[str, Any]) -> pd.DataFrame:
        usual = {"concept": "none", "control": "none", "construction": UNDIVIDED}
        conditions = {column: usual[column] for column in usual if column in self.rows} | values
        return self.where(model=model, split=split, **conditions).rows.sort_values("seed")
