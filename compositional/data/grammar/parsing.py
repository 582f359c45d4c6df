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
    Frame,
)
from compositional.errors import InputError

if TYPE_CHECKING:
    from nltk import Tree
    from nltk.parse import ChartParser

MAX_WORDS = 60

_NOUNS = {noun.english.lower(): noun for noun in NOUNS}
_VERBS = {  # By the grammar's symbol for a class and a form, and by the word.
    **{(f"{verb.kind}_bare", verb.english): verb for verb in VERBS},
    **{(f"{verb.kind}_past", verb.past): verb for verb in VERBS},
    **{(f"{verb.kind}_participle", verb.participle): verb for verb in VERBS},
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
    trees = islice(_parser().parse(_words_of(text)), 2)
    readings = [Sentence.of(_sentence(tree)) for tree in trees]
    if not readings:
        raise InputError(
            "The words are known, but the grammar has no such sentence. It has statements in the"
            ' past tense, with "a" or "the" before each singular noun.'
        )
    if len(readings) > 1:
        first, second = readings
        raise InputError(
            f'The sentence is ambiguous. It can mean "{first.logical_form}" or'
            f' "{second.logical_form}".'
        )
    return readings[0]


def _words_of(text: str) -> list[str]:
    """A typed sentence's words in lower case, if all are in the lexicon."""
    without_ending = text.strip().removesuffix(TAG).rstrip(" \t.!")
    typed = re.findall(r"[\w'’-]+|\S", without_ending)
    if not typed:
        raise InputError("The sentence is empty.")
    if len(typed) > MAX_WORDS:
        raise InputError(f"The sentence has {len(typed)} words, and the limit is {MAX_WORDS}.")
    if "." in typed:
        raise InputError("There is a full stop inside. Give one sentence at a time.")
    if unknown := [word for word in dict.fromkeys(typed) if word.lower() not in _WORDS]:
        raise InputError(f"Not in the lexicon: {', '.join(map(_with_hint, unknown))}.")
    return [word.lower() for word in typed]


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
    ]
    rules += [f"PP -> '{preposition}' NP" for preposition in PREPOSITIONS]
    rules += [f"name -> '{word}'" for word, noun in _NOUNS.items() if noun.kind == "name"]
    rules += [f"noun -> '{word}'" for word, noun in _NOUNS.items() if noun.kind != "name"]
    rules += [f"{symbol} -> '{word}'" for symbol, word in _VERBS]
    predicates = {"FINITE": FRAMES, "BARE": INFINITIVE_FRAMES, "GAPPED": GAP_FRAMES}
    for kind, frames in predicates.items():
        for frame in frames:
            symbol = f"{kind}_{FRAMES.index(frame)}"  # The name says which frame it was.
            rules += [f"{kind} -> {symbol}", f"{symbol} -> {_expansion(kind, frame)}"]
    return LeftCornerChartParser(CFG.fromstring(rules))


def _expansion(kind: str, frame: Frame) -> str:
    """The right-hand side of a predicate's rule, such as "'was' transitive_participle 'by' NP"."""
    if kind == "BARE":
        symbols = [f"{frame.verb}_bare"]
    elif frame.passive:
        symbols = ["'was'", f"{frame.verb}_participle"]
    else:
        symbols = [f"{frame.verb}_past"]
    for slot in frame.slots:
        if kind == "GAPPED" and slot == DIRECT:
            continue
        if slot.marker:
            symbols.append(f"'{slot.marker}'")
        symbols.append({THAT: "S", INFINITIVE: "BARE"}.get(slot, "NP"))
    return " ".join(symbols)


def _sentence(tree: "Tree") -> Clause:
    subject, predicate = tree
    return _clause(predicate, _noun_phrase(subject))


def _clause(predicate: "Tree", subject: NP | None) -> Clause:
    """`predicate` is a FINITE, BARE or GAPPED node, whose one child is named for its frame."""
    [framed] = predicate
    frame = FRAMES[int(framed.label().partition("_")[2])]
    verb, *phrases = (child for child in framed if not isinstance(child, str))
    complements: list[NP | Clause | None] = []
    for slot in frame.slots:
        if predicate.label() == "GAPPED" and slot == DIRECT:
            complements.append(None)
        elif slot == THAT:
            complements.append(_sentence(phrases.pop(0)))
        elif slot == INFINITIVE:
            complements.append(_clause(phrases.pop(0), subject=None))
        else:
            complements.append(_noun_phrase(phrases.pop(0)))
    return Clause(frame, _VERBS[verb.label(), verb[0]], subject, tuple(complements))


def _noun_phrase(tree: "Tree") -> NP:
    if len(tree) == 1:
        [[name]] = tree
        return NP(_NOUNS[name])
    [determiner], [noun], *modifiers = tree
    modifier = _modifier(modifiers[0]) if modifiers else None
    return NP(_NOUNS[noun], "the" if determiner == "the" else "a", modifier)


def _modifier(tree: "Tree") -> PP | Clause:
    if tree.label() == "PP":
        preposition, place = tree
        return PP(preposition, _noun_phrase(place))
    _that, *subjects, predicate = tree
    return _clause(predicate, _noun_phrase(subjects[0]) if subjects else None)
