"""The words of the language, read from lexicon.toml."""

import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Noun:
    english: str
    japanese: str
    kind: str  # name, animate, thing, container or surface


@dataclass(frozen=True)
class Verb:
    """A verb in one class. "break" is two of these, a transitive and an unaccusative."""

    english: str
    past: str
    participle: str
    japanese: str
    kind: str


_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def _verb(english: str, japanese: str, kind: str) -> Verb:
    ends_in_consonant_and_y = english[-1] == "y" and english[-2] not in "aeiou"
    regular = english[:-1] + "ied" if ends_in_consonant_and_y else english.removesuffix("e") + "ed"
    past, participle = _TABLES["irregular"].get(english, (regular, regular))
    return Verb(english, past, participle, japanese, kind)


NOUNS = tuple(
    Noun(english, japanese, kind)
    for kind, table in _TABLES["nouns"].items()
    for english, japanese in table.items()
)
VERBS = tuple(
    _verb(english, japanese, kind)
    for kind, table in _TABLES["verbs"].items()
    for english, japanese in table.items()
)
PREPOSITIONS = {"in": "中", "on": "上", "beside": "横"}

_WORD_CLASSES = {
    **{form: "verb" for verb in VERBS for form in (verb.english, verb.past, verb.participle)},
    **{noun.english.lower(): "name" if noun.kind == "name" else "noun" for noun in NOUNS},
    **dict.fromkeys(PREPOSITIONS, "preposition"),
    **dict.fromkeys(("a", "an", "the"), "determiner"),
    **{word: word for word in ("to", "by", "was", "that", ".")},
}


def word_class(word: str) -> str:
    """From the word alone, so it says nothing of a sentence's structure. "" if it is not ours."""
    return _WORD_CLASSES.get(word.lower(), "")
