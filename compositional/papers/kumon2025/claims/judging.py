"""From a table of counts to a statistic over seeds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from compositional.core.intervals import Interval, difference, proportion
from compositional.papers.rules import Finding, Slice, Verdict

KINDS = ("constituency", "dependency")
LEARNED = 0.90  # Test accuracy below which a model has not learned, or has not kept, the task.
MUCH = 0.10  # The bar for "much worse", and for "almost as much".
TO_LOSE = 0.10  # Accuracy below which erasure has too little to take away.

HAS_LEARNED = (
    f"It is **not tested** if every seed's base model is under {LEARNED:.0%} on the test set."
)


UNCALIBRATED = (
    "It is always **not tested**: its table has only the paper's protocol, whose eraser fails"
    " calibration."
)


def of_count(count: int, total: int) -> Interval:
    """With nothing to count, any share is possible."""
    return proportion([at < count for at in range(total)]) if total else Interval(math.nan, 0, 1, 0)


@dataclass(frozen=True)
class Share:
    """A figure for each seed."""

    seeds: tuple[Interval, ...]

    def __sub__(self, other: "Share") -> "Share":
        return Share(tuple(difference(a, b) for a, b in zip(self.seeds, other.seeds, strict=True)))

    @property
    def mean(self) -> float:
        return sum(each.estimate for each in self.seeds) / len(self.seeds)

    @property
    def span(self) -> Interval:
        """The mean, and the span of the seeds' intervals. So a firm verdict is every seed's."""
        _, lows, highs, counts = zip(*self.seeds, strict=True)
        return Interval(self.mean, min(lows), max(highs), min(counts))


@dataclass(frozen=True)
class Counts(Slice):
    """The rows of one task and pattern."""

    def share(self, model: str, split: str = "gen", **values: Any) -> Share:
        """Unless `values` says otherwise, nothing is erased."""
        rows = self._by_seed(model, split, values)
        return Share(tuple(Interval(r.accuracy, r.low, r.high, r.total) for r in rows))

    def kept(self, model: str, split: str = "gen", **values: Any) -> Share:
        """The same, among the sentences that were right before the change."""
        rows = self._by_seed(model, split, values)
        return Share(tuple(of_count(r.kept, r.before) for r in rows))

    def among(self, seeds: set[int]) -> "Counts":
        """Those seeds' rows. The taught models are trained apart, and keep all of theirs."""
        rows = self.rows
        return replace(self, rows=rows[rows["seed"].isin(seeds) | (rows["model"] == "taught")])

    def _by_seed(self, model: str, split: str, values: dict[str, Any]) -> Iterable[Any]:
        intact = {column: "none" for column in ("concept", "control") if column in self.rows}
        rows = self.where(model=model, split=split, **intact | values).rows
        return rows.sort_values("seed").itertuples()

    def finding(
        self,
        at: Share,
        note: str,
        variant: str = "",
        overruled: Verdict | None = None,
        doubted: bool = False,
    ) -> Finding:
        """The finding, unless the base model has not learned the task."""
        if "split" in self.rows and (test := self.share("base", "test")).seeds:
            best = max(each.estimate for each in test.seeds)
            if best < LEARNED:
                overruled, note = "not tested", f"The model has not learned the task: {best:.0%}."
        return Finding(at.span, note, variant, overruled, doubted)

    def by_protocol(self, at: Share, note: str, variant: str) -> Finding:
        """A figure that rests on plain LEACE, and so gets no verdict."""
        return self.finding(at, f"By the paper's protocol alone. {note}", variant, "not tested")
