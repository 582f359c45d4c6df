"""Which tests of the `mechanism` table may be believed, and what those say of each model."""

import pandas as pd

from compositional.data.grammar.shortcuts import SHORTCUTS
from compositional.papers.kumon2025.claims.judging import share_of
from compositional.papers.names import CHANGES, CONSTRUCTIONS, TESTS

SYNTAX_FOUND = 0.5  # A test finds syntax if its share's whole interval is above this.
SHORTCUT_FOUND = 0.1  # And likewise a shortcut.
FEWEST_RIGHT = 20  # Plain sentences. With fewer, a test says nothing of a model.
FEWEST_SEEDS = 3

IS_CALIBRATED = (
    "Only a test that tells the two planted models apart is read: in that data set, task and"
    f" construction, and on each of at least {FEWEST_SEEDS} seeds. The claim is **not tested** if"
    f" no such test has {FEWEST_RIGHT} right answers to start from."
)
CELL = ["data", "task", "construction", "test"]
_THRESHOLDS = {"syntax": SYNTAX_FOUND, "shortcut": SHORTCUT_FOUND}


def describe(test: str, construction: str) -> str:
    """A test and its sentences, as "nouns swapped, in sentences like …"."""
    name = CHANGES.get(test) or TESTS[test]
    return f"{name}, in sentences like “{CONSTRUCTIONS[construction]}”"


def passes(table: pd.DataFrame) -> pd.DataFrame:
    """For each `CELL`, whether its test is `calibrated`.

    On every seed, it must find syntax in the model that has it planted, and rule that out in the
    other. A minimal pair must do the reverse for its shortcut.
    """
    rows = []
    for cell, own in table.groupby(CELL, sort=False):
        outputs = ["syntax", "shortcut"] if cell[-1] in SHORTCUTS else ["syntax"]
        calibrated = all(_tells_apart(own, output) for output in outputs)
        rows.append(dict(zip(CELL, cell, strict=True)) | {"calibrated": calibrated})
    return pd.DataFrame(rows)


def _tells_apart(rows: pd.DataFrame, output: str) -> bool:
    other = "shortcut" if output == "syntax" else "syntax"
    with_it = share_of(rows[rows["model"] == output], output)
    without = share_of(rows[rows["model"] == other], output)
    if min(len(with_it.seeds), len(without.seeds)) < FEWEST_SEEDS:
        return False
    return with_it.span.low > _THRESHOLDS[output] > without.span.high


def marked(table: pd.DataFrame) -> pd.DataFrame:
    """The table, with whether each row is `usable`: calibrated, and with enough sentences."""
    rows = table.merge(passes(table), on=CELL)
    return rows.assign(usable=rows["calibrated"] & (rows["n"] >= FEWEST_RIGHT))


def readings(table: pd.DataFrame) -> pd.DataFrame:
    """For each run, model and construction, what the usable tests find there.

    The column `finds` is "syntax", "shortcut", "both" or "neither". With no usable test, it is
    "not tested".
    """
    keys = ["data", "task", "origin", "seed", "model", "construction"]
    rows = []
    for key, own in marked(table).query("model != 'untrained'").groupby(keys, sort=False):
        usable = own[own["usable"]]
        found = [output for output in _THRESHOLDS if _is_found(usable, output)]
        finds = "both" if len(found) == 2 else next(iter(found), "neither")
        if usable.empty:
            finds = "not tested"
        rows.append(dict(zip(keys, key, strict=True)) | {"finds": finds})
    return pd.DataFrame(rows)


def _is_found(rows: pd.DataFrame, output: str) -> bool:
    shares = share_of(rows.dropna(subset=output), output).seeds
    return any(share.low > _THRESHOLDS[output] for share in shares)
