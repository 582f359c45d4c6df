"""The columns of a chain, and how what a user put in each becomes tidy text."""

import ast
import numbers
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from compositional.errors import InputError
from compositional.twohop.data.matching import key

REQUIRED = ("subject", "first_hop", "bridge", "second_hop", "answer")
UNLABELLED = ("subject", "first_hop", "second_hop")  # All that a label-free repair needs.
COLUMNS = (*REQUIRED, "bridge_aliases", "answer_aliases")

# Questions and sentences, as other tools' templates are, cannot be nested.
_NOT_A_NOUN = re.compile(
    r"""
    ^(?!(?-i:WHO\ .*[a-z]))(who|whom|whose|what|which|where|when|how|why)(?![\w-])  # Not the WHO.
    | ^(is|was|are|were|does|did)\ | (\?|\ is|\ was)[:.\ ]*$
    | ^\{\}\ (is|was|are|were|has|had)\b
    | ^\{\}\ .*\ (in|on|at|of|by|to|for|from|with|as|the|called|named)$
    | ^(the\ )?((?!(the|that|which|who|whom|where)\ )\S+\ )+of\ \{\}\ (is|was|are|were)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NULL|NUM|SPILL|ERROR)!)|Err:\d{3}")
_QUOTED = "|".join(rf"{mark}(?:[^{mark}\\]|\\.)*{mark}" for mark in "'\"")

Texts = tuple[str, ...]


def read_cells(cells: Mapping[str, Any], required: Collection[str]) -> dict[str, Texts]:
    """By column, each cell's texts. The error names every cell that cannot be used."""
    read, faults = {}, []
    for name, value in cells.items():
        try:
            read[name] = _cell(name, value)
            if name in required and not read[name]:
                raise ValueError("is empty")
        except ValueError as error:
            faults.append(f"{name} {error}")
    if faults:
        raise InputError("; ".join(faults))
    return read


def _cell(name: str, value: Any) -> Texts:
    """Names and wordings may be several, parted by "|" or in a list."""
    several = name != "subject"
    if several and isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        parts = list(map(_text, value))
    else:
        parts = _several(_text(value)) if several else [_text(value)]
    tidy = (" ".join(unicodedata.normalize("NFC", text).split()) for text in parts)
    texts = tuple(dict.fromkeys(form for text in tidy if text for form in _forms(text)))
    if errors := list(filter(_SPREADSHEET_ERROR.fullmatch, texts)):
        raise ValueError(f"holds {errors[0]}, the error of a spreadsheet's formula")
    if any(unicodedata.category(letter) in ("Cc", "Cs") for text in texts for letter in text):
        raise ValueError("holds a control character")
    if name in ("bridge", "answer") and not all(map(key, texts)):
        raise ValueError("has no letter or digit, so no output could match it")
    return tuple(map(_wording, texts)) if name.endswith("_hop") else texts


def _several(text: str) -> list[str]:
    """pandas saves a list as Python or NumPy prints it."""
    if not re.fullmatch(rf"\s*\[\s*(?:(?:{_QUOTED})[\s,]*)*\]\s*", text):
        return text.split("|")
    try:
        return list(map(ast.literal_eval, re.findall(_QUOTED, text)))
    except SyntaxError:
        raise ValueError("is a printed list that cannot be read. Part its names by |") from None


def _forms(text: str) -> Texts:
    """pandas saves the year 1947 as 1947.0. But 2.0 may be a version, and so comes first."""
    if not (number := re.fullmatch(r"(-?\d+)\.0+", text)):
        return (text,)
    return (number[1], text) if len(number[1]) > 2 else (text, number[1])


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        # pandas reads an empty cell as NaN, and the year beside it as 1947.0.
        return "" if value != value else str(value).removesuffix(".0")
    raise ValueError("is not text")


def _wording(text: str) -> str:
    example = 'as in "the author of {}"'
    # A closing mark would end up inside a prompt. The stop of "U.S." or "Inc." is part of a word.
    text = text.rstrip(":;,… ")
    if re.search(r"(\{\} ?|(?<!\S)[a-z]+)\.+$", text):
        text = text.rstrip(". ")
    if text.count("{}") != 1 or text == "{}":
        raise ValueError(f"needs words and exactly one {{}}, {example}")
    if _NOT_A_NOUN.search(text):
        raise ValueError(f"must be a noun phrase, {example}")
    return re.sub(r"^(The|An?) ", lambda article: article[0].lower(), text)  # It will be nested.
