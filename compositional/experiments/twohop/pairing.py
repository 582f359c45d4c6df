"""Find the same chain in several diagnoses, by what it says and not by its row."""

import re
from collections.abc import Sequence

import pandas as pd

from compositional.data.chains.matching import key


def paired(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Each table's rows for the chains that all of them have, in the first's order."""
    first, *others = (t.sort_values("chain", kind="stable", ignore_index=True) for t in tables)
    partners = [_partners(first, other) for other in others]
    shared = [at for at in first.index if all(at in found for found in partners)]
    rows = [
        other.loc[[found[at] for at in shared]]
        for other, found in zip(others, partners, strict=True)
    ]
    return [table.reset_index(drop=True) for table in (first.loc[shared], *rows)]


def spelling(names: pd.Series) -> pd.Series:
    """What is left of each name, whatever a spreadsheet did: "007" and "7.0" both give "7"."""

    def plain(name: str) -> str:
        number = re.fullmatch(r"0*(\d+?)(?:[.,]0{1,2})?", name)
        return number[1] if number else key(name) or name

    return names.map({name: plain(name) for name in names.unique()}).astype(str)


def _partners(ours: pd.DataFrame, theirs: pd.DataFrame) -> dict[int, int]:
    """For each of our rows, its row in theirs. The surest way to tell goes first."""
    found: dict[int, int] = {}
    for way in (_asked_alike, _same_facts, _same_prompt):
        left = _numbered(way(ours, theirs).drop(list(found)))
        right = _numbered(way(theirs, ours).drop(list(found.values())))
        found |= {at: right[content] for content, at in left.items() if content in right}
        if len(found) == min(len(ours), len(theirs)):
            break
    return found


def _numbered(contents: pd.Series) -> dict[tuple[str, int], int]:
    """A chain that is repeated pairs with the same repeat."""
    repeats = contents.groupby(contents).cumcount()
    return dict(zip(zip(contents, repeats, strict=True), contents.index, strict=True))


def _asked_alike(rows: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    return _same_prompt(rows, other) + "\t" + _labels(rows)


def _same_facts(rows: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    """For chains that were asked in other words."""
    # Relations that the other diagnosis never names were reworded, and so tell nothing.
    relations = spelling(rows["relations"])
    relations = relations.where(relations.isin(spelling(other["relations"])), "")
    # With no subject, many chains share their labels, and only the number tells them apart.
    subjects = spelling(rows["subject"]).where(
        rows["subject"] != "", "#" + rows["chain"].astype(str)
    )
    return subjects + "\t" + relations + "\t" + _labels(rows)


def _same_prompt(rows: pd.DataFrame, _: pd.DataFrame) -> pd.Series:
    """For chains whose labels were mended, or which a spreadsheet took for dates."""
    return rows["composed_prompt"].astype(str)


def _labels(rows: pd.DataFrame) -> pd.Series:
    return spelling(rows["bridge"]) + "\t" + spelling(rows["answer"])
