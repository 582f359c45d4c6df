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


def _forms(verb: str) -> list[str]:
    consonant_and_y = verb[-1] == "y" and verb[-2] not in "aeiou"
    regular = verb[:-1] + "ied" if consonant_and_y else verb.removesuffix("e") + "ed"
    return _TABLES["irregular"].get(verb, [regular, regular])


NOUNS = tuple(
    Noun(english, japanese, kind)
    for kind, table in _TABLES["nouns"].items()
    for english, japanese in table.items()
)
VERBS = tuple(
    Verb(english, _forms(english)[0], _forms(english)[1], japanese, kind)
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
