"""Chapter 5's figures and tables: CREME on one failure at a time, and many edits in one adapter."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd

from compositional.core.formatting import points
from compositional.core.intervals import Interval
from compositional.display import tables
from compositional.display.rich import HTML
from compositional.experiments.twohop.editors import editors_for
from compositional.experiments.twohop.names import TESTS
from compositional.experiments.twohop.statistics import perplexity_change, summarise
from compositional.papers import recordings
from compositional.papers.li2024 import effects, published
from compositional.papers.li2024.evidence import Compared
from compositional.papers.recordings import Evidence

RECORDED = ("ours", "mquake", "instruct", "pooled")
SINGLE_EDITORS = editors_for("single")
JOINT_EDITORS = editors_for("joint")
LABELS = {name: editor.label for name, editor in (SINGLE_EDITORS | JOINT_EDITORS).items()}
PROMPTING = [name for name, editor in JOINT_EDITORS.items() if editor.role == "prompt"]

# The measures of an adapter, in the order of display.
SHARES = (
    "corrected",
    "paraphrased",
    "zero-shot cloze",
    "zero-shot question",
    "gain on siblings",
    "unedited failures",
    "other chains kept",
    "first hop kept",
    "subject's facts kept",
    "bridge's facts kept",
)
MEASURES = (*SHARES, "open text", "perplexity, built-in", "perplexity, given", "seconds")

# The measure that a prompt counts toward, by its `test` or its `kind` in `Study.editors`.
_ACCURACY_BY_TEST = {
    "correction": "corrected",
    "paraphrase": "paraphrased",
    "generalization": "siblings",
    "transfer": "unedited failures",
}
_FORMAT_BY_KIND = {"bare cloze": "zero-shot cloze", "bare question": "zero-shot question"}
_KEPT_BY_KIND = {
    "same relations": "other chains kept",
    "other relations": "other chains kept",
    "same subject": "first hop kept",
    "subject's facts": "subject's facts kept",
    "bridge's facts": "bridge's facts kept",
}
_UNITS = {"open text": " nats", "gain on siblings": " points"}
_KEYS = ["method", "edits", "measure"]


# One failure at a time, from `Study.repairs`.


def single_edit_scores(repairs: Compared, column: str = "correct") -> pd.DataFrame:
    """Each method's mean on each test, on the very prompts that the verdicts read."""
    runs = [without_first_hops(repairs.of(source)) for source in repairs.runs]
    rows = pd.concat([effects.with_all_controls(run) for run in runs])
    return summarise(rows, ["source", "test", "method"], column)


def accuracy(repairs: pd.DataFrame) -> pd.DataFrame:
    """One run's accuracy on those prompts: a row for each test, and a column for each method."""
    rows = effects.with_all_controls(without_first_hops(repairs)).astype({"correct": float})
    means = rows.groupby(["test", "method"])["correct"].mean().unstack()
    return means.reindex(index=list(TESTS), columns=list(SINGLE_EDITORS))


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
    """A row for each method, size of adapter and measure, with an interval over bridges.

    What is kept is a share of what was right before. The method "unedited" has the scores before.
    """
    asked = _with_unedited(editors.dropna(subset="correct_before"))
    was_right = asked["correct_before"].astype(float) == 1
    is_right = asked["correct_after"].astype(float) == 1
    asked = asked.assign(right=is_right, gain=is_right.astype(float) - was_right)

    formats = asked[asked["test"] == "format"]
    siblings = asked[asked["test"] == "generalization"]
    known = asked[was_right]
    open_text = editors[editors["test"] == "open text"]
    shares = [
        asked.assign(measure=asked["test"].map(_ACCURACY_BY_TEST)),
        formats.assign(measure=formats["kind"].replace(_FORMAT_BY_KIND)),
        formats.assign(measure="zero-shot"),
        known.assign(measure=known["kind"].map(_KEPT_BY_KIND)),
    ]
    parts = [
        summarise(pd.concat(shares), _KEYS, "right"),
        summarise(siblings.assign(measure="gain on siblings"), _KEYS, "gain"),
        summarise(open_text.assign(measure="open text"), _KEYS, "divergence"),
        _totals(editors),
    ]
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)


def _with_unedited(asked: pd.DataFrame) -> pd.DataFrame:
    """With the first editor's prompts again, for each size of adapter, as the method "unedited"."""
    edits = asked[~asked["method"].isin(PROMPTING)]
    before = asked.merge(edits.drop_duplicates("edits")[["method", "edits"]])
    before = before.assign(method="unedited", correct_after=before["correct_before"])
    return pd.concat([asked, before], ignore_index=True)


