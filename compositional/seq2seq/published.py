"""The authors' own figures: Table 2 of Kumon and Yanaka (2025)."""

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
