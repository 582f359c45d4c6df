"""The authors' own figures: Tables 2 to 5 of Kumon and Yanaka (2025)."""

import pandas as pd

# Exact match in %, as mean and spread over three seeds: on the test set, then on the pattern.
_TABLE_2 = {
    ("mt", "pp-iobj", "base"): ((99.9, 0.0), (47.0, 2.2)),
    ("mt", "pp-iobj", "subnetwork"): ((99.8, 0.0), (91.4, 3.0)),
    ("mt", "pp-subj", "base"): ((99.9, 0.0), (0.0, 0.0)),
    ("mt", "pp-subj", "subnetwork"): ((96.5, 3.5), (57.0, 18.8)),
    ("sp", "pp-iobj", "base"): ((99.8, 0.0), (55.3, 4.1)),
    ("sp", "pp-iobj", "subnetwork"): ((94.3, 0.8), (91.2, 5.5)),
    ("sp", "pp-subj", "base"): ((99.8, 0.0), (0.1, 0.0)),
    ("sp", "pp-subj", "subnetwork"): ((98.3, 0.0), (12.4, 7.4)),
}


def table_2() -> pd.DataFrame:
    """A row for each condition, with accuracy and spread as shares."""
    rows = [
        (*condition, split, mean / 100, spread / 100)
        for condition, cells in _TABLE_2.items()
        for split, (mean, spread) in zip(("test", "gen"), cells, strict=True)
    ]
    return pd.DataFrame(rows, columns=["task", "pattern", "model", "split", "accuracy", "spread"])


def table_3() -> pd.DataFrame:
    """The word probe's accuracy. The paper gives nothing after erasure for pp-subj."""
    cells = {
        ("pp-iobj", "base"): ((90.1, 2.8), (88.8, 4.6), (90.0, 3.6)),
        ("pp-iobj", "subnetwork"): ((87.9, 4.8), (83.8, 6.3), (89.3, 3.0)),
        ("pp-subj", "subnetwork"): ((88.0, 2.1),),
    }
    rows = [
        ("mt", *condition, concept, mean / 100, spread / 100)
        for condition, some in cells.items()
        for concept, (mean, spread) in zip(
            ("none", "constituency", "dependency"), some, strict=False
        )
    ]
    return pd.DataFrame(rows, columns=["task", "pattern", "model", "concept", "accuracy", "spread"])


def tables_4_and_5() -> pd.DataFrame:
    """The mean share of weights kept. Only translation on pp-iobj is given by block."""
    layers = [(side, layer) for side in ("encoder", "decoder") for layer in range(3)]
    columns = {
        ("mt", "pp-iobj", "all"): (55.7, 57.9, 59.6, 59.3, 63.8, 68.5),
        ("mt", "pp-subj", "all"): (58.0, 61.4, 54.0, 63.1, 67.5, 71.3),
        ("sp", "pp-iobj", "all"): (49.8, 51.5, 63.9, 53.5, 58.8, 61.6),
        ("sp", "pp-subj", "all"): (53.9, 56.6, 59.2, 59.0, 64.9, 67.4),
        ("mt", "pp-iobj", "attention"): (62.0, 56.8, 58.3, 53.9, 59.9, 64.7),
        ("mt", "pp-iobj", "MLP"): (52.5, 58.4, 61.0, 64.6, 67.6, 72.3),
    }
    rows = [
        (*condition, *layer, share / 100)
        for condition, shares in columns.items()
        for layer, share in zip(layers, shares, strict=True)
    ]
    return pd.DataFrame(rows, columns=["task", "pattern", "block", "side", "layer", "share"])


def own(table: pd.DataFrame, claim: pd.Series, *index: str) -> pd.Series:
    """A table's figures for a verdict's task and pattern, in points."""
    rows = table[(table["task"] == claim["task"]) & (table["pattern"] == claim["pattern"])]
    return 100 * rows.set_index(list(index))["accuracy" if "accuracy" in rows else "share"]
