"""Find the tree of a typed sentence, by chart parsing with the grammar's own frames."""

import difflib
import functools
import re
from itertools import islice
from typing import TYPE_CHECKING

from compositional.core import arguments
from compositional.data.grammar.folders import TAG
from compositional.data.grammar.lexicon import NOUNS, PREPOSITIONS, VERBS
from compositional.data.grammar.sentence import Sentence
from compositional.data.grammar.trees import (
    DIRECT,
    FRAMES,
    GAP_FRAMES,
    INFINITIVE,
    INFINITIVE_FRAMES,
    NP,
    PP,
    THAT,
    Clause,
)
from compositional.errors import InputError

if TYPE_CHECKING:
    from nltk import Tree
    from nltk.parse import ChartParser

MAX_WORDS = 60

_NOUNS = {noun.english.lower(): noun for noun in NOUNS}
_VERBS = {
    (f"{verb.kind}_{form}", getattr(verb, form)): verb
    for verb in VERBS
    for form in ("english", "past", "participle")
}
_FUNCTION_WORDS = {"a", "an", "the", "was", "to", "by", "that", *PREPOSITIONS}
_WORDS = {*_NOUNS, *(word for _, word in _VERBS), *_FUNCTION_WORDS}


def parse(text: str) -> Sentence:
    """Analyse an English sentence. Any common noun may have a PP or a relative clause.

    Letter case and the final full stop do not matter. Raises InputError for a word that is not
    in the lexicon, and for a sentence with no reading or more than one.

    >>> parse("Emma ran").logical_form
    'run . agent 1 Emma'
    """
    if not isinstance(text, str):
        raise arguments.refusal("text", "a sentence", text)
    bare = text.strip().removesuffix(TAG).rstrip(" \t.!")
    typed = re.findall(r"[\w'’-]+|\S", bare)
    if not typed:
        raise InputError("The sentence is empty.")
    if len(typed) > MAX_WORDS:
        raise InputError(f"The sentence has {len(typed)} words, and the limit is {MAX_WORDS}.")
    if "." in typed:
        raise InputError("There is a full stop inside. Give one sentence at a time.")
    if unknown := [word for word in dict.fromkeys(typed) if word.lower() not in _WORDS]:
        raise InputError(f"Not in the lexicon: {', '.join(map(_with_hint, unknown))}.")
    trees = islice(_parser().parse([word.lower() for word in typed]), 2)
    readings = [Sentence.of(_clause(tree[1][0], _noun_phrase(tree[0]))) for tree in trees]
    if not readings:
        raise InputError(
            "The words are known, but the grammar has no such sentence. It has statements in the"
            ' past tense, with "a" or "the" before each singular noun.'
        )
    if len(readings) > 1:
        first, second = (reading.logical_form for reading in readings)
        raise InputError(f'The sentence is ambiguous. It can mean "{first}" or "{second}".')
    return readings[0]


def _with_hint(word: str) -> str:
    close = difflib.get_close_matches(word.lower(), sorted(_WORDS), n=1, cutoff=0.8)
    return f'"{word}" (did you mean "{close[0]}"?)' if close else f'"{word}"'


@functools.cache
def _parser() -> "ChartParser":
    from nltk import CFG
    from nltk.parse import LeftCornerChartParser

    rules = [
        "S -> NP FINITE",
        "NP -> name | DET noun | DET noun PP | DET noun RELATIVE",
        "DET -> 'a' | 'an' | 'the'",
        "RELATIVE -> 'that' FINITE | 'that' NP GAPPED",
        *(f"PP -> '{preposition}' NP" for preposition in PREPOSITIONS),
        *(f"{'name' if n.kind == 'name' else 'noun'} -> '{word}'" for word, n in _NOUNS.items()),
        *(f"{symbol} -> '{word}'" for symbol, word in _VERBS),
    ]
    kinds = {"FINITE": FRAMES, "BARE": INFINITIVE_FRAMES, "GAPPED": GAP_FRAMES}
    for kind, frames in kinds.items():
        for frame in frames:
            form = "english" if kind == "BARE" else "participle" if frame.passive else "past"
            parts = ["'was'"] * frame.passive + [f"{frame.verb}_{form}"]
            for slot in frame.slots:
                if kind != "GAPPED" or slot != DIRECT:
                    parts += [f"'{slot.marker}'"] if slot.marker else []
                    parts.append({THAT: "S", INFINITIVE: "BARE"}.get(slot, "NP"))
            symbol = f"{kind}_{FRAMES.index(frame)}"  # The name says which frame it was.
            rules += [f"{kind} -> {symbol}", f"{symbol} -> {' '.join(parts)}"]
    return LeftCornerChartParser(CFG.fromstring(rules))


def _clause(predicate: "Tree", subject: NP | None) -> Clause:
    kind, _, index = predicate.label().partition("_")
    frame = FRAMES[int(index)]
    verb, *parts = (child for child in predicate if not isinstance(child, str))
    complements: list[NP | Clause | None] = []
    for slot in frame.slots:
        if kind == "GAPPED" and slot == DIRECT:
            complements.append(None)
        elif slot == THAT:
            inner = parts.pop(0)
            complements.append(_clause(inner[1][0], _noun_phrase(inner[0])))
        elif slot == INFINITIVE:
            complements.append(_clause(parts.pop(0)[0], None))
        else:
            complements.append(_noun_phrase(parts.pop(0)))
    return Clause(frame, _VERBS[verb.label(), verb[0]], subject, tuple(complements))


def _noun_phrase(tree: "Tree") -> NP:
    if len(tree) == 1:
        return NP(_NOUNS[tree[0][0]])
    modifier: PP | Clause | None = None
    if len(tree) == 3:
        word, *parts = tree[2]
        if word in PREPOSITIONS:
            modifier = PP(word, _noun_phrase(parts[0]))
        else:
            modifier = _clause(parts[-1][0], _noun_phrase(parts[0]) if len(parts) == 2 else None)
    return NP(_NOUNS[tree[1][0]], "the" if tree[0][0] == "the" else "a", modifier)
