"""Chapter 5's figures and tables: CREME on one failure at a time, and many edits in one adapter."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from compositional.core.formatting import points
from compositional.core.intervals import Interval
from compositional.display import tables
from compositional.display.rich import HTML
from compositional.experiments.twohop.editors import editors_for
from compositional.experiments.twohop.statistics import perplexity_change, summarise
from compositional.papers import recordings
from compositional.papers.li2024 import effects, published
from compositional.papers.recordings import Evidence

RECORDED = {  # By folder, what a page calls each comparison.
    "ours": "our questions",
    "mquake": "MQuAKE",
    "instruct": "a chat model",
    "few": "our questions, with only five edits",
    "many": "our questions, with every failure edited",
}
SINGLE_EDITORS = editors_for("single")
JOINT_EDITORS = editors_for("joint")
LABELS = {name: editor.label for name, editor in (SINGLE_EDITORS | JOINT_EDITORS).items()}
PROMPTING = [name for name, editor in JOINT_EDITORS.items() if editor.role == "prompt"]

# By a prompt's `test` or `kind` in `Study.editors`, the measure that it counts toward.
_RIGHT = {
    "correction": "fixed",
    "paraphrase": "right in other words",
    "bare cloze": "right as a sentence with no examples",
    "bare question": "right as a question with no examples",
    "chat": "right in a chat",
    "transfer": "unedited failures fixed",
}
_KEPT = {
    "first hop": "first hop kept",
    "second hop": "second hop kept",
    "same subject": "reworded first hop kept",
    "description alone": "first hop with no examples kept",
    "subject's facts": "subject's other facts kept",
    "other first hops": "subject's unlabelled answers kept",
    "bridge's facts": "bridge's other facts kept",
    "same relations": "other two-hop questions kept",
    "other relations": "other two-hop questions kept",
}
GAIN = "points gained on other second hops"
PLANTED = "other second hops that give the edited answer"
_TOTALS = ("perplexity change, %", "seconds to fit", "tokens read", "tokens written")
MEASURES = (*_RIGHT.values(), GAIN, PLANTED, *dict.fromkeys(_KEPT.values()), *_TOTALS)
_KEYS = ["method", "measure"]


# One failure at a time, from `Study.repairs`.


def single_edit_scores(repairs: pd.DataFrame) -> pd.DataFrame:
    """One run's accuracy for each test and method, on the very prompts that the verdicts read."""
    rows = effects.with_all_controls(without_first_hops(repairs))
    return summarise(rows, ["test", "method"], "correct")


def without_first_hops(repairs: pd.DataFrame) -> pd.DataFrame:
    """Less the edited chain's own first hop, so that specificity is on other chains alone."""
    return repairs[repairs["kind"] != "same subject"] if "kind" in repairs else repairs


def as_released(repairs: pd.DataFrame) -> pd.DataFrame:
    """CREME by the release's measure, with its relative change, beside the release's figures."""
    repairs = without_first_hops(repairs)
    repairs = repairs[(repairs["test"] != "specificity") | repairs["leakage"].notna()]
    unedited = repairs[repairs["method"] == "unedited"]
    edited = repairs[repairs["method"] == "creme"]  # The same prompts, in the same order.
    before, after = unedited["release_measure"], edited["release_measure"].to_numpy()
    rows = unedited.assign(before=before, after=after, change=after / before - 1)

    tests = rows.groupby(["source", "test"], sort=False)
    ours = tests[["before", "after"]].mean()
    ours["mean change"] = tests["change"].mean()
    ours["median change"] = tests["change"].median()
    return pd.concat([ours.reset_index(), published.creme()], ignore_index=True)


# Many failures in one adapter, from `Study.editors`.


def recorded(name: str = "ours") -> Evidence:
    """One of the book's comparisons of editors."""
    return recordings.open_recorded(recordings.FOLDER / "editors" / name / recordings.RUN_FILE)


def recorded_scores(name: str = "ours") -> pd.DataFrame:
    return adapter_scores(recorded(name).tables["editors"])


