"""How the tables' codes read on a page. Each mapping is in the order of display."""

import pandas as pd

from compositional.data.grammar.shortcuts import SHORTCUTS
from compositional.display.charts.patching import SITES
from compositional.experiments.twohop.names import LENSES as LENSES  # For the chapters.

# Part I.
POSITIONS = {  # In a built-in question, the bridge's description ends with the subject.
    "description": "at the subject",
    "last": "at the last token",
}

# Part II.
TASKS = {"mt": "translation", "sp": "parsing"}
SPLITS = {"test": "test", "gen": "generalization"}
MODELS = {
    "base": "base model",
    "subnetwork": "subnetwork",
    "last_mask": "last mask",
    "syntax": "planted: syntax",
    "shortcut": "planted: shortcuts",
    "both": "planted: both",
    "untrained": "untrained",
    "in_distribution_mask": "control: in-distribution mask",
    "untrained_weights": "control: untrained weights",
}
TESTS = {change: f"minimal pairs, {change}" for change in SHORTCUTS}
SCOPES = {  # For each concept, its kind of syntax, and how much of that it labels.
    "constituency": ("constituency", "all"),
    "constituency_iobjmod": ("constituency", "iobj-mod"),
    "constituency_subjmod": ("constituency", "subj-mod"),
    "constituency_dobjmod": ("constituency", "dobj-mod"),
    "constituency_mod": ("constituency", "mod"),
    "dependency": ("dependency", "all"),
    "dependency_iobjmod": ("dependency", "iobj-mod"),
    "dependency_subjmod": ("dependency", "subj-mod"),
    "dependency_dobjmod": ("dependency", "dobj-mod"),
    "dependency_mod": ("dependency", "mod"),
}
CONCEPTS = {concept: f"{syntax}: {scope}" for concept, (syntax, scope) in SCOPES.items()}

_BY_COLUMN = {"task": TASKS, "split": SPLITS, "model": MODELS, "concept": CONCEPTS, "site": SITES}


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its codes written out, and its shares rounded to keep the page small."""
    names = {column: names for column, names in _BY_COLUMN.items() if column in table}
    return table.replace(names).round(4)
