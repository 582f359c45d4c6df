"""Each of Part II's chapters' answers, in plain words. The first paragraph stands alone."""

import pandas as pd

from compositional.display.rich import Markdown
from compositional.papers.kumon2025 import captions
from compositional.papers.kumon2025.captions import scored, span
from compositional.papers.names import TASKS
from compositional.papers.page import say
from compositional.papers.rules import overall


def _by_verdict(verdicts: pd.DataFrame, name: str, holds: str, fails: str, otherwise: str) -> str:
    """The words that suit a claim's one verdict."""
    verdict, _ = overall(verdicts.loc[verdicts["name"] == name, "verdict"])
    return {"reproduced": holds, "not reproduced": fails}.get(verdict, otherwise)


def generalization(table: pd.DataFrame, verdicts: pd.DataFrame) -> Markdown:
    lead = _by_verdict(verdicts, "gap", "Not reliably.", "Yes.", "There is no firm answer.")
    base, pruned, subj_base, subj_pruned = (
        scored(table, f"split == 'gen' and pattern == '{pattern}' and model == '{model}'")
        for pattern in ("pp-iobj", "pp-subj")
        for model in ("base", "subnetwork")
    )
    familiar = scored(table, "split == 'test' and model == 'base'")
    return say(
        f"{lead} On average over seeds, models that get {familiar} of familiar sentences right get"
        f" {base} with the phrase on an indirect object, and {subj_base} with it on a subject."
        f" Pruned to a *subnetwork*, the same models get {pruned} and {subj_pruned}.",
        "Each range spans the tasks and the two data sets.",
    )


def subnetworks(
    table: pd.DataFrame, stages: pd.DataFrame, weights: pd.DataFrame, taught: pd.DataFrame
) -> Markdown:
    """`taught` has the verdicts on the masks for wrong targets."""

    def ahead(rows: pd.DataFrame, keys: list[str]) -> pd.Series:
        rows = rows.query("split == 'gen' and pattern == 'pp-iobj'")
        scores = rows.pivot_table("accuracy", keys, "model")
        return scores["subnetwork"] > scores["base"]

    runs = ahead(table, ["data", "task", "seed"])
    points = ahead(stages.query("concept == 'none'"), ["stage", "task"])
    kept = captions.kept(weights.query("pattern == 'pp-iobj'"))
    found = _by_verdict(
        taught, "found", "The mask finds it", "A mask can build it", "It is unclear which it does"
    )
    return say(
        f"{'It is no accident' if runs.all() else 'It depends on the seed'}: with a PP on the"
        f" indirect object, the subnetwork beats its whole model in {runs.sum()} of {len(runs)}"
        f" runs, and at {points.sum()} of {len(points)} points across training. It keeps"
        f" {span(kept)} of the weights. {found}: trained for a wrong reading, a mask gains"
        f" {span(taught['estimate'], ' points')} on that."
    )


def own_question(erased: pd.DataFrame, depth: pd.DataFrame) -> Markdown:
    """`erased` has an `estimate` for each set of sentences and eraser, in chapter 7d's order."""
    before, after, _, plain_before, plain_after, _ = erased["estimate"]
    held_out = depth.query("split == 'gen'").set_index("model")["accuracy"]
    return say(
        f"Erasing which words are prepositions takes the subnetwork from {before:.0%} to"
        f" {after:.0%} on sentences with a PP on the indirect object, and from {plain_before:.0%}"
        f" to {plain_after:.0%} on those with no PP. On three nested PPs, which it never saw, a"
        f" whole model scores {held_out['base']:.0%}, and its subnetwork"
        f" {held_out['subnetwork']:.0%}."
    )


def syntax(verdicts: pd.DataFrame, transferred: pd.DataFrame, transfer: pd.DataFrame) -> Markdown:
    """The verdicts on the paper's claims and on ours, and the `transfer` table."""
    cases = verdicts[verdicts["name"] == "shortcut"]
    tested = cases.loc[cases["verdict"] != "not tested", "task"]
    where = f", all in {TASKS[tested.iloc[0]]}" if tested.nunique() == 1 < len(tested) else ""
    needs = _by_verdict(
        verdicts,
        "subnetwork needs syntax",
        "Yes, where we can tell: the subnetwork relies on the phrase's syntax",
        "No, where we can tell: the subnetwork does without the phrase's syntax",
        "There is no firm answer on whether the subnetwork relies on the phrase's syntax",
    )
    shortcut = _by_verdict(verdicts, "shortcut", "is found too", "is not found", "is undecided")
    general = _by_verdict(
        transferred,
        "transfer, passive",
        "The subnetwork's rule is general",
        "The subnetwork has no general rule",
        "Beyond that",
    )
    return say(
        f"{needs}, and the shortcut that the paper reports {shortcut}. Erasure can tell in"
        f" {len(tested)} of {len(cases)} cases{where}. {general}: it keeps"
        f" {captions.carried(transfer, 'passive')} of its right answers in a passive, and"
        f" {captions.carried(transfer, 'embedded')} in an embedded clause.",
        "Those cases are the shortcut's, on pp-iobj: one for each data set, task and kind of"
        " syntax. Each is judged on the seeds on which the eraser passes its calibration.",
    )


def protocol(
    scrubbing: pd.DataFrame, theirs: pd.DataFrame, words: pd.DataFrame, hints: pd.DataFrame
) -> Markdown:
    rows = "split == 'gen' and pattern == 'pp-iobj' and control == 'none'"
    intact, erased = (
        [
            scored(table, f"{rows} and model == 'subnetwork' and {what}")
            for table in (scrubbing, theirs)
        ]
        for what in ("concept == 'none'", "concept.str.endswith('_iobjmod')")
    )
    plain, hinted = (
        scored(hints, f"{rows} and concept == 'none' and hinted == {each}")
        for each in (False, True)
    )
    read = scored(words, "concept != 'none'")
    return say(
        f"Erasing that the indirect object is modified takes the subnetworks from {intact[0]} to"
        f" {erased[0]} on our language, and from {intact[1]} to {erased[1]} on the authors' data."
        f" A probe still reads every word in {read} of sentences. But this eraser takes too much,"
        f" so neither figure is a verdict. Hints take the base models from {plain} to {hinted}."
    )


def plain_erasure(position: pd.DataFrame, erasers: pd.DataFrame) -> Markdown:
    rows = position.query("split == 'gen' and model == 'subnetwork'")
    true, moved = (
        scored(rows, f"concept.str.endswith('_iobjmod') and control == '{control}'")
        for control in ("none", "position")
    )
    intact = scored(rows, "concept == 'none'")
    left = erasers.query("eraser == 'exact' and control == 'none' and not dropout")
    linear, mlp = left[["linear", "mlp"]].max().round(2) + 0.0
    return say(
        f"Erasing the phrase's true labels takes the subnetworks from {intact} to {true}. Erasing"
        f" another sentence's labels, which keep their places, takes them to {moved}: that much"
        " of the harm may be from position. Afterwards a linear probe reads the labels with an"
        f" $R^2$ of at most {linear:.2f}, and a non-linear one {mlp:.2f}."
    )
