"""The fields of public sets, which hold lists: as JSON has them, or as a table prints them."""

import ast
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from compositional.data.chains.columns import is_blank

Cells = Mapping[str, Any]

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)  # What a mapping trips over.

_ITEM = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|-?\d++(?:\.\d+)?"""
_ITEMS = re.compile(_ITEM)
_PRINTED = re.compile(rf"\s*[(\[](?:[\s,()\[\]]++|{_ITEM})*+")


class PassedOver(Exception):
    """A row that is not a chain to ask, and is no mistake of the user's. It gives the reason."""


def names(value: Any) -> list[str]:
    """All in a list, or in tuples of tuples. Anything else is one name."""
    if is_blank(value):
        return []
    if isinstance(value, str):
        return _printed(value)
    if isinstance(value, Iterable):
        return [name for item in value for name in ([item] if type(item) is str else names(item))]
    return [str(value)]


def wikidata_aliases(value: Any) -> tuple[str, ...]:
    """Less the two-letter codes: with "IT", the output "It is unknown" would name Italy."""
    return tuple([alias for alias in names(value) if len(alias) > 2 or alias in ("US", "UK")])


def nested(value: Any) -> Any:
    """A list or a dict, which a table holds as JSON or as Python prints it."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return _literal(value)


def _printed(text: str) -> list[str]:
    """Many times as fast as evaluating the whole, which matters to a million aliases."""
    parts = text.split("'")
    between = "".join(parts[::2])
    plain = len(parts) % 2 and "\\" not in text  # Each name is in single quotes, with no escape.
    if plain and between.startswith(("(", "[")) and not between.strip("([, ])"):
        return parts[1::2]
    if not _PRINTED.fullmatch(text):
        if re.match(r"""\s*[(\[]+['"‘’“”]""", text):  # Cut short, or its quotes were curled.
            raise PassedOver("a printed list in it cannot be read")
        return [text]
    return [_literal(item) if "\\" in item else _unquoted(item) for item in _ITEMS.findall(text)]


def _unquoted(item: str) -> str:
    return item[1:-1] if item[0] in "'\"" else item


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise ValueError("a printed list cannot be read") from None
