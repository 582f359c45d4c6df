"""The tables of Part II's notebooks."""

import pandas as pd

from compositional.data.grammar.labels import COLUMNS
from compositional.data.grammar.sentence import Sentence
from compositional.display.rich import HTML
from compositional.papers import page
from compositional.papers.kumon2025.claims import RULES, calibration
from compositional.papers.names import (
    CONCEPTS,
    CONSTRUCTIONS,
    DATA,
    LEARNERS,
    MODELS,
    SCOPES,
    TESTS,
    readable,
)
from compositional.papers.rules import deciding

# For each kind of syntax, how the two label columns of a phrase or a relation are written.
_LABEL_FORMS = {"constituency": ("[{}", "{}]"), "dependency": ("{} head", "{} dependent")}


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


def beside_the_paper(ours: pd.DataFrame, authors: pd.DataFrame, across: str = "split") -> HTML:
    """One task's accuracies beside the authors', in %, with a row for each value of `across`.

    One seed has its interval. Several have their mean and standard deviation, as the authors' do.
    """
    keys = ["task", "pattern", "model", across]
    cells = authors[keys].assign(
        authors=[_plus_minus(100 * row.accuracy, 100 * row.spread) for row in authors.itertuples()]
    )
    cells = cells.merge(ours.groupby(keys).apply(_over_seeds).rename("ours").reset_index())
    shown = readable(cells[[*keys[1:], "ours", "authors"]]).replace("none", "nothing")
    headings = {"pattern": "new structure", "split": "tested on", "concept": "erased"}
    shown = shown.rename(columns=headings | {"ours": "ours, in %", "authors": "the paper's, in %"})
    return page.table(shown)


def _over_seeds(rows: pd.DataFrame) -> str:
    if len(rows) == 1:
        [row] = rows.itertuples()
        return f"{100 * row.accuracy:.1f} [{100 * row.low:.1f},\xa0{100 * row.high:.1f}]"
    percent = 100 * rows["accuracy"]
    return _plus_minus(percent.mean(), percent.std())


def _plus_minus(mean: float, spread: float) -> str:
    return f"{mean:.1f}\xa0±\xa0{spread:.1f}"


def readings(table: pd.DataFrame, models: list[str]) -> HTML:
    """What the calibrated tests find in each model, with a word for each seed."""
    rows = calibration.readings(table)
    rows = rows[rows["model"].isin(models)].sort_values("seed", kind="stable")
    rows["run"] = rows["task"].map(LEARNERS) + ", " + rows["data"].map(DATA)
    rows["model"] = rows["model"].map(MODELS)

    def cell(by_seed: pd.Series) -> str:
        return by_seed.iloc[0] if by_seed.nunique() == 1 else ", ".join(by_seed)

    cells = rows.groupby(["run", "model", "construction"], sort=False)["finds"].agg(cell)
    shown = cells.unstack(sort=False)[list(CONSTRUCTIONS)].rename(columns=CONSTRUCTIONS)
    caption = "What the tests find. Where the seeds differ, each seed's finding is listed."
    return page.table(shown.reset_index(), caption)


def calibrated(table: pd.DataFrame) -> HTML:
    """For each test, data set and task, the constructions on which it is calibrated."""
    passes = calibration.passes(table)
    numbers = {name: str(number) for number, name in enumerate(CONSTRUCTIONS, start=1)}
    passes["number"] = passes["construction"].map(numbers).where(passes["calibrated"])
    passes["case"] = passes["task"].map(LEARNERS) + ", " + passes["data"].map(DATA)
    cells = passes.groupby(["test", "case"], sort=False)["number"].agg(
        lambda own: ", ".join(sorted(own.dropna())) or "none"
    )
    shown = cells.unstack(sort=False).reindex(list(TESTS)).rename(index=TESTS).reset_index()
    key = "; ".join(f"{numbers[name]} is “{example}”" for name, example in CONSTRUCTIONS.items())
    return page.table(shown, f"The word orders on which each test passes: {key}.")


def verdicts(judged: pd.DataFrame) -> HTML:
    """Each claim's one verdict, with the figure that decides it."""
    rows = []
    for claim in deciding(judged).itertuples():
        figure = page.share(claim) if RULES[claim.name].is_share else page.effect(claim)
        figure = figure.replace("95% interval", claim.interval)
        measured = f"{claim.statistic[0].upper()}{claim.statistic[1:]}: {figure}. {claim.note}"
        rows.append({"claim": claim.statement, "verdict": claim.verdict, "evidence": measured})
    return page.table(pd.DataFrame(rows))
