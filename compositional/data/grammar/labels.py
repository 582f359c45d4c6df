"""Concept labels: a multi-hot row for each word, in the columns of the authors' files."""

from compositional.data.grammar.english import English
from compositional.errors import InputError

# Each name stands for two columns: a phrase's first and last word, or an arc's head and dependent.
COLUMNS = {
    "constituency": ("NP0", "NP1", "NP2", "NP3", "NP4", "VP0", "PP0", "PP1", "PP2", "PP3"),
    "dependency": ("nsubj", "nsubjpass", "dobj", "iobj", "to", "nmod"),
}
_DEEPEST = {"NP": 4, "VP": 0, "PP": 3}
CONCEPTS = tuple(
    kind + scope for kind in COLUMNS for scope in ("", "_subjmod", "_iobjmod", "_dobjmod", "_mod")
)

Labels = list[list[int]]


def labels(english: English, concept: str) -> Labels:
    """A whole concept labels every phrase or relation; a narrow one, only PP modification.

    `_mod` covers the PPs of subjects and objects; `_iobjmod` and the like, those of one function.
    """
    if concept not in CONCEPTS:
        raise InputError(f"There is no concept {concept!r}. Use one of {', '.join(CONCEPTS)}.")
    kind, _, scope = concept.partition("_")
    function = scope.removesuffix("mod")
    if kind == "constituency":
        marks = [
            (f"{phrase.label}{min(phrase.depth, _DEEPEST[phrase.label])}", phrase.start, phrase.end)
            for phrase in english.phrases
            if phrase.label in _DEEPEST
            and (not scope or (phrase.function and (phrase.label == "PP" or phrase.has_pp)))
            and function in ("", phrase.function)
        ]
    else:
        marks = [
            (arc.relation, arc.head, arc.dependent)
            for arc in english.arcs
            if arc.relation in (("nmod",) if scope else COLUMNS[kind])
            # For one function, the authors label only the first link of a chain of PPs.
            and (not function or (arc.function == function and arc.depth == 0))
        ]
    rows = [[0] * 2 * len(COLUMNS[kind]) for _ in english.words]
    for name, first, second in marks:
        column = 2 * COLUMNS[kind].index(name)
        rows[first][column] = rows[second][column + 1] = 1
    return rows
