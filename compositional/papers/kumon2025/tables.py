"""The tables of Part II's notebooks. An `origin` says whether ours are computed or recorded."""

import pandas as pd

from compositional.data.grammar.constructions import OF_PP_IOBJ
from compositional.data.grammar.labels import COLUMNS
from compositional.data.grammar.sentence import Sentence
from compositional.data.grammar.shortcuts import SHORTCUTS, contrasts
from compositional.display.rich import HTML
from compositional.papers import page
from compositional.papers.kumon2025.claims import calibration
from compositional.papers.kumon2025.origins import LIVE, RECORDED
from compositional.papers.names import CONCEPTS, SCOPES, SPLITS, TASKS, TESTS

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


def readings(table: pd.DataFrame, models: list[str]) -> HTML:
    """What the calibrated tests find in each model: in this build, and on each recorded seed."""
    rows = calibration.readings(table)
    rows = rows[rows["model"].isin(models)]

    def cell(runs: pd.DataFrame) -> str:
        counts = runs.loc[runs["origin"] == RECORDED, "finds"].value_counts()
        recorded = ", ".join(f"{finds} ×{count}" for finds, count in counts.items())
        live = runs.loc[runs["origin"] == LIVE, "finds"]
        return f"{live.iloc[0]} ({recorded})" if len(live) else f"({recorded})"

    keys = ["data", "task", "model"]
    cells = rows.groupby([*keys, "construction"])[["origin", "finds"]].apply(cell)
    shown = cells.unstack().reindex(columns=OF_PP_IOBJ).reset_index()
    caption = "What the tests find. Outside the brackets: this build. Inside: the recorded seeds."
    return page.table(shown, caption)


def calibrated(table: pd.DataFrame) -> HTML:
    """For each test, data set and task, the constructions on which it is calibrated."""
    passes = calibration.passes(table)
    short = dict(zip(OF_PP_IOBJ, ("double object", "to", "to, by"), strict=True))
    passes["name"] = passes["construction"].map(short).where(passes["calibrated"])
    passes["case"] = passes["task"].map(TASKS) + ", " + passes["data"]
    passes["test"] = passes["test"].replace(TESTS)
    cells = passes.groupby(["test", "case"], sort=False)["name"].agg(
        lambda names: "; ".join(names.dropna()) or "none"
    )
    caption = "The constructions on which each test tells the planted models apart, on every seed."
    return page.table(cells.unstack(sort=False).reset_index(), caption)


def minimal_pairs(sentence: Sentence, outer: Sentence) -> HTML:
    """Each change of a plain sentence, with the plain sentence that a shortcut takes it for."""
    changes = contrasts(sentence.tree, outer.tree)
    rows = [
        {
            "change": change,
            "sentence": Sentence.of(changes[change].sentence).english,
            "shortcut": shortcut,
            "is read as": Sentence.of(changes[change].misreading).english,
        }
        for change, shortcut in SHORTCUTS.items()
    ]
    return page.table(pd.DataFrame(rows))
