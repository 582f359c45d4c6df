"""The tables of Part II's notebooks. An `origin` says whether ours are computed or recorded."""

import pandas as pd

from compositional.data.grammar.labels import COLUMNS
from compositional.data.grammar.sentence import Sentence
from compositional.display.rich import HTML
from compositional.display.tables import interval_text
from compositional.papers import page
from compositional.papers.kumon2025.claims.judging import share_kept
from compositional.papers.kumon2025.summaries import span
from compositional.papers.names import CONCEPTS, SCOPES, SPLITS

# For each kind of syntax, how the two label columns of a phrase or a relation are written.
_LABEL_FORMS = {"constituency": ("[{}", "{}]"), "dependency": ("{} head", "{} dependent")}


def renderings(sentence: Sentence) -> HTML:
    rows = [
        {"rendering": "English", "tokens": sentence.english},
        {"rendering": "Japanese", "tokens": sentence.japanese},
        {"rendering": "logical form", "tokens": sentence.logical_form},
    ]
    return page.table(pd.DataFrame(rows))


def labels(sentence: Sentence, concepts: list[str]) -> HTML:
    """A row for each word, with the names of the labels that it has in each concept."""
    rows = pd.DataFrame({"word": sentence.english.split()})
    for concept in concepts:
        kind, _ = SCOPES[concept]
        names = [form.format(name) for name in COLUMNS[kind] for form in _LABEL_FORMS[kind]]
        rows[CONCEPTS[concept]] = [
            ", ".join(name for name, has_it in zip(names, word, strict=True) if has_it)
            for word in sentence.labels(concept)
        ]
    return page.table(rows)


def beside_the_paper(
    ours: pd.DataFrame, authors: pd.DataFrame, *, origin: str, across: str = "split"
) -> HTML:
    """Our accuracies beside the authors', in %, with two columns for each value of `across`.

    One seed has its interval. Several have their mean and standard deviation, as the authors' do.
    """
    keys = ["task", "pattern", "model", across]
    ours = ours[ours["model"].isin(authors["model"])]
    cells = pd.DataFrame({"ours": ours.groupby(keys).apply(_over_seeds)})
    cells["authors"] = authors.set_index(keys).apply(
        lambda row: _plus_minus(100 * row["accuracy"], 100 * row["spread"]), axis=1
    )

    headings = SPLITS | {"none": "intact"}
    columns = {}
    for value in authors[across].unique():
        for whose in cells:
            heading = f"{headings.get(value, value)}: {whose}"
            columns[heading] = cells[whose].xs(value, level=across)
    caption = f"Accuracy, in %. Ours: {origin}. The authors': published."
    return page.table(pd.DataFrame(columns).fillna("–").reset_index(), caption)


def _over_seeds(rows: pd.DataFrame) -> str:
    if len(rows) == 1:
        [row] = rows.itertuples()
        return f"{100 * row.accuracy:.1f} [{100 * row.low:.1f},\xa0{100 * row.high:.1f}]"
    percent = 100 * rows["accuracy"]
    return _plus_minus(percent.mean(), percent.std())


def _plus_minus(mean: float, spread: float) -> str:
    return f"{mean:.1f}\xa0±\xa0{spread:.1f}"


def eraser_checks(checks: pd.DataFrame, *, origin: str) -> HTML:
    """Each eraser's range over the models, from the rows of `claims.checked_erasers`."""
    rows = [
        {
            "erasure": erasure,
            "kind": kind,
            "negative control: preserved": span(models["preserved"]),
            "positive control: lost": span(models["lost"], " points"),
            "checks passed": f"{models['passed'].sum()} of {len(models)}",
        }
        for (erasure, kind), models in checks.groupby(["erasure", "kind"])
    ]
    plain_first = pd.DataFrame(rows[::-1])
    return page.table(plain_first, f"Each eraser's range over the models ({origin})")


def ablations(table: pd.DataFrame, *, origin: str) -> HTML:
    """What each model keeps under the two ablations of a `cuts` table, over its seeds."""
    rows = []
    not_erased = table[table["concept"] == "none"]
    for (task, data, model), runs in not_erased.groupby(["task", "data", "model"]):
        unmodified = share_kept(runs[runs["change"] == "unmodified"]).span
        cut_off = share_kept(runs[runs["change"] == "cut off"]).span
        rows.append(
            {
                "task": task,
                "data": data,
                "model": model,
                "seeds": runs["seed"].nunique(),
                "n": cut_off.n,
                "unmodified": interval_text(unmodified, points=True),
                "cut off": interval_text(cut_off, points=True),
            }
        )
    caption = (
        "The % of right answers kept, on validation sentences with a dobj PP: the mean over seeds,"
        f" the span of their 95% intervals, and their least n ({origin})"
    )
    return page.table(pd.DataFrame(rows), caption)
