"""Chapter 5's figures, tables and charts of many edits in one adapter, from `Study.editors`."""

from collections.abc import Sequence

import altair as alt
import numpy as np
import pandas as pd

from compositional.core.formatting import points
from compositional.core.intervals import Interval
from compositional.display import tables
from compositional.display.charts.panels import colours, share
from compositional.display.rich import HTML
from compositional.display.theme import BLUE, GREEN, GREY, ORANGE
from compositional.experiments.twohop.chain_of_thought import PROMPTINGS
from compositional.experiments.twohop.line_ups import TOGETHER
from compositional.experiments.twohop.statistics import perplexity_change, summarise
from compositional.papers import recordings
from compositional.papers.recordings import Evidence

FOLDER = recordings.FOLDER / "editors"
RECORDED = ("ours", "mquake", "instruct", "pooled")
LABELS = {"unedited": "no edit"} | {n: each.label for n, each in (TOGETHER | PROMPTINGS).items()}

MEASURES = (  # Of an adapter, in the order of display.
    *("corrected", "reworded", "bare cloze", "bare question", "gain on siblings"),
    *("unedited failures", "other chains kept", "first hop kept", "subject's facts kept"),
    *("bridge's facts kept", "open text", "perplexity, built-in", "perplexity, given", "seconds"),
)

SHARES = MEASURES[:10]

_RIGHT = {
    "correction": "corrected",
    "paraphrase": "reworded",
    "generalization": "siblings",
    "transfer": "unedited failures",
}
_KEPT = {
    "same relations": "other chains kept",
    "other relations": "other chains kept",
    "same subject": "first hop kept",
    "subject's facts": "subject's facts kept",
    "bridge's facts": "bridge's facts kept",
}
_KEYS = ["method", "edits", "measure"]
_INTERVAL = [alt.Tooltip(f"{name}:Q", format=".1%") for name in ("estimate", "low", "high")]


def recorded(name: str = "ours") -> Evidence:
    """One of the book's comparisons. Its table `editors` is for `figures`."""
    return recordings.open_recorded(FOLDER / name / recordings.SEVERAL)


