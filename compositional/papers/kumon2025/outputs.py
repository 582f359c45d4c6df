"""A translator's Japanese, read back into English for a reader who knows no Japanese."""

from compositional.data.grammar.lexicon import NOUNS, PREPOSITIONS, VERBS
from compositional.data.grammar.sentence import Sentence

MAX_PARTS, MAX_WORDS = 7, 5  # That are shown, since a poor model may repeat itself.

# A particle ends a part of the sentence, and gives its role. A verb ends with "that" or the stop.
_ROLES = {"が": "subject", "に": "recipient", "を": "direct object", "によって": "by"}
_ROLES |= {"と": "verb", "。": "verb"}


def read_back(source: str, output: str) -> list[str]:
    """Each part of the output, with its role. Japanese puts a modifier first, and English last.

    >>> read_back("Emma saw a girl in a room .", "部屋 の 中 の 少女 を")
    ['direct object: girl in room']
    """
    english = glosses(source)
    parts, words = [], list[str]()
    for token in output.split():
        if token in english:
            words.insert(0, english[token])
        elif token in _ROLES:
            parts.append(f"{_ROLES[token]}: {_shortened(words)}")
            words = []
    if words:
        parts.append(f"no role: {_shortened(words)}")
    return parts if len(parts) <= MAX_PARTS else [*parts[:MAX_PARTS], "…"]


def left_out(sentence: Sentence, output: str) -> list[str]:
    """The English of the target's nouns, verbs and prepositions that the output lacks."""
    english = glosses(sentence.english)
    missing = [token for token in sentence.japanese.split() if token not in output.split()]
    return [english[token] for token in missing if token in english]


def glosses(source: str) -> dict[str, str]:
    """By Japanese token, its English. Where two words share one, the source's own wins."""
    words = set(source.split())
    entries = [(noun.english in words, noun.japanese, noun.english) for noun in NOUNS]
    entries += [(True, japanese, english) for english, japanese in PREPOSITIONS.items()]
    for verb in VERBS:
        in_source = bool(words & {verb.english, verb.past, verb.participle})
        stem = verb.japanese.split()[-2]
        entries.append((in_source, stem, verb.english))
    # Sorting puts the source's words last, so that they overwrite the others.
    return {japanese: english for _, japanese, english in sorted(entries)}


def _shortened(words: list[str]) -> str:
    return " ".join(words if len(words) <= MAX_WORDS else [*words[:MAX_WORDS], "…"])
