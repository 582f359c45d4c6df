"""Whether an eraser works on a model. No claim is judged with one that does not."""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import pandas as pd

from compositional.papers.kumon2025.claims.judging import KINDS, Counts, Share

ERASURES = ("plain", "conditional")
SPARES = {"constituency": 0.90, "dependency": 0.95}  # Of right answers, where it has no business.
HARMS = 0.30  # Beyond its control, where it has.

CALIBRATED = (
    "It is **not tested** unless the conditional eraser passes its calibration on that model, and"
    " seeds on which it fails are left out. It must"
    f" keep {SPARES['dependency']:.0%} ({SPARES['constituency']:.0%} for constituency) of the right"
    f" answers on sentences without the structure, and cost {100 * HARMS:.0f} points more than its"
    " control on sentences with a PP on the direct object."
)


class Calibration(NamedTuple):
    kind: str
    spared: Share  # By the worse of the two erasers: for the held-out PP, and for dobj-mod.
    harmed: Share

    @property
    def passed(self) -> bool:
        return self.spared.mean >= SPARES[self.kind] and self.harmed.mean >= HARMS

    def __str__(self) -> str:
        return (
            f"It keeps {self.spared.mean:.1%} of what it should spare, and costs"
            f" {100 * self.harmed.mean:.1f} points beyond its control where it should harm."
        )


def held_out(counts: Counts, kind: str) -> str:
    """The concept that labels the pattern's own PP."""
    return f"{kind}_{counts.pattern.removeprefix('pp-')}mod"


def calibration(counts: Counts, model: str, kind: str, erasure: str) -> Calibration:
    rows, known = counts.where(erasure=erasure), f"{kind}_dobjmod"
    spared = [
        rows.kept(model, "test", concept=held_out(counts, kind)),
        rows.kept(model, "no PP", concept=known),
    ]
    erased, control = (
        rows.share(model, "dobj PP", concept=known, control=each) for each in ("none", "matched")
    )
    return Calibration(kind, min(spared, key=lambda each: each.mean), control - erased)


def by_seed(counts: Counts, model: str, kind: str, erasure: str) -> dict[int, Calibration]:
    """A model that had too little to lose was not scrubbed, and is left out."""
    seeds = counts.where(model=model, erasure=erasure).rows["seed"].unique()
    return {seed: calibration(counts.where(seed=seed), model, kind, erasure) for seed in seeds}


def calibrations(parts: Iterable[Counts]) -> pd.DataFrame:
    """A row for each model, kind of syntax and eraser."""
    rows = [
        (
            *(counts.rows["data"].iloc[0], counts.task, counts.pattern, seed, model, kind, erasure),
            *(each.spared.mean, each.harmed.mean, each.passed),
        )
        for counts in parts
        for model, kind, erasure in product(counts.rows["model"].unique(), KINDS, ERASURES)
        for seed, each in by_seed(counts, model, kind, erasure).items()
    ]
    keys = ["data", "task", "pattern", "seed", "model", "kind", "erasure"]
    return pd.DataFrame(rows, columns=[*keys, "spared", "harmed", "passed"])