def _totals(editors: pd.DataFrame) -> pd.DataFrame:
    """The measures that have no interval."""
    found = []
    for (method, edits), rows in editors.groupby(["method", "edits"], sort=False):
        totals = {}  # By measure, its value and its n.
        for kind, prose in rows[rows["test"] == "prose"].groupby("kind"):
            totals[f"perplexity, {kind}"] = (perplexity_change(prose), int(prose["tokens"].sum()))
        fits = rows[rows["test"] == "fit"]
        if len(fits):
            totals["seconds"] = (fits["seconds"].sum(), 1)
        replies = rows.dropna(subset="tokens_read")
        if len(replies):
            totals["tokens read"] = (replies["tokens_read"].mean(), len(replies))
            totals["tokens written"] = (replies["tokens_written"].mean(), len(replies))
        found += [
            {"method": method, "edits": edits, "measure": measure, "estimate": value, "n": n}
            for measure, (value, n) in totals.items()
        ]
    return pd.DataFrame(found, columns=[*_KEYS, *Interval._fields])


def largest(scores: pd.DataFrame) -> pd.DataFrame:
    """The scores with the most edits in one adapter."""
    return scores[scores["edits"] == scores["edits"].max()]


def estimates(scores: pd.DataFrame) -> pd.DataFrame:
    """With the most edits in an adapter: a row for each method, and a column for each measure."""
    return largest(scores).pivot(index="method", columns="measure", values="estimate")


def best_editor(scores: pd.DataFrame, methods: Sequence[str]) -> pd.Series:
    """By measure, the label of the one of these methods that scores highest."""
    measured = estimates(scores).reindex(methods).dropna(axis="columns", how="all")
    return measured.idxmax().map(LABELS)


def table(
    scores: pd.DataFrame, methods: Sequence[str], measures: Sequence[str], how: str = "Recorded"
) -> HTML:
    """A row for each measure, and a column for each method. Shares are in %."""
    rows = largest(scores).query("method in @methods and measure in @measures")
    if rows.empty:
        return HTML("<p>The model has too few failures for this comparison.</p>")
    headings = {method: LABELS[method] for method in methods}
    wide = _side_by_side(rows, by="method", headings=headings, measures=measures)
    return tables.table(wide, caption(rows, how))


def by_size(scores: pd.DataFrame, method: str, measures: Sequence[str]) -> HTML:
    """A row for each measure, and a column for each size of adapter."""
    rows = scores.query("method == @method and measure in @measures")
    headings = {size: f"{size} in an adapter" for size in sorted(set(rows["edits"]))}
    wide = _side_by_side(rows, by="edits", headings=headings, measures=measures)
    about = f"{LABELS[method]}, recorded on the same failures. 95% intervals over bridges."
    return tables.table(wide, about)


def best_two(scores: pd.DataFrame, methods: Sequence[str], measure: str) -> list[str]:
    """The two methods that score highest, each as "MEMIT: 98% [95, 100]"."""
    rows = largest(scores).query("measure == @measure").set_index("method").loc[list(methods)]
    unit = _UNITS.get(measure, "%")
    best = rows.nlargest(2, "estimate").itertuples()
    return [f"{LABELS[row.Index]}: {_formatted(row, unit)}" for row in best]


def reach_table(columns: dict[str, pd.Series]) -> HTML:
    """How much of each edit reaches each prompt."""
    rows = pd.DataFrame(columns).round(2).rename_axis(index="prompt").reset_index()
    return tables.table(rows, "How much of the change reaches each prompt, where 1 is all of it.")


def caption(rows: pd.DataFrame, how: str = "Recorded") -> str:
    return f"{how}, with {rows['edits'].max()} failures in one adapter. 95% intervals over bridges."


def _side_by_side(
    rows: pd.DataFrame, *, by: str, headings: Mapping[Any, Hashable], measures: Sequence[str]
) -> pd.DataFrame:
    cells = rows.assign(cell=[_formatted(row) for row in rows.itertuples()])
    wide = cells.pivot(index="measure", columns=by, values="cell")
    measured = [measure for measure in measures if measure in wide.index]
    wide = wide.reindex(index=measured, columns=list(headings)).fillna("–").rename(columns=headings)
    counts = rows[rows["measure"] != "seconds"].groupby("measure")["n"].max()
    wide["n"] = counts.map("{:,}".format).reindex(measured, fill_value="")
    return wide.rename_axis(index="").reset_index()


def _formatted(row: Any, unit: str = "") -> str:
    """One row of the scores, as "86 [76, 94]"."""
    if row.measure.startswith("perplexity"):
        return points(row.estimate, signed=True)
    if row.measure.startswith(("seconds", "tokens")):
        return f"{row.estimate:,.0f}"
    scale, digits = (1, 3) if row.measure == "open text" else (100, 0)

    def number(value: float) -> str:
        # Adding zero takes the sign off what rounds to nothing.
        return f"{round(scale * value, digits) + 0.0:.{digits}f}"

    if pd.isna(row.low):
        return f"{number(row.estimate)}{unit}"
    return f"{number(row.estimate)}{unit} [{number(row.low)},\xa0{number(row.high)}]"
