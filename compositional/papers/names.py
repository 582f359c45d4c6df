"""How the tables' codes read on a page. Each mapping is in the order of display."""

import pandas as pd

from compositional.data.grammar.constructions import DOUBLE_OBJECT, TO_LAST, TO_THEN_BY
from compositional.display.charts.patching import SITES
from compositional.experiments.twohop.names import LENSES as LENSES  # For the chapters.
from compositional.papers.kumon2025.origins import OURS, THEIRS

# Part I.
POSITIONS = {  # In a built-in question, the bridge's description ends with the subject.
    "description": "at the subject",
    "last": "at the last token",
}

# Part II.
TASKS = {"mt": "translation", "sp": "parsing"}
DATA = {OURS: "our sentences", THEIRS: "the authors' sentences"}
LEARNERS = {"mt": "translator", "sp": "parser"}
SPLITS = {"test": "familiar sentences", "gen": "new sentences"}
PATTERNS = {
    "pp-iobj": "phrase on the recipient",
    "pp-subj": "phrase on the subject",
    "pp-depth": "three nested phrases",
}
CONSTRUCTIONS = {  # Each is named by an example.
    DOUBLE_OBJECT: "gave the girl in the room a hat",
    TO_LAST: "gave a hat to the girl in the room",
    TO_THEN_BY: "was given to the girl in the room by Liam",
}
MODELS = {
    "base": "base model",
    "subnetwork": "subnetwork",
    "last_mask": "last mask",
    "syntax": "planted to use syntax",
    "shortcut": "planted to use shortcuts",
    "both": "planted to use both",
    "untrained": "untrained",
    "in_distribution_mask": "control: a mask trained on familiar sentences",
    "untrained_weights": "control: a mask on an untrained model",
}
CHANGES = {"moved": "phrase moved", "swapped": "nouns swapped", "embedded": "sentence embedded"}
TESTS = {change: f"minimal pair: {name}" for change, name in CHANGES.items()} | {
    "plain erasure, dependency": "erasure: the two linked nouns",
    "plain erasure, constituency": "erasure: the phrase's edges",
    "conditional erasure, dependency": "conditional erasure: the two nouns",
    "conditional erasure, constituency": "conditional erasure: the edges",
    "knock-out, encoder": "knock-out in the encoder",
    "knock-out, decoder": "knock-out in the decoder",
    "interchange, encoder": "interchange in the encoder",
    "interchange, decoder": "interchange in the decoder",
}
LABELS = {  # Chapter 7's concepts, without the linguists' names.
    "dependency_iobjmod": "the two linked nouns",
    "constituency_iobjmod": "the phrase's edges",
    "dependency": "all linked words",
    "constituency": "the edges of all phrases",
}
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

_BY_COLUMN = {
    "task": TASKS,
    "pattern": PATTERNS,
    "split": SPLITS,
    "model": MODELS,
    "concept": CONCEPTS,
    "site": SITES,
}


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its codes written out, and its shares rounded to keep the page small."""
    names = {column: names for column, names in _BY_COLUMN.items() if column in table}
    return table.replace(names).round(4)
