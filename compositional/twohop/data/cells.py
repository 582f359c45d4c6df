"""The columns of a chain, and how what a user put in each becomes tidy text."""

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
    r"^(who|what|which|where|when)\b|^\{\} (is|was|are|were|has|had)\b|(\?| is| was)[:. ]*$",
    re.IGNORECASE,
)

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
        parts = _text(value).split("|") if several else [_text(value)]
    tidy = (" ".join(unicodedata.normalize("NFC", text).split()) for text in parts)
    texts = tuple(dict.fromkeys(filter(None, tidy)))
    if any(unicodedata.category(letter) in ("Cc", "Cs") for text in texts for letter in text):
        raise ValueError("holds a control character")
    if name in ("bridge", "answer") and not all(map(key, texts)):
        raise ValueError("has no letter or digit, so no output could match it")
    return tuple(map(_wording, texts)) if name.endswith("_hop") else texts


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        # pandas reads an empty cell as NaN, and the year beside it as 1947.0.
        return "" if value != value else str(value).removesuffix(".0")
    raise ValueError("is not text")


def _wording(text: str) -> str:
    example = 'as in "the author of {}"'
    if text.count("{}") != 1 or text == "{}":
        raise ValueError(f"needs words and exactly one {{}}, {example}")
    if _NOT_A_NOUN.search(text):
        raise ValueError(f"must be a noun phrase, {example}")
    return re.sub(r"^(The|An?) ", lambda article: article[0].lower(), text)  # It will be nested.
