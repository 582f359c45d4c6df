"""Kumon and Yanaka's claims, each with its statistic, its control and its rule."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from compositional.claims import Claim, Verdict, above, positive
from compositional.intervals import Interval, difference, paired_difference, proportion
from compositional.seq2seq.results import Results

LEARNED = 0.90  # Test accuracy below which a model has not learned, or has not kept, the task.
MUCH = 0.10  # The bar for "much worse", and for "almost as much".
TO_LOSE = 0.10  # Accuracy below which erasure has too little to take away.
KINDS = ("constituency", "dependency")
MASK_CONTROLS = {"in_distribution_mask": "in-distribution mask", "untrained_weights": "untrained"}

Text = tuple[str, str, str]  # A claim's name, statement and statistic.


class _Case:
    """The rows of one task and pattern."""

    def __init__(self, results: Results, rows: pd.DataFrame) -> None:
        self.rows = rows
        self.task, self.pattern, seed = rows.iloc[0][["task", "pattern", "seed"]]
        self.model = f"{results.settings.describe(self.task)}, seed {seed}"

    def correct(
        self, model: str, split: str = "gen", concept: str = "none", control: str = "none"
    ) -> np.ndarray:
        rows = self.rows[(self.rows["model"] == model) & (self.rows["split"] == split)]
        if "concept" in rows:
            rows = rows[(rows["concept"] == concept) & (rows["control"] == control)]
        return rows.sort_values("item")["correct"].to_numpy()

    @property
    def has_subnetwork(self) -> bool:
        pruned = (self.rows["weights_kept"] < 1).any()
        return pruned and self.correct("subnetwork", "test").mean() >= LEARNED

    def claim(self, text: Text, at: Interval, verdict: Verdict, note: str, kind: str = "") -> Claim:
        test = self.correct("base", "test").mean()
        if test < LEARNED:
            verdict, note = "not tested", f"The model has not learned the task: {test:.0%} on test."
        case = (self.task, self.pattern, kind, self.model)
        return Claim(*text, *case, at.estimate, at.low, at.high, at.n, verdict, note)


def generalization_claims(results: Results) -> pd.DataFrame:
    """The claims of the paper's Section 5.1, from the results of `generalize`."""
    return pd.DataFrame(claim for case in _cases(results) for claim in _generalization(case))


def scrubbing_claims(results: Results) -> pd.DataFrame:
    """The claims of the paper's Section 5.2, from the results of `scrub`."""
    cases = _cases(results)
    return pd.DataFrame(claim for c in cases for kind in KINDS for claim in _scrubbing(c, kind))


def _cases(results: Results) -> list[_Case]:
    return [_Case(results, rows) for _, rows in results.items.groupby(["task", "pattern", "seed"])]


def _generalization(case: _Case) -> Iterator[Claim]:
    base, subnetwork = case.correct("base"), case.correct("subnetwork")
    test = case.correct("base", "test")
    gap = difference(test, base)
    text = (
        "gap",
        "The base model does much worse on the held-out structure than on the test set.",
        "test accuracy less generalization accuracy",
    )
    yield case.claim(text, gap, above(gap, MUCH), f"From {test.mean():.1%} to {base.mean():.1%}.")

    kept = case.correct("subnetwork", "test").mean()
    note = f"It keeps {kept:.1%} on test."
    gain = paired_difference(subnetwork, base)
    verdict = positive(gain)
    for name, label in MASK_CONTROLS.items():
        if len(control := case.correct(name)):
            note += f" Control, {label}: {control.mean():.1%}."
            if verdict == "reproduced" and paired_difference(subnetwork, control).low <= 0:
                verdict = "inconclusive"
    if "Control" not in note:
        note += " No control was run."
    text = (
        "subnetwork",
        "A subnetwork generalizes better than the whole model, and still does the task.",
        "its generalization accuracy less the base model's",
    )
    yield case.claim(text, gain, verdict if kept >= LEARNED else "not reproduced", note)

    if case.pattern == "pp-iobj":
        score = proportion(subnetwork)
        text = ("ninety", "On pp-iobj the subnetwork passes 90%.", "its generalization accuracy")
        verdict = above(score, 0.9) if kept >= LEARNED else "not reproduced"
        yield case.claim(text, score, verdict, f"It keeps {kept:.1%} on test.")


