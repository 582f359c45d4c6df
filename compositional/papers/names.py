"""How the tables' codes read on a page. Each mapping is in the order of display."""

import pandas as pd

from compositional.display.charts.patching import SITES

TASKS = {"mt": "translation", "sp": "parsing"}
SPLITS = {"test": "test", "gen": "generalization"}
MODELS = {
    "base": "base model",
    "subnetwork": "subnetwork",
    "taught": "taught model",
    "in_distribution_mask": "control: in-distribution mask",
    "untrained_weights": "control: untrained weights",
}
SCOPES = {  # For each concept, its kind of syntax, and how much of that it labels.
    kind + scope: (kind, name)
    for kind in ("constituency", "dependency")
    for scope, name in {
        "": "all",
        "_iobjmod": "iobj-mod",
        "_subjmod": "subj-mod",
        "_dobjmod": "dobj-mod",
        "_mod": "mod",
    }.items()
}
CONCEPTS = {concept: ": ".join(parts) for concept, parts in SCOPES.items()}


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its codes spelt out, and its shares rounded to keep the page small."""
    names = {"task": TASKS, "split": SPLITS, "model": MODELS, "concept": CONCEPTS}
    names |= {"site": SITES}
    return table.replace({column: names[column] for column in names if column in table}).round(4)
