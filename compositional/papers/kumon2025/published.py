"""The authors' own figures: Tables 2 to 5 of Kumon and Yanaka (2025), which are in %."""

from io import StringIO

import pandas as pd

# Exact match, as mean and spread over three seeds.
_TABLE_2 = """
task  pattern  model       split  accuracy  spread
mt    pp-iobj  base        test   99.9      0.0
mt    pp-iobj  base        gen    47.0      2.2
mt    pp-iobj  subnetwork  test   99.8      0.0
mt    pp-iobj  subnetwork  gen    91.4      3.0
mt    pp-subj  base        test   99.9      0.0
mt    pp-subj  base        gen    0.0       0.0
mt    pp-subj  subnetwork  test   96.5      3.5
mt    pp-subj  subnetwork  gen    57.0      18.8
sp    pp-iobj  base        test   99.8      0.0
sp    pp-iobj  base        gen    55.3      4.1
sp    pp-iobj  subnetwork  test   94.3      0.8
sp    pp-iobj  subnetwork  gen    91.2      5.5
sp    pp-subj  base        test   99.8      0.0
sp    pp-subj  base        gen    0.1       0.0
sp    pp-subj  subnetwork  test   98.3      0.0
sp    pp-subj  subnetwork  gen    12.4      7.4
"""
# The word probe's accuracy. The paper gives nothing after erasure for pp-subj.
_TABLE_3 = """
task  pattern  model       concept       accuracy  spread
mt    pp-iobj  base        none          90.1      2.8
mt    pp-iobj  base        constituency  88.8      4.6
mt    pp-iobj  base        dependency    90.0      3.6
mt    pp-iobj  subnetwork  none          87.9      4.8
mt    pp-iobj  subnetwork  constituency  83.8      6.3
mt    pp-iobj  subnetwork  dependency    89.3      3.0
mt    pp-subj  subnetwork  none          88.0      2.1
"""
# The weights kept, by task, pattern and block: in the encoder's three layers, then the decoder's.
_TABLES_4_AND_5 = {
    ("mt", "pp-iobj", "all"): (55.7, 57.9, 59.6, 59.3, 63.8, 68.5),
    ("mt", "pp-subj", "all"): (58.0, 61.4, 54.0, 63.1, 67.5, 71.3),
    ("sp", "pp-iobj", "all"): (49.8, 51.5, 63.9, 53.5, 58.8, 61.6),
    ("sp", "pp-subj", "all"): (53.9, 56.6, 59.2, 59.0, 64.9, 67.4),
    ("mt", "pp-iobj", "attention"): (62.0, 56.8, 58.3, 53.9, 59.9, 64.7),
    ("mt", "pp-iobj", "MLP"): (52.5, 58.4, 61.0, 64.6, 67.6, 72.3),
}


def table_2() -> pd.DataFrame:
    """Exact match, with `accuracy` and `spread` as shares."""
    return _accuracies(_TABLE_2)


def table_3() -> pd.DataFrame:
    """The word probe, with `accuracy` and `spread` as shares."""
    return _accuracies(_TABLE_3)


def tables_4_and_5() -> pd.DataFrame:
    """The mean `share` of weights kept. Only translation on pp-iobj is given by block."""
    layers = [(side, layer) for side in ("encoder", "decoder") for layer in range(3)]
    rows = []
    for (task, pattern, block), percents in _TABLES_4_AND_5.items():
        case = {"task": task, "pattern": pattern, "block": block}
        for (side, layer), percent in zip(layers, percents, strict=True):
            rows.append(case | {"side": side, "layer": layer, "share": percent / 100})
    return pd.DataFrame(rows)


def of_case(table: pd.DataFrame, claim: pd.Series, column: str, *, by: list[str]) -> pd.Series:
    """One of these tables' `column`, in points, for a verdict's task and pattern."""
    rows = table[(table["task"] == claim["task"]) & (table["pattern"] == claim["pattern"])]
    return 100 * rows.set_index(by)[column]


def _accuracies(text: str) -> pd.DataFrame:
    table = pd.read_csv(StringIO(text), sep=r"\s+")
    return table.assign(accuracy=table["accuracy"] / 100, spread=table["spread"] / 100)
