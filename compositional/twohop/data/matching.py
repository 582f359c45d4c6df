"""Decide whether an output names an entity."""

import re
import unicodedata
from collections.abc import Iterable

import regex

VERSION = 2  # Of the rule. A diagnosis stores it, since marks by two rules do not compare.

_ARTICLE = re.compile(r"^\W*(?:the|an?)\s+", re.IGNORECASE)
_LEAD_IN = re.compile(
    r"^(?:(?:located |situated )?in |called |named |known as )?(?:the (?:city|state) of "
    r"|(?:the )?(?:King|Queen|Emperor|Pope|Prophet|President|Prime Minister|Sir) )?"
)
# What tells names apart: letters with their vowel signs, digits, and the signs in C++, -40 and 3.5.
_SPELLING = r"[\p{L}\p{N}\p{M}]|(?<=[\p{L}+])[+#]|(?<=^\s*)-(?=\d)|(?<=\d)\.(?=\d)"
_LETTER, _WORD = regex.compile(_SPELLING), regex.compile(rf"(?:{_SPELLING}|(?<=\d),(?=\d))+")
_ACCENT = re.compile("[\u0300-\u036f]")


def without_article(name: str) -> str:
    return _ARTICLE.sub("", name)


def key(text: str) -> str:
    """Letters and digits alone, with no article, case or accents: "The U.S." gives "us"."""
    return _letters(without_article(text))


def is_right(output: str, answer: str, aliases: Iterable[str] = ()) -> bool:
    """Whether a model's raw output gives the answer, or one of its aliases.

    >>> is_right(" Bogotá, I think.", "Bogota"), is_right("Mexico City", "Mexico")
    (True, False)
    """
    return bool(naming(output.strip(), [answer, *aliases]))


def naming(output: str, names: Iterable[str]) -> str:
    """The start of the output that spells one of the names, or "" if it names none.

    A name must be whole, and must not be the start of a longer one: "Mexico City" does not name
    Mexico. An empty output names nothing. A title or "located in" is passed over.
    """
    keys = {form(name) for name in names for form in (key, _letters)} - {""}
    return _start(output, keys) or _start(_LEAD_IN.sub("", output), keys)


def _start(output: str, keys: set[str]) -> str:
    for word in reversed(list(_WORD.finditer(output))):
        start, rest = output[: word.end()], output[word.end() :]
        goes_on = rest[:1] == " " and rest[1:2].isupper()
        if not goes_on and keys & {key(start), _letters(start)}:
            return start
    return ""


def _letters(text: str) -> str:
    return "".join(_LETTER.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold()))))
