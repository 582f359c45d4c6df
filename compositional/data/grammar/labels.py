"""Concept labels: a multi-hot row for each word, in the columns of the authors' files."""

from compositional.data.grammar.english import Arc, English, Phrase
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

Labels = list[list[int]]  # [word, column]


def labels(english: English, concept: str) -> Labels:
    """A whole concept labels every phrase or relation; a narrow one, only PP modification.

    `_mod` covers the PPs of subjects and objects; `_iobjmod` and the like, those of one function.
    """
    if concept not in CONCEPTS:
        raise InputError(f"There is no concept {concept!r}. Use one of {', '.join(CONCEPTS)}.")
    kind, _, scope = concept.partition("_")
    if kind == "constituency":
        marks = [
            (_column_name(phrase), phrase.start, phrase.end)
            for phrase in english.phrases
            if _covers_phrase(scope, phrase)
        ]
    else:
        marks = [
            (arc.relation, arc.head, arc.dependent)
            for arc in english.arcs
            if _covers_arc(scope, arc)
        ]
    width = 2 * len(COLUMNS[kind])
    rows = [[0] * width for _ in english.words]
    for name, first_word, second_word in marks:
        column = 2 * COLUMNS[kind].index(name)
        rows[first_word][column] = 1
        rows[second_word][column + 1] = 1
    return rows


def _column_name(phrase: Phrase) -> str:
    return f"{phrase.label}{min(phrase.depth, _DEEPEST[phrase.label])}"


def _covers_phrase(scope: str, phrase: Phrase) -> bool:
    if not scope:
        return phrase.label in _DEEPEST
    is_modification = phrase.label == "PP" or phrase.has_pp
    return is_modification and bool(phrase.function) and scope in ("mod", f"{phrase.function}mod")


def _covers_arc(scope: str, arc: Arc) -> bool:
    if not scope:
        return arc.relation in COLUMNS["dependency"]
    if scope == "mod":
        return arc.relation == "nmod"
    # For one function, the authors label only the first link of a chain of PPs.
    return arc.relation == "nmod" and scope == f"{arc.function}mod" and arc.depth == 0