def _scrubbing(case: _Case, kind: str) -> Iterator[Claim]:
    def erased(model: str, concept: str) -> np.ndarray:
        return case.correct(model, concept=concept)

    def shuffled(model: str, concept: str) -> np.ndarray:
        return case.correct(model, concept=concept, control="shuffled")

    def judged(
        text: Text,
        at: Interval,
        verdict: Verdict,
        model: str,
        concepts: list[str],
        needs_accuracy: bool = True,
    ) -> Claim:
        """Withhold the verdict if any erasure behind it is confounded by its control's damage."""
        intact = case.correct(model).mean()
        note = f"Intact: {intact:.0%}."
        for concept in concepts:
            left, control = erased(model, concept).mean(), shuffled(model, concept).mean()
            note += f" {concept.partition('_')[2] or 'all'}: {left:.0%}, control {control:.0%}"
            survives = text[0] == "shortcut" and concept != kind and control
            note += f", so {left / control:.0%} of the control's survives." if survives else "."
        if model == "subnetwork" and not case.has_subnetwork:
            verdict, note = "not tested", "No subnetwork was found that still does the task."
        elif needs_accuracy and intact < TO_LOSE:
            verdict, note = "not tested", f"There is too little to lose: {intact:.0%} when intact."
        elif any(shuffled(model, concept).mean() < intact / 2 for concept in concepts):
            verdict, note = "inconclusive", f"A control loses over half. {note}"
        return case.claim(text, at, verdict, note, kind)

    for model in ("base", "subnetwork") if case.pattern == "pp-iobj" else ("subnetwork",):
        loss = paired_difference(shuffled(model, kind), erased(model, kind))
        text = (
            f"{model} needs syntax",
            f"The {'base model' if model == 'base' else model} relies on syntax to generalize.",
            "accuracy with shuffled labels erased, less that with the concept erased",
        )
        yield judged(text, loss, positive(loss), model, [kind])

    narrow = f"{kind}_{case.pattern.removeprefix('pp-')}mod"
    spared = paired_difference(erased("subnetwork", narrow), erased("subnetwork", kind))
    if case.pattern == "pp-iobj":
        text = (
            "shortcut",
            "The subnetwork partly solves pp-iobj without knowing that the indirect object is"
            " modified. This is the paper's central claim.",
            "accuracy with iobj-mod erased, less that with the whole concept erased",
        )
        yield judged(text, spared, positive(spared), "subnetwork", [narrow, kind])
    elif kind == "constituency":
        text = (
            "subj-mod",
            "On pp-subj, erasing subj-mod costs almost as much as erasing all constituency.",
            "accuracy with subj-mod erased, less that with the whole concept erased",
        )
        negated = Interval(-spared.estimate, -spared.high, -spared.low, spared.n)
        yield judged(text, spared, above(negated, -MUCH), "subnetwork", [narrow, kind])

        direct = f"{kind}_dobjmod"
        gain = paired_difference(erased("subnetwork", direct), case.correct("subnetwork"))
        text = (
            "dobj-mod",
            "On pp-subj, erasing dobj-mod constituency improves the subnetwork.",
            "accuracy with dobj-mod erased, less that with nothing erased",
        )
        verdict = positive(gain)
        beyond = paired_difference(erased("subnetwork", direct), shuffled("subnetwork", direct))
        if verdict == "reproduced" and beyond.low <= 0:
            verdict = "inconclusive"
        yield judged(text, gain, verdict, "subnetwork", [direct], needs_accuracy=False)