def figures(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each method, size of adapter and measure, with an interval over bridges.

    What is kept is a share of what was right before. The method "unedited" has the scores before.
    """
    asked = rows.dropna(subset="correct_before")
    first = asked[asked["method"].isin(TOGETHER)].drop_duplicates("edits")[["method", "edits"]]
    before = asked.merge(first).assign(method="unedited", correct_after=lambda r: r.correct_before)
    asked = pd.concat([asked, before], ignore_index=True)
    was, now = (asked[name].astype(float) == 1 for name in ("correct_before", "correct_after"))
    asked = asked.assign(right=now, gain=now.astype(float) - was)
    formats, siblings = (asked[asked["test"] == test] for test in ("format", "generalization"))
    shares = [
        asked.assign(measure=asked["test"].map(_RIGHT)),
        formats.assign(measure=formats["kind"]),
        formats.assign(measure="no demonstrations"),
        asked[was].assign(measure=asked["kind"][was].map(_KEPT)),
    ]
    drift = rows[rows["test"] == "open text"].assign(measure="open text")
    parts = [
        summarise(pd.concat(shares), _KEYS, "right"),
        summarise(siblings.assign(measure="gain on siblings"), _KEYS, "gain"),
        summarise(drift, _KEYS, "divergence"),
        _totals(rows),
    ]
    return pd.concat([part for part in parts if len(part)], ignore_index=True)


def _totals(rows: pd.DataFrame) -> pd.DataFrame:
    """The measures that have no interval."""
    found = []
    for (method, edits), own in rows.groupby(_KEYS[:2], sort=False):
        totals = {
            f"perplexity, {kind}": (perplexity_change(part), part["tokens"].sum())
            for kind, part in own[own["test"] == "prose"].groupby("kind")
        }
        if len(fit := own[own["test"] == "fit"]):
            totals["seconds"] = (fit["seconds"].sum(), 1)
        if len(replies := own.dropna(subset="tokens_read")):
            for column in ("tokens_read", "tokens_written"):
                totals[column.replace("_", " ")] = (replies[column].mean(), len(replies))
        found += [(method, edits, m, v, np.nan, np.nan, int(n)) for m, (v, n) in totals.items()]
    return pd.DataFrame(found, columns=[*_KEYS, *Interval._fields])


def estimates(found: pd.DataFrame) -> pd.DataFrame:
    """With the most edits in an adapter: a row for each method, and a column for each measure."""
    return largest(found).pivot(index="method", columns="measure", values="estimate")


def table(
    found: pd.DataFrame, methods: Sequence[str], measures: Sequence[str], how: str = "Recorded"
) -> HTML:
    """A row for each measure, and a column for each method. Shares are in %."""
    rows = largest(found).query("method in @methods and measure in @measures")
    if rows.empty:
        return HTML("<p>The model has too few failures for this comparison.</p>")
    headings = {method: LABELS[method] for method in methods}
    return tables.table(_side_by_side(rows, "method", headings, measures), _subtitle(rows, how))


def by_size(found: pd.DataFrame, method: str, measures: Sequence[str]) -> HTML:
    """A row for each measure, and a column for each size of adapter."""
    rows = found.query("method == @method and measure in @measures")
    headings = {size: f"{size} in an adapter" for size in sorted(set(rows["edits"]))}
    caption = f"{LABELS[method]}, recorded on the same failures. 95% intervals over bridges."
    return tables.table(_side_by_side(rows, "edits", headings, measures), caption)


def _side_by_side(
    rows: pd.DataFrame, column: str, headings: dict, measures: Sequence[str]
) -> pd.DataFrame:
    wide = rows.assign(cell=[cell(row) for row in rows.itertuples()])
    wide = wide.pivot(index="measure", columns=column, values="cell")
    asked = [measure for measure in measures if measure in wide.index]
    wide = wide.reindex(index=asked, columns=list(headings)).fillna("–").rename(columns=headings)
    counts = rows[rows["measure"] != "seconds"].groupby("measure")["n"].max()
    wide["n"] = counts.map("{:,}".format).reindex(asked, fill_value="")
    return wide.rename_axis(index="").reset_index()


def reaches(columns: dict[str, pd.Series]) -> HTML:
    """How much of each edit reaches each prompt."""
    rows = pd.DataFrame(columns).round(2).rename_axis(index="prompt").reset_index()
    return tables.table(rows, "How much of the change reaches each prompt, where 1 is all of it.")


def chart(
    found: pd.DataFrame, methods: Sequence[str], measures: Sequence[str], title: str
) -> alt.FacetChart:
    """A panel for each measure, which must be a share, with a bar for each method."""
    rows = largest(found).query("method in @methods and measure in @measures")
    roles = {"no edit": GREY, "CREME+": BLUE, "another edit": ORANGE, "a prompt": GREEN}
    role = {"unedited": "no edit", "creme_plus": "CREME+"} | dict.fromkeys(PROMPTINGS, "a prompt")
    shown = rows.assign(role=[role.get(method, "another edit") for method in rows["method"]])
    shown = shown.drop(columns="edits").replace({"method": LABELS}).round(4)
    base = alt.Chart(width=120, height=alt.Step(17)).encode(
        alt.Y("method:N").sort([LABELS[method] for method in methods]).title(None)
    )
    bars = base.mark_bar().encode(
        share("estimate", ""),
        colours("role", {name: roles[name] for name in roles if name in set(shown["role"])}),
        tooltip=["measure:N", "method:N", *_INTERVAL, "n:Q"],
    )
    whiskers = base.mark_rule().encode(share("low", ""), x2="high:Q")
    subtitle = _subtitle(rows)
    return (
        alt.layer(bars, whiskers, data=shown)
        .facet(alt.Facet("measure:N", sort=list(measures)), columns=3, spacing=22)
        .properties(title=alt.Title(title, subtitle=subtitle), description=f"{title}. {subtitle}")
    )


def cell(row: pd.Series, interval: bool = True) -> str:
    if row.measure.startswith("perplexity"):
        return points(row.estimate, signed=True)
    if row.measure.startswith(("seconds", "tokens")):
        return f"{row.estimate:,.0f}"
    scale, digits = (1, 3) if row.measure == "open text" else (100, 0)
    estimate, low, high = (
        f"{round(scale * value, digits) + 0.0:.{digits}f}"
        for value in (row.estimate, row.low, row.high)
    )
    return f"{estimate} [{low},\xa0{high}]" if interval and pd.notna(row.low) else estimate


def _subtitle(rows: pd.DataFrame, how: str = "Recorded") -> str:
    return f"{how}, with {rows['edits'].max()} failures in one adapter. 95% intervals over bridges."


def largest(found: pd.DataFrame) -> pd.DataFrame:
    """The figures with the most edits in one adapter."""
    return found[found["edits"] == found["edits"].max()]