def adapter_scores(editors: pd.DataFrame) -> pd.DataFrame:
    """For one size of adapter, a row for each method and measure, with an interval over bridges.

    What is kept is a share of what was right before. "unedited" has the scores before.
    """
    asked = _with_unedited(editors.dropna(subset="correct_before"))
    was_right = asked["correct_before"].astype(float) == 1
    is_right = asked["correct_after"].astype(float) == 1
    asked = asked.assign(right=is_right, wrong=~is_right, gain=is_right.astype(float) - was_right)

    formats = asked[asked["test"] == "format"]
    siblings = asked[asked["test"] == "generalization"]
    planting = asked[(asked["test"] == "planting") & (asked["kind"] == "other second hops")]
    known = asked[was_right & asked["test"].isin(["harm", "specificity"])]
    right = [
        asked.assign(measure=asked["test"].map(_RIGHT)),
        formats.assign(measure=formats["kind"].map(_RIGHT)),
        known.assign(measure=known["kind"].map(_KEPT)),
    ]
    parts = [
        summarise(pd.concat(right), _KEYS, "right"),
        summarise(planting.assign(measure=PLANTED), _KEYS, "wrong"),
        summarise(siblings.assign(measure=GAIN), _KEYS, "gain"),
        _totals(editors),
    ]
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)


def _with_unedited(asked: pd.DataFrame) -> pd.DataFrame:
    """With the first editor's prompts again, as the method "unedited"."""
    edits = asked[~asked["method"].isin(PROMPTING)]
    before = edits[edits["method"].isin(edits["method"].head(1))]
    before = before.assign(method="unedited", correct_after=before["correct_before"])
    return pd.concat([asked, before], ignore_index=True)


def _totals(editors: pd.DataFrame) -> pd.DataFrame:
    """The measures that have no interval."""
    perplexity, seconds, read, written = _TOTALS
    found = []
    for method, rows in editors.groupby("method", sort=False):
        totals = {}  # By measure, its value and its n.
        if len(prose := rows[rows["test"] == "prose"]):
            totals[perplexity] = (perplexity_change(prose), int(prose["tokens"].sum()))
        if len(fits := rows[rows["test"] == "fit"]):
            totals[seconds] = (fits["seconds"].sum(), 1)
        if len(replies := rows.dropna(subset="tokens_read")):
            totals[read] = (replies["tokens_read"].mean(), len(replies))
            totals[written] = (replies["tokens_written"].mean(), len(replies))
        found += [
            {"method": method, "measure": measure, "estimate": value, "n": n}
            for measure, (value, n) in totals.items()
        ]
    return pd.DataFrame(found, columns=[*_KEYS, *Interval._fields])


def of(scores: pd.DataFrame, method: str) -> pd.DataFrame:
    """One method's scores, by measure."""
    return scores[scores["method"] == method].set_index("measure")


def table(scores: pd.DataFrame, methods: Sequence[str], caption: str) -> HTML:
    """A row for each measure, and a column for each of those methods that has scores."""
    rows = scores[scores["method"].isin(methods) & scores["measure"].isin(MEASURES)]
    cells = rows.assign(cell=[_formatted(row) for row in rows.itertuples()])
    wide = cells.pivot(index="measure", columns="method", values="cell")
    measures = [measure for measure in MEASURES if measure in wide.index]
    wide = wide.loc[measures, [method for method in methods if method in wide]]
    wide = wide.fillna("–").rename(columns=LABELS)
    wide["n"] = rows.groupby("measure")["n"].max().map("{:,}".format)
    return tables.table(wide.rename_axis(index="").reset_index(), caption)


def _formatted(row: Any) -> str:
    """One row of the scores. A share is in %, as "86 [76, 94]"."""
    if row.measure.startswith("perplexity"):
        return points(row.estimate, signed=True)
    if row.measure in _TOTALS:
        return f"{row.estimate:,.0f}"
    if pd.isna(row.low):
        return f"{round(100 * row.estimate)}"
    estimate, low, high = (round(100 * value) for value in (row.estimate, row.low, row.high))
    return f"{estimate} [{low},\xa0{high}]"
